-- ARGV: the name to stop before, and the most rows. Deletes those, and returns how many there were.
local format = require('statements.redis.lib.format')
if format.mismatch() then return format.mismatch() end
local names = redis.call('ZRANGEBYLEX', KEYS[2], '-', '(' .. ARGV[1], 'LIMIT', 0, ARGV[2])
if #names == 0 then return 0 end
redis.call('HDEL', KEYS[1], unpack(names))
return redis.call('ZREM', KEYS[2], unpack(names))
