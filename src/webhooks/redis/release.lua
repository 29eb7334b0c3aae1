-- KEYS: events, due, ids. ARGV: an id, and the pause before its next try, if any. Returns a number.
local now = require('db.redis.lib.now')
if ARGV[2] then return redis.call('ZADD', KEYS[2], 'XX', now.ms + ARGV[2], ARGV[1]) end
redis.call('HDEL', KEYS[1], ARGV[1])
return redis.call('ZREM', KEYS[2], ARGV[1])
