-- KEYS: entries, unlogged. ARGV: the id below which unfinished entries count too, and the most to return.
local rows = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, '(' .. ARGV[1], 'LIMIT', 0, ARGV[2])) do
  redis.call('ZREM', KEYS[2], id)
  rows[#rows + 1] = redis.call('ZRANGEBYSCORE', KEYS[1], id, id)[1]
end
return rows
