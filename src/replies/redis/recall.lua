local record, find = require('replies.redis.lib.record'), require('replies.redis.lib.find')
local alias_request, per_signature = unpack(ARGV, 5)
return find(record.OK, alias_request, per_signature) or {record.OK}
