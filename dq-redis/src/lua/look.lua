-- A claim of zero. It writes nothing.
-- Arguments: node.
-- Reply: the time; the next time; how many more records there are than index entries; what claim.lua says of limits; and
-- the retention.

local node = ARGV[OWN]
local unindexed = call('HLEN', RECORDS) - call('ZCARD', DUE) - call('ZCARD', ENDS)
if paused then return { now_us, false, unindexed, '', call('GET', HISTORY) } end

local function first(index)
  return tonumber(call('ZRANGE', index, '0', '0', 'WITHSCORES')[2] or '') or math.huge
end

local next_time, ends = first(DUE), first(ENDS)
if ends <= now then
  next_time = math.min(next_time, ends)
elseif has_assignments(node) then
  next_time = math.min(next_time, now)
end
return { now_us, next_time < math.huge and next_time, unindexed, '', call('GET', HISTORY) }
