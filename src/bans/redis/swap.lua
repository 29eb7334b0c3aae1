-- KEYS: the list. ARGV: the version expected, the new one, and its text. Returns 1 if that is now stored.
local memory = require('db.redis.lib.memory')
local version = redis.call('HGET', KEYS[1], 'version') or '0'
if version == ARGV[2] then return 1 end
if version ~= ARGV[1] then return 0 end
-- However full the store is, one subject can be banned, and any can be lifted.
local growth = #ARGV[3] - redis.call('HSTRLEN', KEYS[1], 'text')
if growth > 4096 and memory.lacks(growth) then return redis.error_reply(memory.FULL) end
redis.call('HSET', KEYS[1], 'version', ARGV[2], 'text', ARGV[3])
return 1
