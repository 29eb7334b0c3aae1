local record, find = require('replies.redis.lib.record'), require('replies.redis.lib.find')
local sizes, occupancy = require('replies.redis.lib.sizes'), require('replies.redis.lib.occupancy')
local memory, now = require('db.redis.lib.memory'), require('db.redis.lib.now')
local alias_request, per_signature, occupant, caller, caller_cap, total_cap, overhead, keep_ms, request,
  fingerprint = unpack(ARGV, 5)

-- A granted claim says how large its reply may be. The server holds a command in memory before a script can
-- judge it, and every worker of the fleet may send one at once.
local left, most = memory.room(memory.FOR_CLAIMS)
local granted = {record.OK}
if most ~= math.huge then
  local reply_room = left - most * (memory.FOR_CLAIMS - memory.FOR_REPLIES)
  granted[2] = math.max(math.min(reply_room, most / 32), record.SMALL_REPLY)
end
if record.is_mine then return granted end

local found = find(record.TAKEN, alias_request, per_signature)
if found then return found end
if redis.call('HEXISTS', record.key, 'retracted:' .. record.token) == 1 then return {record.FAILED} end

-- A refused claim says how long to wait. A record expires once both clocks say so.
local standing = occupancy.standing(occupant, caller, caller_cap, total_cap)
record.extra = occupancy.limit_to(standing, left, most * memory.FOR_CLAIMS) and record.EXTRA or 0
local refusal = occupancy.refusal(standing, overhead + 0)
if refusal then
  local room_ms = occupancy.room_at(standing, overhead + 0) or 0
  return {refusal, math.max(room_ms - math.min(now.ms, record.gateway_ms), 0)}
end

redis.call('HSET', record.key, 'state', record.RUNNING, 'token', record.token, 'request', request,
           'print', fingerprint)
record.renew()
local expiry_ms = math.max(now.ms, record.gateway_ms) + keep_ms
sizes.charge(caller, overhead, expiry_ms)
occupancy.charge(occupant, caller, overhead, expiry_ms)
redis.call('ZADD', record.due, expiry_ms, record.id)
for _, key in ipairs({record.key, record.charges, record.sizes}) do redis.call('PERSIST', key) end
return granted
