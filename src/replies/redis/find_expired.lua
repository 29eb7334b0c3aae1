-- Refunds expired entries. Returns how many, the bytes that are left of all and of unverified callers, and
-- then the ids of expired records. It takes at most ARGV[5] of each.
local record, sizes = require('replies.redis.lib.record'), require('replies.redis.lib.sizes')
local past_ms = math.min(require('db.redis.lib.now').ms, record.gateway_ms)
local function expired(set) return redis.call('ZRANGEBYSCORE', set, 0, past_ms, 'LIMIT', 0, ARGV[5]) end
local entries = expired(record.charges)
for _, entry in ipairs(entries) do sizes.refund(entry) end
local lots = expired(record.lots)
for _, lot in ipairs(lots) do require('replies.redis.lib.occupancy').refund(lot) end
local all, unverified = unpack(redis.call('HMGET', record.sizes, 'all', 'unverified'))
return {math.max(#entries, #lots), all or 0, unverified or 0, unpack(expired(record.due))}
