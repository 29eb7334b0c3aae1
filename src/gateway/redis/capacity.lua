-- One sync of capacity/fleet_share.h. KEYS[1] is a hash. Each gateway has "SEQUENCE HELD SEEN_MS REPORT", and
-- `next` is the time in microseconds up to which the rate has been given out. An empty report is a goodbye.
-- Returns the fields of struct sync_reply, and then each other gateway's id, seats and report.
local now = require('db.redis.lib.now')
local own, report = ARGV[1], ARGV[2]
local numbers = {}
for i = 3, #ARGV do table.insert(numbers, tonumber(ARGV[i])) end
local sequence, limit, running, wanted, slice, horizon, interval, slack = unpack(numbers)
local LEASE_MS = 2000 -- a gateway that has been silent for so long loses its seats
local reply, free, from = {0, 0, 0, 0}, limit, now.us - slack

local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  local name, value = fields[i], fields[i + 1]
  local its_sequence, held, seen_ms, at = value:match('^(%d+) (%d+) (%d+) ()')
  if name == 'next' then
    -- If it is further off than any gateway may ask, the clock has stepped back or the rate has risen.
    from = math.max(from, math.min(tonumber(value) or 0, now.us + 2 * interval + 1000000))
  elseif not at or math.abs(now.ms - seen_ms) > LEASE_MS then
    redis.call('HDEL', KEYS[1], name)
  elseif name ~= own then
    free = free - held
    table.insert(reply, name)
    table.insert(reply, tonumber(held))
    table.insert(reply, value:sub(at))
  elseif tonumber(its_sequence) > sequence then
    return redis.error_reply('ERR a later sync has overtaken this one')
  else
    reply[1] = 1
  end
end
if report == '' then
  redis.call('HDEL', KEYS[1], own)
  return reply
end

reply[2] = math.max(running, math.min(wanted, free))
reply[4] = math.max(from - now.us, 0)
redis.call('HSET', KEYS[1], own, string.format('%.0f %.0f %.0f ', sequence, reply[2], now.ms) .. report)
if slice > 0 and reply[4] <= horizon then
  reply[3] = 1
  redis.call('HSET', KEYS[1], 'next', string.format('%.0f', from + slice))
end
redis.call('PEXPIRE', KEYS[1], 60000 + math.ceil(2 * interval / 1000))
return reply
