-- ARGV: the first address, and the one to stop before. Returns addresses and pages, and last the address to
-- go on from, if there may be more.
local MOST, BYTES_MOST = 256, 256 * 1024
local found, bytes = {}, 0
local addresses = redis.call('ZRANGEBYLEX', KEYS[2], '[' .. ARGV[1], '(' .. ARGV[2], 'LIMIT', 0, MOST)
for i, address in ipairs(addresses) do
  found[#found + 1] = address
  if i == MOST or bytes > BYTES_MOST then break end
  found[#found + 1] = redis.call('HGET', KEYS[1], address) or ''
  bytes = bytes + #found[#found]
end
return found
