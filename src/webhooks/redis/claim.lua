-- KEYS: events, due, ids. ARGV: the most to claim, for how long, and the longest pause. Returns how many
-- wait, and then {id, body, age, tries} for each that it has claimed.
local now = require('db.redis.lib.now')
local old = math.min(redis.call('ZCOUNT', KEYS[3], '-inf', now.ms), 1000)
if old > 0 then redis.call('ZREMRANGEBYRANK', KEYS[3], 0, old - 1) end
local latest = string.format('(%.0f', now.ms + ARGV[3])
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], latest, '+inf', 'LIMIT', 0, ARGV[1])) do
  redis.call('ZADD', KEYS[2], now.ms, id)
end
local reply = {redis.call('HLEN', KEYS[1])}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', now.ms, 'LIMIT', 0, ARGV[1])) do
  local stored_ms, tries, body = string.match(redis.call('HGET', KEYS[1], id) or '', '^(%d+) (%d+) (.*)$')
  if body then
    redis.call('ZADD', KEYS[2], now.ms + ARGV[2], id)
    redis.call('HSET', KEYS[1], id, stored_ms .. ' ' .. (tries + 1) .. ' ' .. body)
    reply[#reply + 1] = {id, body, math.max(now.ms - stored_ms, 0), tries + 1}
  else
    redis.call('ZREM', KEYS[2], id)
  end
end
return reply
