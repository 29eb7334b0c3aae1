-- KEYS: entries, unlogged. ARGV: an id, and a count. Returns that many entries before the id, newest first.
return redis.call('ZREVRANGEBYSCORE', KEYS[1], '(' .. ARGV[1], 0, 'LIMIT', 0, ARGV[2])
