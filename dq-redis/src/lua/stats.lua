-- Arguments: how many milliseconds from now each span ahead ends.
-- Reply: the time; how many are waiting, due, running and parked; the oldest due time; whether it is paused; the count of each
-- span; and the details: the latest due time, and the times until which a throttle and the total rate hold the topic.

local MAX_ENDED, MAX_ENDED_BYTES = 1000, 16 * 1024 * 1024

local waiting, due, oldest, ahead, latest = 0, 0, false, {}, now
for _, index in ipairs(with_groups and { DUE, LINED } or { DUE }) do
  local count = call('ZCOUNT', index, '-inf', now_score)
  waiting, due = waiting + call('ZCARD', index) - count, due + count
  if count > 0 then oldest = math.min(oldest or math.huge, tonumber(call('ZRANGE', index, '0', '0', 'WITHSCORES')[2])) end
  latest = math.max(latest, tonumber(call('ZRANGE', index, '-1', '-1', 'WITHSCORES')[2] or '0'))
  for span = 1, #ARGV - OWN + 1 do
    local up_to_its_end = call('ZCOUNT', index, '-inf', format('%d', now + ARGV[OWN + span - 1]))
    ahead[span], count = (ahead[span] or 0) + up_to_its_end - count, up_to_its_end
  end
end

local running = 0
for _, index in ipairs(with_groups and { ENDS, PERMITS } or { ENDS }) do
  local ended = call('ZCOUNT', index, '-inf', now_score)
  running, due = running + call('ZCARD', index) - ended, due + ended
  local ids = call('ZRANGEBYSCORE', index, '-inf', now_score, 'LIMIT', '0', MAX_ENDED)
  local records = read(RECORDS, ids, #ids, MAX_ENDED_BYTES)
  for i = 1, #records do oldest = math.min(oldest or math.huge, parse(records[i]) or now) end
end

local throttled = with_groups and totals.throttled > now and totals.throttled
local rate_allows = with_groups and totals.rate and totals.booked - totals.rate.tolerance or 0
local details = { math.min(latest, LAST_TIME), throttled, rate_allows > now_us and claim_time(rate_allows) }
return { now_us, waiting, due, running, call('ZCARD', PARKED_AT), oldest, paused and 1 or 0, ahead, details }
