-- See key_script_rows. ARGV: a revision, the last serial, and how many rows to read up to it.
local keys = require('keys.redis.lib.keys')
if not keys.remembers(tonumber(ARGV[1])) then return redis.error_reply(keys.FORGOTTEN) end
local last, serials = math.min(tonumber(ARGV[2]), keys.count), {}
local before = math.max(last - ARGV[3], 0)
for i = 1, last - before do serials[i] = before + i end
return {last, last > 0 and redis.call('HMGET', keys.rows, unpack(serials)) or {}}
