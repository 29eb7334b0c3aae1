-- KEYS: events, due, ids. ARGV: each entry's id, body, keep, stored and tries. Returns how many were new.
local added = 0
for at = 1, #ARGV, 5 do
  local id, body, keep_ms, stored_ms, tries = unpack(ARGV, at, at + 4)
  if redis.call('ZADD', KEYS[3], 'NX', keep_ms, id) == 1 then
    if body ~= '' then
      redis.call('HSET', KEYS[1], id, stored_ms .. ' ' .. tries .. ' ' .. body)
      redis.call('ZADD', KEYS[2], stored_ms - 1 + added / 256, id)
    end
    added = added + 1
  end
end
return added
