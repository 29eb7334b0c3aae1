-- KEYS: events, due, ids. ARGV: a cursor. Returns the next cursor, and then {id, body, keep, stored, tries}
-- for some of the ids.
local found = redis.call('ZSCAN', KEYS[3], ARGV[1], 'COUNT', 200)
local reply = {found[1]}
for at = 1, #found[2], 2 do
  local id = found[2][at]
  local stored_ms, tries, body = string.match(redis.call('HGET', KEYS[1], id) or '', '^(%d+) (%d+) (.*)$')
  reply[#reply + 1] = {id, body or '', tonumber(found[2][at + 1]), stored_ms or 0, tries or 0}
end
return reply
