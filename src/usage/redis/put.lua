-- ARGV: 1 to replace pages or 0 to leave them, then addresses and pages. Returns how many were new.
local memory = require('db.redis.lib.memory')
if memory.lacks(0) then return redis.error_reply(memory.FULL) end
local pages, index = {}, {}
for i = 2, #ARGV, 2 do
  if ARGV[1] == '1' or redis.call('HEXISTS', KEYS[1], ARGV[i]) == 0 then
    local at = #pages + 1
    pages[at], pages[at + 1] = ARGV[i], ARGV[i + 1]
    index[at], index[at + 1] = '0', ARGV[i]
  end
end
if #pages == 0 then return 0 end
redis.call('ZADD', KEYS[2], unpack(index))
return redis.call('HSET', KEYS[1], unpack(pages))
