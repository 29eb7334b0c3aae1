-- Compares and swaps subjects' values: see struct swap. KEYS: the values, and perhaps the index of expiries.
-- ARGV: a packed header, and a packed swap for each value. Returns for each value an enum swap_result, or the
-- value if it differs. One item more says that memory is tight.
--
-- A value has its token in bytes 2 to 9. A reserved one has a prefix: "R", the gateway, its `since` and the
-- reservation's end.
--
-- A step of the server's clock would end every TTL. So where there is an index, values have none, and are
-- listed there by when they end on the fleet's clock.
local memory = require('db.redis.lib.memory')
local DONE, RESERVED, MINUTE_MS = 0, 2, 60000
local PREFIX_BYTES, SWAP_BYTES, NO_TOKEN, R = 25, 25, '\0\0\0\0\0\0\0\0', 82
local gateway, now, reserved_ms, checks_memory = struct.unpack('<c8I8I8B', ARGV[1])
local index, ends = #KEYS == #ARGV and table.remove(KEYS), {}
local results = redis.call('MGET', unpack(KEYS))

if checks_memory == 1 then
  local left, most, evicts = memory.room(memory.FOR_BUDGETS)
  if evicts and left < most / 8 then results[#KEYS + 1] = 1 end
  if evicts and left < 0 then -- no value may be new, or grow into another 64 bytes
    for i = 1, #KEYS do
      local size, stored = #ARGV[i + 1] - SWAP_BYTES, #(results[i] or '')
      if math.ceil(size / 64) > math.ceil(stored / 64) then return redis.error_reply(memory.FULL) end
    end
  end
end

for i = 1, #KEYS do
  local value, swap, outranked = results[i] or '', ARGV[i + 1], false
  local expected, since, life_ms, insists, start = struct.unpack('<c8I8I8B', swap)
  if string.byte(value) == R and #value > PREFIX_BYTES then
    local holder, held_since, held_until, rest = struct.unpack('<c8I8I8', value, 2)
    outranked = holder ~= gateway and held_until > now and held_since <= since
    value = string.sub(value, rest)
  end
  results[i] = DONE
  if (value == '' and NO_TOKEN or string.sub(value, 2, 9)) ~= expected then
    if insists == 1 and value ~= '' and not outranked then
      local reservation = struct.pack('<c8I8I8', gateway, since, now + reserved_ms)
      redis.call('SET', KEYS[i], 'R' .. reservation .. value, 'KEEPTTL')
    end
    results[i] = value
  elseif #swap >= start then -- it has a new value, and does not only compare
    if outranked then
      results[i] = RESERVED
    elseif index then
      redis.call('SET', KEYS[i], string.sub(swap, start))
      -- ZADD costs far less when a score stays as it was, so a long life ends on a whole minute.
      local grain = life_ms > 10 * MINUTE_MS and MINUTE_MS or 1
      ends[#ends + 1] = math.ceil((now + life_ms) / grain) * grain
      ends[#ends + 1] = string.match(KEYS[i], 'b:%d+$')
    else
      redis.call('SET', KEYS[i], string.sub(swap, start), 'PX', life_ms)
    end
  end
end
if #ends > 0 then redis.call('ZADD', index, unpack(ends)) end
return results
