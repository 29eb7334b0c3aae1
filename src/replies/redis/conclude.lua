local record, sizes = require('replies.redis.lib.record'), require('replies.redis.lib.sizes')
local memory, occupancy = require('db.redis.lib.memory'), require('replies.redis.lib.occupancy')
-- The last three come only with the state SAVED.
local fingerprint, occupant, caller, caller_cap, total_cap, bytes, state, body, status, fields, reply,
  trailers = unpack(ARGV, 5)
if not record.is_mine then return 0 end

local expiry_ms = sizes.refund(record.entry)
occupancy.refund(record.lot)
if state == record.ABSENT or not expiry_ms then
  return redis.call('DEL', record.key) + redis.call('ZREM', record.due, record.id)
end

-- As record_room_for_reply. The server's memory holds the reply already, as part of this command.
local function has_room(size)
  local standing = occupancy.standing(occupant, caller, caller_cap, total_cap)
  local needed = size
  if size > record.SMALL_REPLY then
    local left, most = memory.room(memory.FOR_REPLIES)
    -- Where the server's memory is what runs short, large replies give way before claims do.
    if occupancy.limit_to(standing, left + size, most * memory.FOR_REPLIES) then
      occupancy.add(standing, {'unverified', standing.own, standing.network}, size)
    end
    needed = 2 * size
  end
  return needed + bytes <= occupancy.free(standing) and not occupancy.refusal(standing, bytes + 0)
end

local size = fields and #fields + #reply + #trailers
if size and not has_room(size) then state = record.TOO_LARGE end
if state == record.SAVED then
  redis.call('HSET', record.key, 'fields', fields, 'reply', reply, 'trailers', trailers)
  bytes = bytes + size
end
redis.call('HSET', record.key, 'state', state, 'print', fingerprint, 'body', body, 'status', status)
sizes.charge(caller, bytes, expiry_ms)
occupancy.charge(occupant, caller, bytes, expiry_ms)
return 0
