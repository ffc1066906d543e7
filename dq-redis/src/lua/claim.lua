-- Arguments: node, token, limit (above zero), byte limit, lease length, scope.
-- Reply: the time; the next time; the leases' end; ids; their records; the claims of the first few, the others
-- having one; how many leases had vanished; whether the topic 'has' limits or 'lacks' those that the caller expects;
-- and with records, the retention.

local node, token, limit, max_bytes, length, scope = unpack(ARGV, OWN)
limit = tonumber(limit)
if paused then return { now_us, false, 0, {}, {}, {}, 0, '', false } end

-- Candidates: this node's assignments, then ended leases, then whatever is due.
local ids, leases, leftovers = assignments_of(node, limit)

local function overdue(index)
  if scope ~= 'all' or #ids == limit then return {} end
  return call('ZRANGEBYSCORE', index, '-inf', now_score, 'LIMIT', '0', limit - #ids)
end

local ended = overdue(ENDS)
for i, lease in ipairs(call_with('HMGET', LEASES, ended)) do ids[#ids + 1], leases[#ids + 1] = ended[i], lease end

local held, due = #ids, overdue(DUE)
if held == 0 then
  ids = due
else
  for i = 1, #due do ids[held + i] = due[i] end
end

local records, full = read(RECORDS, ids, #ids, tonumber(max_bytes))
local taken = #records
for i = #ids, taken + 1, -1 do ids[i] = nil end
held = math.min(held, taken)

-- The due records taken are the first of their index. Removing them first also lets a full server drain.
if taken > held then
  call('ZREMRANGEBYRANK', DUE, '0', taken - held - 1)
elseif taken > 0 then
  proceed_when_full()
end
local ends = after(length)
add_ends(ENDS, ids, ends)
local claims, vanished = grant(ids, leases, held, leftovers, token)

local next_time = now
if not full and taken < limit then
  next_time = tonumber(call('ZRANGE', DUE, '0', '0', 'WITHSCORES')[2] or '') or false
end
return { now_us, next_time, ends, ids, records, claims, vanished, '', taken > 0 and call('GET', HISTORY) }
