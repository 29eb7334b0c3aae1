-- KEYS: the format. ARGV: its new value.
return redis.call('SET', KEYS[1], ARGV[1])
