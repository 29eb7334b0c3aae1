-- ARGV: a revision, and how many changes to list. Returns the store's revision and count of keys. If it
-- remembers the revision passed, also the later changes, as pairs of serials and a revision.
local keys = require('keys.redis.lib.keys')
local since = tonumber(ARGV[1])
if not keys.remembers(since) then return {keys.revision, keys.count} end
local later = since == keys.revision and {} or
  redis.call('ZRANGEBYSCORE', keys.changes, '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[2])
for i = 2, #later, 2 do later[i] = tonumber(later[i]) end
return {keys.revision, keys.count, later}
