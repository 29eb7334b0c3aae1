-- KEYS: the bans by their ends. ARGV: the time, how many to skip, and how many to list.
return redis.call('ZRANGEBYSCORE', KEYS[1], ARGV[1], '+inf', 'LIMIT', ARGV[2], ARGV[3])
