-- KEYS: the list. ARGV: a version. Returns the stored version, and the text if that is another.
local version = redis.call('HGET', KEYS[1], 'version') or '0'
if version == ARGV[1] then return {version} end
return {version, redis.call('HGET', KEYS[1], 'text')}
