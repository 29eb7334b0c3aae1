-- ARGV: the name to start after, the one to stop before, and the most rows. Returns names, and cells.
local format = require('statements.redis.lib.format')
local names = redis.call('ZRANGEBYLEX', KEYS[2], '(' .. ARGV[1], '(' .. ARGV[2], 'LIMIT', 0, ARGV[3])
return format.mismatch() or { names, #names > 0 and redis.call('HMGET', KEYS[1], unpack(names)) or {} }
