local record, now = require('replies.redis.lib.record'), require('db.redis.lib.now')
local memory = require('db.redis.lib.memory')

local function read(key, result)
  local state, alive, renewed = unpack(redis.call('HMGET', key, 'state', 'alive', 'renewed'))
  -- Both clocks must say that the claim has run out, as either may have been stepped.
  if state == record.RUNNING and math.abs(alive - record.CLAIM_MS - now.ms) > record.CLAIM_MS and
     math.abs((renewed or 0) - record.gateway_ms) > record.CLAIM_MS then
    state = record.LOST
  end
  -- Sending a reply takes memory too. Without room for that, it reads as still running.
  local size, reply = redis.call('HSTRLEN', key, 'reply'), 'reply'
  if size > record.SMALL_REPLY and memory.lacks(size) then state, reply = record.RUNNING, '' end
  return {result, state,
          unpack(redis.call('HMGET', key, 'request', 'body', 'status', 'fields', reply, 'trailers', 'print'))}
end

local function is_duplicate(most)
  local signature, count = record.signature, 0
  local members = redis.call('ZRANGEBYLEX', record.signatures, '[' .. signature, '(' .. signature .. ';')
  for _, member in ipairs(members) do
    local entry = member:sub(#signature + 2)
    if redis.call('ZSCORE', record.charges, entry) then
      local body = entry:match('%x*$')
      count = count + 1
      if record.body == '' or body == '' or body == record.body or count == most then return true end
    end
  end
end

-- Returns `result` and the record or its alias, or DUPLICATE alone, or nil if there is none of these.
return function(result, alias_request, per_signature)
  if record.state then return read(record.key, result) end
  if redis.call('HGET', record.alias, 'request') == alias_request then return read(record.alias, result) end
  if record.signature ~= '' and is_duplicate(tonumber(per_signature)) then return {record.DUPLICATE} end
end
