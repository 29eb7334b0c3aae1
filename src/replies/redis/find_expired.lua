-- Refunds expired entries. Returns how many, and then the ids of expired records: at most ARGV[5] of each.
local record, sizes = require('replies.redis.lib.record'), require('replies.redis.lib.sizes')
local past_ms = math.min(require('db.redis.lib.now').ms, record.gateway_ms)
local function expired(set) return redis.call('ZRANGEBYSCORE', set, 0, past_ms, 'LIMIT', 0, ARGV[5]) end
local entries = expired(record.charges)
for _, entry in ipairs(entries) do sizes.refund(entry) end
return {#entries, unpack(expired(record.due))}
