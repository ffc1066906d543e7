-- Reply: the time; how many are waiting, due, running and parked; the oldest due time; and whether it is paused.

local MAX_ENDED, MAX_ENDED_BYTES = 1000, 16 * 1024 * 1024

local waiting, due, oldest = 0, 0, false
for _, index in ipairs(with_groups and { DUE, LINED } or { DUE }) do
  local count = call('ZCOUNT', index, '-inf', now_score)
  waiting, due = waiting + call('ZCARD', index) - count, due + count
  if count > 0 then oldest = math.min(oldest or math.huge, tonumber(call('ZRANGE', index, '0', '0', 'WITHSCORES')[2])) end
end

local ids = call('ZRANGEBYSCORE', ENDS, '-inf', now_score, 'LIMIT', '0', MAX_ENDED)
local records = read(RECORDS, ids, #ids, MAX_ENDED_BYTES)
for i = 1, #records do
  oldest = math.min(oldest or math.huge, parse(records[i]) or now)
end

local ended = call('ZCOUNT', ENDS, '-inf', now_score)
local running = call('ZCARD', ENDS) - ended
return { now_us, waiting, due + ended, running, call('ZCARD', PARKED_AT), oldest, paused and 1 or 0 }
