-- KEYS: one. ARGV: its new value, or nothing to read it.
return ARGV[1] and redis.call('SET', KEYS[1], ARGV[1]) or redis.call('GET', KEYS[1])
