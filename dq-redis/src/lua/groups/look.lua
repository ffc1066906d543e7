-- A claim of zero. It deletes the state of groups that have run out, and writes nothing else.
-- Arguments: node, and 'expects' if the caller has declared limits.
-- Reply: that of ../look.lua.

local node, expects = unpack(ARGV, OWN)

-- Checks one line, picked at random, for a turn or a reason to sleep that has vanished.
local function finds_stranded_line()
  local name, priority = string.match(call('ZRANDMEMBER', LINES) or '', '^(%Z+)%z([\1-\3])')
  if not name or call('ZSCORE', TURNS[byte(priority)], name) then return false end
  local group = decode_group(name, call('HGET', GROUPS, name))
  return group[byte(priority)] == 0 or not (group.paused or limits.revisit or count_permits() > 0)
end

local lined = min(call('ZCARD', LINES), call('ZCARD', LINED))
local unindexed = call('HLEN', RECORDS) - call('ZCARD', DUE) - call('ZCARD', ENDS) - call('ZCARD', PERMITS) - lined
if unindexed <= 0 and finds_stranded_line() then unindexed = 1 end
if forget_idle(1000) then save() end

if expects == 'expects' and not has_declared_limits() then return { now_us, false, unindexed, 'lacks', call('GET', HISTORY) } end
if paused then return { now_us, false, unindexed, '', call('GET', HISTORY) } end
local time = next_time()
if has_assignments(node) then time = min(time or now, now) end
return { now_us, time, unindexed, '', call('GET', HISTORY) }
