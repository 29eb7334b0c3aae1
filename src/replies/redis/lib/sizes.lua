-- Counts the bytes of records against the caps. Each charge has an entry, so that it is refunded only once.
local record = require('replies.redis.lib.record')
local sizes = {}

local function resize(caller, bytes)
  for _, name in ipairs({caller, 'all'}) do
    if redis.call('HINCRBY', record.sizes, name, bytes) <= 0 then redis.call('HDEL', record.sizes, name) end
  end
end

function sizes.charge(caller, bytes, expiry_ms)
  local entry = caller .. ':' .. bytes .. ':' .. record.token
  if record.signature ~= '' then
    entry = entry .. ':' .. record.signature .. ':' .. record.body
    redis.call('ZADD', record.signatures, 0, record.signature .. ':' .. entry)
  end
  if redis.call('ZADD', record.charges, expiry_ms, entry) == 1 then resize(caller, bytes) end
  redis.call('HSET', record.key, 'entry', entry)
end

-- Returns when the entry was to expire, or nil if it is gone.
function sizes.refund(entry)
  local expiry_ms = tonumber(redis.call('ZSCORE', record.charges, entry))
  local caller, bytes, signature = entry:match('(%d+):(%d+):%d+:?(%x*)')
  if redis.call('ZREM', record.charges, entry) == 1 then resize(caller, -bytes) end
  if signature ~= '' then redis.call('ZREM', record.signatures, signature .. ':' .. entry) end
  return expiry_ms
end

return sizes
