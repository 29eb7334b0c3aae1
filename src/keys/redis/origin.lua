-- Returns the first key's row and the age in microseconds of the oldest change, or nil if there is no key.
local keys, now = require('keys.redis.lib.keys'), require('db.redis.lib.now')
local oldest_us = redis.call('ZRANGE', keys.changes, 0, 0, 'WITHSCORES')[2] or now.us
return keys.count > 0 and {redis.call('HGET', keys.rows, 1), math.max(now.us - oldest_us, 0)}
