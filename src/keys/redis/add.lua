-- Stages one chunk of a batch of new keys, and publishes the batch after its last chunk.
-- ARGV: the adder's token, the position in the batch of the first row, the batch's size, 1 to skip keys that
-- are stored already or else 0, and the rows. Returns an enum key_add_outcome and its number.
local keys, now = require('keys.redis.lib.keys'), require('db.redis.lib.now')
local memory = require('db.redis.lib.memory')
local DONE, TAKEN, BUSY, AGAIN = 1, 2, 3, 4
local token, first, size, skips = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4] == '1'
local is_last = first + #ARGV - 4 == size

-- When the last chunk is sent twice, its last row is stored already. A key's random id proves that.
-- An account's id, whose top bit is set, is the same for whoever adds its record.
local function was_added(row)
  local id = keys.id_in(row)
  local serial = keys.serial_of(id)
  return serial and (id:byte(8) < 128 or (size == 1 and redis.call('HGET', keys.rows, serial) == row))
end

if keys.adder ~= token then
  if is_last and not skips and was_added(ARGV[#ARGV]) then return {DONE, size} end
  if first > 0 then return redis.error_reply('ERR the addition was interrupted; try again') end
  if keys.busy_until_ms > now.ms then return {BUSY} end
  if not keys.clear_staged() then return {AGAIN} end
end
if memory.lacks(0) then return redis.error_reply(memory.FULL) end
local staged = keys.staged
if staged < first then return redis.error_reply('ERR part of the addition was lost; try again') end

-- Look up all names at once; those of ARGV[i] end at ends[i]. When a chunk is sent twice, `from` skips the
-- rows that are staged already.
local from, names, ends, n = 5 + staged - first, {}, {}, 0
for i = from, #ARGV do
  local own = keys.names_in(ARGV[i])
  for j = 1, #own do names[n + j] = own[j] end
  n = n + #own
  ends[i] = n
end
local stored = n > 0 and redis.call('HMGET', keys.names, unpack(names))

local new_rows, new_names, seen, r, m, taken = {}, {}, {}, 0, 0, nil
for i = from, #ARGV do
  local start, free = (ends[i - 1] or 0) + 1, true
  for j = start, ends[i] do free = free and not stored[j] and not seen[names[j]] end
  if free then
    staged = staged + 1
    local serial = string.format('%d', keys.count + staged)
    new_rows[r + 1], new_rows[r + 2], r = serial, ARGV[i], r + 2
    for j = start, ends[i] do
      new_names[m + 1], new_names[m + 2], m = names[j], serial, m + 2
      seen[names[j]] = true
    end
  elseif not skips then
    taken = staged
    break
  end
end
if r > 0 then
  redis.call('HSET', keys.rows, unpack(new_rows))
  redis.call('HSET', keys.names, unpack(new_names))
end

if taken or not is_last then
  -- Other adders wait for five seconds before they take this one for dead.
  redis.call('HSET', keys.head, 'staged', staged, 'adder', token, 'until', now.ms + 5000)
  return taken and {TAKEN, taken} or {DONE, 0}
end
if staged > 0 then keys.publish(keys.count + 1, keys.count + staged, now.us) end
redis.call('HDEL', keys.head, 'staged', 'adder', 'until')
return {DONE, staged}
