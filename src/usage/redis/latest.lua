-- ARGV: the bounds of a range. Returns a list of the last address in it, or an empty one.
return redis.call('ZREVRANGEBYLEX', KEYS[2], '(' .. ARGV[2], '[' .. ARGV[1], 'LIMIT', 0, 1)
