-- ARGV: an id or a digest. Returns the row, or nil.
local keys = require('keys.redis.lib.keys')
local serial = keys.serial_of(ARGV[1])
return serial and redis.call('HGET', keys.rows, serial)
