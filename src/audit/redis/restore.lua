-- KEYS: entries, unlogged. ARGV: the most entries, and then each one's id and text. Returns how many it adds.
local memory = require('db.redis.lib.memory')
local bytes, added = 0, 0
for at = 3, #ARGV, 2 do bytes = bytes + #ARGV[at] end
if memory.lacks(bytes) then return redis.error_reply(memory.FULL) end
for at = 2, #ARGV, 2 do
  local id = ARGV[at]
  if redis.call('ZCOUNT', KEYS[1], id, id) == 0 then
    added = added + redis.call('ZADD', KEYS[1], id, id .. ' ' .. ARGV[at + 1])
  end
end
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -ARGV[1] - 1)
return added
