-- The version of the statements' format, which is the field "format" among the writers.
local format = { VERSION = '1' }

-- An error reply, unless the statements are in our format or there are none.
function format.mismatch()
  local found = redis.call('HGET', KEYS[3], 'format')
  if not found or found == format.VERSION then return nil end
  return redis.error_reply('ERR the statements are in a newer format; upgrade Weir')
end

return format
