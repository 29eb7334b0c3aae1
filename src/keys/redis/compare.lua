-- ARGV: a revision that the store must remember, and rows. Returns the store's revision, and a string with
-- an enum key_comparison for each row.
local keys = require('keys.redis.lib.keys')
local SAME, DIFFERENT, DISPLACED, MISSING = 's', 'd', 'o', 'm'
if not keys.remembers(tonumber(ARGV[1])) then return redis.error_reply(keys.FORGOTTEN) end

local function compare(row)
  local serial = keys.serial_of(keys.id_in(row))
  if serial then return redis.call('HGET', keys.rows, serial) == row and SAME or DIFFERENT end
  for _, digest in ipairs({unpack(keys.names_in(row), 2)}) do
    if keys.serial_of(digest) then return DISPLACED end
  end
  return MISSING
end

local letters = {}
for i = 2, #ARGV do letters[i - 1] = compare(ARGV[i]) end
return {keys.revision, table.concat(letters)}
