-- ARGV: a writer, the mark that it must have, its new mark, and rows of one cell each, as in statements/row.h.
-- Returns 1 if it added them. Lua's numbers keep a count exact up to 2^53.
local format = require('statements.redis.lib.format')
local memory = require('db.redis.lib.memory')
if format.mismatch() then return format.mismatch() end
if (redis.call('HGET', KEYS[3], ARGV[1]) or '0') ~= ARGV[2] then return 0 end
if memory.lacks(0) then return redis.error_reply(memory.FULL) end

local function add_counts(counts, bytes)
  local index, scale = 1, 1
  for at = 1, #bytes do
    local byte = bytes:byte(at)
    counts[index] = (counts[index] or 0) + byte % 128 * scale
    if byte < 128 then index, scale = index + 1, 1 else scale = scale * 128 end
  end
end

local function sum_of(first, second)
  local counts, bytes = {}, {}
  add_counts(counts, first)
  add_counts(counts, second)
  for _, sum in ipairs(counts) do
    local count = math.min(sum, 2 ^ 63)
    while count >= 128 do
      bytes[#bytes + 1] = count % 128 + 128
      count = math.floor(count / 128)
    end
    bytes[#bytes + 1] = count
  end
  return string.char(#bytes, unpack(bytes))
end

local function with_cell(cells, cell)
  local at = 1
  while at < #cells do
    local day, len = cells:byte(at, at + 1)
    local last = at + 1 + len
    if day == cell:byte(1) then
      return cells:sub(1, at) .. sum_of(cells:sub(at + 2, last), cell:sub(3)) .. cells:sub(last + 1)
    end
    at = last + 1
  end
  return cells .. cell
end

-- The mark goes first. Only a script's first write is refused for lack of memory, and should a later one fail,
-- the rows before it will not be added again.
redis.call('HSET', KEYS[3], 'format', format.VERSION, ARGV[1], ARGV[3])
local rows, at = ARGV[4], 1
local function next_piece()
  local high, low = rows:byte(at, at + 1)
  local first = at + 2
  at = first + high * 256 + low
  return rows:sub(first, at - 1)
end
while at <= #rows do
  local name = next_piece()
  local cells = redis.call('HGET', KEYS[1], name)
  if not cells then redis.call('ZADD', KEYS[2], 0, name) end
  redis.call('HSET', KEYS[1], name, with_cell(cells or '', next_piece()))
end
return 1
