-- ARGV: a writer. Returns the number of its last batch.
local format = require('statements.redis.lib.format')
return format.mismatch() or redis.call('HGET', KEYS[3], ARGV[1]) or '0'
