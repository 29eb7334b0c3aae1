-- Returns a record as a recall does, and then its entry, its lot and the milliseconds that it has left.
-- Or nothing, if it has expired.
local record, now = require('replies.redis.lib.record'), require('db.redis.lib.now')
local expiry_ms = record.state and record.entry and redis.call('ZSCORE', record.charges, record.entry)
local left_ms = (expiry_ms or 0) - math.min(now.ms, record.gateway_ms)
if left_ms <= 0 then return {} end
local found = redis.call('HMGET', record.key, 'request', 'body', 'status', 'fields', 'reply', 'trailers',
                         'print', 'entry', 'lot')
table.insert(found, left_ms)
return {record.OK, record.state == record.RUNNING and record.LOST or record.state, unpack(found)}
