-- Removes rows that were staged by the adder whose token is ARGV[1]. Returns 1 while there are more.
local keys = require('keys.redis.lib.keys')
if keys.adder ~= ARGV[1] and keys.adder ~= '' then return 0 end
return keys.clear_staged() and 0 or 1
