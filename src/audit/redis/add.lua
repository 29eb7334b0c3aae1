-- KEYS: entries, unlogged. ARGV: the least id, and the text. Returns the id.
local newest = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] or 0
local id = string.format('%.0f', math.max(tonumber(ARGV[1]), newest + 1))
-- A full store lets a script go on if its first write only removes, so a revocation is recorded even then.
redis.call('ZREM', KEYS[2], id)
redis.call('ZADD', KEYS[1], id, id .. ' ' .. ARGV[2])
redis.call('ZADD', KEYS[2], id, id)
return id
