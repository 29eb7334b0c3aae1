-- Compares and swaps. ARGV: a row as it was, and as it is to be. Returns an enum key_replace_outcome.
local keys, now = require('keys.redis.lib.keys'), require('db.redis.lib.now')
local REPLACED, TAKEN, STALE = 1, 2, 3
local old, new = ARGV[1], ARGV[2]
local serial = keys.serial_of(keys.id_in(old))
local stored = serial and redis.call('HGET', keys.rows, serial)
if stored == new then return REPLACED end
if stored ~= old then return STALE end
local names = keys.names_in(new)
for _, owner in ipairs(redis.call('HMGET', keys.names, unpack(names))) do
  if owner and owner ~= serial then return TAKEN end
end

-- This comes first so that a key can be revoked in a full store, which lets a script go on if its first
-- write only removes.
redis.call('ZREMRANGEBYRANK', keys.replaced, 0, -10000)
local before = redis.call('ZSCORE', keys.changes, serial .. '-' .. serial)
if before then redis.call('ZADD', keys.replaced, before, before) end
for _, name in ipairs(names) do redis.call('HSET', keys.names, name, serial) end
redis.call('HSET', keys.rows, serial, new)
keys.publish(serial, serial, now.us)
return REPLACED
