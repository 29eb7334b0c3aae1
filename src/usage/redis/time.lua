return tonumber(redis.call('TIME')[1])
