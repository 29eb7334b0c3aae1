-- ARGV: a writer. Returns its mark.
local format = require('statements.redis.lib.format')
return format.mismatch() or redis.call('HGET', KEYS[3], ARGV[1]) or '0'
