-- Keys: the namespace's topics.
-- Arguments: where to start, as ZRANGEBYLEX takes it, and a limit.
-- Reply: the time, and names.

local clock = redis.call('TIME')
return { clock[1] * 1000000 + clock[2], redis.call('ZRANGEBYLEX', KEYS[1], ARGV[1], '+', 'LIMIT', '0', ARGV[2]) }
