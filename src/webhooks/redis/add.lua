-- KEYS: events, due, ids. ARGV: the most events, how long ids are kept, and then each event's id, time to
-- keep and body. Returns how many of them it has now.
local now = require('db.redis.lib.now')
local room = ARGV[1] - redis.call('HLEN', KEYS[1])
local taken = 0
for at = 3, #ARGV, 3 do
  if room <= 0 then break end
  local id, keep_ms = ARGV[at], math.max(tonumber(ARGV[at + 1]), now.ms) + ARGV[2]
  if redis.call('ZADD', KEYS[3], 'NX', keep_ms, id) == 1 then
    redis.call('HSET', KEYS[1], id, string.format('%.0f 0 ', now.ms) .. ARGV[at + 2])
    -- The fraction keeps their order.
    redis.call('ZADD', KEYS[2], now.ms - 1 + taken / 256, id)
    room = room - 1
  end
  taken = taken + 1
end
return taken
