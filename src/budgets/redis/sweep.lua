-- KEYS: the index of expiries, and the values that had ended when it was last read. ARGV: the fleet's time,
-- their names in the index, and how many more to list. Deletes those that are still ended, and lists more.
for i = 2, #KEYS do
  local ends = redis.call('ZSCORE', KEYS[1], ARGV[i])
  if ends and tonumber(ends) <= tonumber(ARGV[1]) then
    redis.call('ZREM', KEYS[1], ARGV[i])
    -- A value that has a TTL was written since, without the index.
    if redis.call('PTTL', KEYS[i]) == -1 then redis.call('DEL', KEYS[i]) end
  end
end
return redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[#ARGV])
