local record, sizes = require('replies.redis.lib.record'), require('replies.redis.lib.sizes')
local memory = require('db.redis.lib.memory')
-- The last three come only with the state SAVED.
local fingerprint, caller, caller_cap, total_cap, bytes, state, body, status, fields, reply, trailers =
  unpack(ARGV, 5)
if not record.is_mine then return 0 end

-- The reply that crosses a cap is still kept, so a caller whose requests come one at a time loses none.
local size = fields and #fields + #reply + #trailers
if size and (sizes.over_cap(0, caller, caller_cap, total_cap) or
             size > record.SMALL_REPLY and memory.room(memory.FOR_REPLIES) + size < 0) then
  state = record.TOO_LARGE
end

local expiry_ms = sizes.refund(record.entry)
if state == record.ABSENT or not expiry_ms then
  return redis.call('DEL', record.key) + redis.call('ZREM', record.due, record.id)
end
if state == record.SAVED then
  redis.call('HSET', record.key, 'fields', fields, 'reply', reply, 'trailers', trailers)
  bytes = bytes + size
end
redis.call('HSET', record.key, 'state', state, 'print', fingerprint, 'body', body, 'status', status)
sizes.charge(caller, bytes, expiry_ms)
return 0
