-- KEYS: the bans by their ends. ARGV: an end, its subject, and the gateway's time. Drops the bans that have
-- ended by both clocks.
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, math.min(redis.call('TIME')[1], ARGV[3]) - 1)
return redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2])
