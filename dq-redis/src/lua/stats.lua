-- Reply: the time; how many are waiting, due, running and parked; the oldest due time; and whether it is paused.

local MAX_ENDED, MAX_ENDED_BYTES = 1000, 16 * 1024 * 1024

local due, ended = call('ZCOUNT', DUE, '-inf', now_score), call('ZCOUNT', ENDS, '-inf', now_score)
local oldest = due > 0 and tonumber(call('ZRANGE', DUE, '0', '0', 'WITHSCORES')[2])

local ids = call('ZRANGEBYSCORE', ENDS, '-inf', now_score, 'LIMIT', '0', MAX_ENDED)
local records = read(RECORDS, ids, #ids, MAX_ENDED_BYTES)
for i = 1, #records do
  oldest = math.min(oldest or math.huge, parse(records[i]) or now)
end

local waiting, running = call('ZCARD', DUE) - due, call('ZCARD', ENDS) - ended
return { now_us, waiting, due + ended, running, call('ZCARD', PARKED_AT), oldest, paused and 1 or 0 }
