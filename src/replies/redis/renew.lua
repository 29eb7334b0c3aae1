local record, body = require('replies.redis.lib.record'), ARGV[5]
if not record.is_mine then return 0 end
record.renew()
if body ~= '' then redis.call('HSET', record.key, 'body', body) end
return 0
