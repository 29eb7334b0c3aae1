-- Returns each writer and the number of its last batch. One pair is the format and its version.
local format = require('statements.redis.lib.format')
return format.mismatch() or redis.call('HGETALL', KEYS[3])
