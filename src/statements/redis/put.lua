-- ARGV: names and cells, which replace any of the same name. Returns how many were new.
local format = require('statements.redis.lib.format')
local memory = require('db.redis.lib.memory')
if format.mismatch() then return format.mismatch() end
if memory.lacks(0) then return redis.error_reply(memory.FULL) end
redis.call('HSET', KEYS[3], 'format', format.VERSION)
for i = 1, #ARGV, 2 do redis.call('ZADD', KEYS[2], 0, ARGV[i]) end
return redis.call('HSET', KEYS[1], unpack(ARGV))
