-- ARGV: the bounds of a range in the last shard. Deletes from that range in every shard, and returns 1 while
-- there may be more.
local left = 500
for shard = 0, ARGV[1]:byte(2) do
  local function bound(address) return address:sub(1, 1) .. string.char(shard) .. address:sub(3) end
  local old = redis.call('ZRANGEBYLEX', KEYS[2], '[' .. bound(ARGV[1]), '(' .. bound(ARGV[2]),
                         'LIMIT', 0, left)
  if #old > 0 then
    redis.call('HDEL', KEYS[1], unpack(old))
    redis.call('ZREM', KEYS[2], unpack(old))
  end
  left = left - #old
  if left == 0 then return 1 end
end
return 0
