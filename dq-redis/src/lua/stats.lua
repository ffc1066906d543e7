-- Reply: the time; how many are waiting, due, running and parked; the oldest due time; and whether it is paused.

local MAX_ENDED, MAX_ENDED_BYTES = 1000, 16 * 1024 * 1024

local waiting, due, oldest = 0, 0, false
for _, index in ipairs(with_groups and { DUE, LINED } or { DUE }) do
  local count = call('ZCOUNT', index, '-inf', now_score)
  waiting, due = waiting + call('ZCARD', index) - count, due + count
  if count > 0 then oldest = math.min(oldest or math.huge, tonumber(call('ZRANGE', index, '0', '0', 'WITHSCORES')[2])) end
end

local running = 0
for _, index in ipairs(with_groups and { ENDS, PERMITS } or { ENDS }) do
  local ended = call('ZCOUNT', index, '-inf', now_score)
  running, due = running + call('ZCARD', index) - ended, due + ended
  local ids = call('ZRANGEBYSCORE', index, '-inf', now_score, 'LIMIT', '0', MAX_ENDED)
  local records = read(RECORDS, ids, #ids, MAX_ENDED_BYTES)
  for i = 1, #records do oldest = math.min(oldest or math.huge, parse(records[i]) or now) end
end

return { now_us, waiting, due, running, call('ZCARD', PARKED_AT), oldest, paused and 1 or 0 }
