-- KEYS: `due`, and the records that find_expired.lua named but, not having them as KEYS, could not delete.
-- ARGV: the gateway's time. A record that has been claimed anew in between stays.
local past_ms = math.min(require('db.redis.lib.now').ms, ARGV[1])
for i = 2, #KEYS do
  local id = KEYS[i]:match('%x*$')
  if (tonumber(redis.call('ZSCORE', KEYS[1], id)) or math.huge) <= past_ms then
    redis.call('DEL', KEYS[i])
    redis.call('ZREM', KEYS[1], id)
  end
end
return 0
