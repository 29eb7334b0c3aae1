-- KEYS: the format. ARGV: ours, and 1 to leave an older one as it is. Returns the stored format, maxmemory,
-- maxmemory-policy and aof_enabled.
local format = redis.pcall('GET', KEYS[1])
if not format then
  format = ARGV[1]
  redis.call('SET', KEYS[1], format)
elseif format == 'weir 1' or format == 'weir 2' or format == 'weir 3' then
  -- These only lack optional fields. A store that takes no writes keeps the old name for now.
  format = ARGV[1]
  if ARGV[2] ~= '1' then redis.pcall('SET', KEYS[1], format) end
end

-- Empty if INFO is forbidden.
local function info(section, name)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text:match('\n' .. name .. ':([%w-]+)') or ''
end
return {type(format) == 'string' and format:sub(1, 64) or '', info('memory', 'maxmemory'),
        info('memory', 'maxmemory_policy'), info('persistence', 'aof_enabled')}
