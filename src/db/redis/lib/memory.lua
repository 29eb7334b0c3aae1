-- How full the store may get. A server at its maxmemory evicts or refuses whatever comes next, however
-- important. So each kind of write stops at its own share of maxmemory, and the least important stops first.
-- The rest is for the server's buffers, which count too.
local memory = {
  FOR_REPLIES = 0.5,
  FOR_CLAIMS = 0.625,
  FOR_BATCHES = 0.75, -- of usage, of keys, and replies on their way out
  FOR_BUDGETS = 0.875,
  FULL = 'OOM the store is so near its maxmemory that more would make it evict',
}

-- Returns the bytes left in that share, maxmemory itself, and whether the server evicts. Both sizes are
-- infinite if there is no maxmemory, or INFO is forbidden.
function memory.room(share)
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then info = '' end
  local function field(name)
    local _, last = info:find('\n' .. name .. ':', 1, true)
    return last and info:match('^[%w-]+', last + 1)
  end
  local most = tonumber(field('maxmemory')) or 0
  if most == 0 then return math.huge, math.huge, false end
  local used = (field('used_memory') or 0) - (field('mem_not_counted_for_evict') or 0)
  return most * share - used, most, field('maxmemory_policy') ~= 'noeviction'
end

-- Whether the server evicts, and has less than `bytes` left for batches. Others refuse by themselves.
function memory.lacks(bytes)
  local left, _, evicts = memory.room(memory.FOR_BATCHES)
  return evicts and left < bytes
end

return memory
