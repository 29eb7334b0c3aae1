-- KEYS: entries, unlogged. ARGV: the most entries, an id, its final text or nothing, and 1 if it is logged.
local memory = require('db.redis.lib.memory')
local FEWEST = 1000
local most, id, text = tonumber(ARGV[1]), ARGV[2], ARGV[3]
redis.call('ZREMRANGEBYSCORE', KEYS[1], id, id)
redis.call('ZREM', KEYS[2], id)
if text == '' then return 1 end
-- A store that is about to evict has no room for a longer trail, so there the oldest entry gives way early.
local count = redis.call('ZCARD', KEYS[1])
if count >= FEWEST and memory.lacks(#text) then most = math.min(most, count) end
redis.call('ZADD', KEYS[1], id, id .. ' ' .. text)
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -most - 1)
if ARGV[4] ~= '1' then redis.call('ZADD', KEYS[2], 0, id) end
return 1
