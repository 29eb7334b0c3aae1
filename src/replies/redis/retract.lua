-- Undoes a claim whose answer never came. If the claim has yet to arrive, a mark stops it for two minutes.
local record, sizes = require('replies.redis.lib.record'), require('replies.redis.lib.sizes')
if record.is_mine then
  sizes.refund(record.entry)
  require('replies.redis.lib.occupancy').refund(record.lot)
  redis.call('ZREM', record.due, record.id)
  redis.call('HDEL', record.key, 'state', 'token', 'alive', 'renewed', 'entry', 'lot', 'extra',
             'request', 'print')
elseif record.state then
  return 0
end
redis.call('HSET', record.key, 'retracted:' .. record.token, 1)
return redis.call('PEXPIRE', record.key, 120000)
