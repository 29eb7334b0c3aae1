-- KEYS: the mark that exists while keys are written back. ARGV: "set", "clear" or "test". Returns 1 if the
-- mark is there afterwards. It expires in case the gateway dies.
if ARGV[1] == 'set' then redis.pcall('SET', KEYS[1], 1, 'PX', 5000) end
if ARGV[1] == 'clear' then redis.call('DEL', KEYS[1]) end
return redis.call('EXISTS', KEYS[1])
