-- Reads the fleet's hash, and notes the gateway in it. Returns the fields of struct fleet_state. Seeds and
-- skews stay text, as Lua's numbers could not hold them.
local presence, gateway, seed, seen_skew, wanted_skew, former = unpack(ARGV)
local SERVING, LEAVING = '1', '2'
local ALIVE_S = 10 -- how long a gateway counts as running after its last heartbeat
local time, fields = redis.call('TIME'), redis.call('HGETALL', KEYS[1])
local fleet, changes, running = {}, {}, 0
for i = 1, #fields, 2 do fleet[fields[i]] = fields[i + 1] end
if fleet.version and fleet.version ~= '1' then
  return redis.error_reply('ERR a newer Weir keeps its budgets here; upgrade this one')
end

local function set(name, value)
  fleet[name] = value
  table.insert(changes, name)
  table.insert(changes, value)
end
if not fleet.seed and seed ~= '0' then
  set('version', '1')
  set('seed', seed)
  set('skew', wanted_skew)
end
if fleet.skew == seen_skew and seen_skew ~= wanted_skew then set('skew', wanted_skew) end
local own = 'node:' .. gateway
local known = fleet[own] and 1 or 0
if presence == SERVING and fleet[own] ~= time[1] then set(own, time[1]) end
if #changes > 0 then redis.call('HSET', KEYS[1], unpack(changes)) end

for name, seen_s in pairs(fleet) do
  if string.sub(name, 1, 5) == 'node:' then
    local has_left = name == 'node:' .. former or (presence == LEAVING and name == own)
    if has_left or math.abs(time[1] - seen_s) > ALIVE_S then
      redis.call('HDEL', KEYS[1], name)
    else
      running = running + 1
    end
  end
end
local _, most = require('db.redis.lib.memory').room(1)
if most == math.huge then most = 0 end
return {fleet.seed or '0', running, time[1], time[2], fleet.skew or '0', known, most}
