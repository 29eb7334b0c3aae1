-- The record that a script works on, with the KEYS that replies/redis/scripts.h describes. ARGV starts with
-- the gateway's time, the claim's token, the signature and the digest of a whole body; the last two may be
-- empty. Each script lists what follows those four.
local now = require('db.redis.lib.now')
local record = {
  key = KEYS[1], sizes = KEYS[2], charges = KEYS[3], signatures = KEYS[4], alias = KEYS[5], due = KEYS[6],
  lots = KEYS[7], id = KEYS[1]:match('%x*$'),
  gateway_ms = tonumber(ARGV[1]), token = ARGV[2], signature = ARGV[3], body = ARGV[4],
  ABSENT = '0', LOST = '1', SAVED = '2', TOO_LARGE = '3', RUNNING = '4', -- enum record_state
  OK = 0, TAKEN = 1, CALLER_FULL = 2, STORE_FULL = 3, FAILED = 4, DUPLICATE = 5, NO_MEMORY = 6,
  CLAIM_MS = 5000, -- how long a claim lasts unless it is renewed
  EXTRA = 2048, -- what the server needs for a record, besides what the caps count
  SMALL_REPLY = 4096, -- up to this size a reply is stored and read without a look at the server's memory
}

local holder
record.state, holder, record.entry, record.lot, record.extra =
  unpack(redis.call('HMGET', record.key, 'state', 'token', 'entry', 'lot', 'extra'))
record.extra = tonumber(record.extra) or 0
record.is_mine = record.state == record.RUNNING and holder == record.token

function record.renew()
  redis.call('HSET', record.key, 'alive', now.ms + record.CLAIM_MS, 'renewed', record.gateway_ms)
end

return record
