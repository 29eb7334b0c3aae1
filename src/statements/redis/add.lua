-- ARGV: a writer, the last batch that it must have, its new last batch, and rows of one cell each, as
-- in statements/row.h. Returns 1 if it added them. Lua's numbers keep a count exact up to 2^53.
local format = require('statements.redis.lib.format')
local memory = require('db.redis.lib.memory')
if format.mismatch() then return format.mismatch() end
if (redis.call('HGET', KEYS[3], ARGV[1]) or '0') ~= ARGV[2] then return 0 end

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

local function piece_at(at)
  local high, low = ARGV[4]:byte(at, at + 1)
  local after = at + 2 + high * 256 + low
  return ARGV[4]:sub(at + 2, after - 1), after
end

-- A name comes twice if its row has two days' cells.
local names, rows, new_names, at = {}, {}, {}, 1
while at <= #ARGV[4] do
  local name, cell
  name, at = piece_at(at)
  cell, at = piece_at(at)
  if not rows[name] then
    names[#names + 1] = name
    rows[name] = redis.call('HGET', KEYS[1], name)
    if not rows[name] then new_names[#new_names + 1] = name end
  end
  rows[name] = with_cell(rows[name] or '', cell)
end
if #new_names > 0 and memory.lacks(0) then return redis.error_reply(memory.FULL) end

-- Only a script's first write is refused for lack of memory, so these are made all or none.
redis.call('HSET', KEYS[3], 'format', format.VERSION, ARGV[1], ARGV[3])
for _, name in ipairs(new_names) do redis.call('ZADD', KEYS[2], 0, name) end
for _, name in ipairs(names) do redis.call('HSET', KEYS[1], name, rows[name]) end
return 1
