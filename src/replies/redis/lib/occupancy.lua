-- Shares of the records' storage, by the rule of limiter/occupancy.c.
--
-- They are counted beside the callers in `sizes`, but have a ledger of their own. So a gateway that knows no
-- shares can expire any record without leaving these counts wrong.
local record = require('replies.redis.lib.record')
local VERIFIED, NETWORK, RELEASES_SEEN = 2 ^ 30, 2 ^ 16, 64
local COPYING = 2 ^ 62 -- `weir store copy` gives a larger cap than this, and is held to no share
local occupancy = {}

-- The fields of `sizes` that count an occupant's bytes.
local function fields_of(occupant)
  occupant = tonumber(occupant)
  if occupant == 0 then return {} end
  return {'o' .. occupant, 'n' .. math.floor(occupant / NETWORK), occupant < VERIFIED and 'unverified' or nil}
end

local function resize(occupant, bytes)
  for _, name in ipairs(fields_of(occupant)) do
    if redis.call('HINCRBY', record.sizes, name, bytes) <= 0 then redis.call('HDEL', record.sizes, name) end
  end
end

-- A lot is "OCCUPANT:CALLER:BYTES:TOKEN". Its bytes include the record's `extra`.
function occupancy.charge(occupant, caller, bytes, expiry_ms)
  bytes = bytes + record.extra
  local lot = table.concat({occupant, caller, bytes, record.token}, ':')
  if redis.call('ZADD', record.lots, expiry_ms, lot) == 1 then resize(occupant, bytes) end
  redis.call('HSET', record.key, 'lot', lot, 'extra', record.extra)
end

function occupancy.refund(lot)
  if not lot or redis.call('ZREM', record.lots, lot) == 0 then return end
  local occupant, bytes = lot:match('(%d+):%d+:(%d+)')
  resize(occupant, -bytes)
end

-- As struct record_standing. `left` is what the server's own memory allows.
function occupancy.standing(occupant, caller, caller_cap, total_cap)
  local own, network = unpack(fields_of(occupant))
  local standing = {fields = {caller, 'all', 'unverified', own, network}, bytes = {}, caller = caller,
                    own = own, network = network, verified = tonumber(occupant) >= VERIFIED,
                    caller_cap = tonumber(caller_cap), most = tonumber(total_cap), left = math.huge}
  for i, bytes in ipairs(redis.call('HMGET', record.sizes, unpack(standing.fields))) do
    standing.bytes[standing.fields[i]] = tonumber(bytes) or 0
  end
  return standing
end

-- Takes the server's memory into account: `left` of the `room` that it has for this kind of write. Returns
-- whether that is less than the records' own cap.
function occupancy.limit_to(standing, left, room)
  standing.left = left
  standing.pool = standing.most <= COPYING and room < standing.most and room or nil
  return standing.pool ~= nil
end

-- Changes the standing alone, to see what would follow.
function occupancy.add(standing, fields, bytes)
  for _, name in ipairs(fields) do
    if standing.bytes[name] then standing.bytes[name] = standing.bytes[name] + bytes end
  end
end

-- Unverified callers' budgets take some of the server's memory too, so their records get a quarter of it.
local function pool_of(standing)
  if standing.verified then return standing.pool or standing.most end
  return standing.pool and standing.pool / 4 or standing.most / 2
end

function occupancy.free(standing)
  local free = standing.most - standing.bytes.all
  if standing.verified then return math.min(free, standing.left) end
  return math.min(free, pool_of(standing) - standing.bytes.unverified)
end

-- The result for a claim of `bytes`, or nil if there is room.
function occupancy.refusal(standing, bytes)
  if standing.bytes[standing.caller] + bytes > standing.caller_cap then return record.CALLER_FULL end
  if standing.left < bytes then return record.NO_MEMORY end
  local free = occupancy.free(standing)
  if free < bytes then return record.STORE_FULL end
  if not standing.own or standing.most > COPYING then return nil end
  local share = free * free / pool_of(standing) * (standing.verified and 16 or 2)
  local network = standing.bytes[standing.network]
  if network > share * 16 then return record.CALLER_FULL end
  if network > share * 2 then share = share / 32 end
  if standing.bytes[standing.own] > share then return record.CALLER_FULL end
end

-- When enough will have expired for a claim of `bytes`, or nil if there are no records.
function occupancy.room_at(standing, bytes)
  local lots = redis.call('ZRANGE', record.lots, 0, RELEASES_SEEN - 1, 'WITHSCORES')
  for i = 1, #lots, 2 do
    local occupant, caller, size = lots[i]:match('(%d+):(%d+):(%d+)')
    occupancy.add(standing, fields_of(occupant), -size)
    occupancy.add(standing, {caller, 'all'}, record.extra - size)
    standing.left = standing.left + size
    if not occupancy.refusal(standing, bytes) then return tonumber(lots[i + 1]) end
  end
  return tonumber(redis.call('ZRANGE', record.charges, -1, -1, 'WITHSCORES')[2])
end

return occupancy
