-- Work that no call asks for, in bounded steps, and when a worker should claim next.

-- Loads groups whose rate and throttle have run out, so that `save` deletes them. Tells whether there are any.
local function forget_idle(most)
  local names = call('ZRANGEBYSCORE', IDLE, '-inf', now_score, 'LIMIT', '0', most)
  call_with('ZREM', IDLE, names)
  load_groups(names)
  return names[1] ~= nil
end

-- Applies changed limits to the next groups that have a state, since those may be asleep or wait for the old rate.
-- `limits.revisit` is where the walk goes on, as ZRANGEBYLEX takes it.
local function revisit(most)
  local names = call('ZRANGEBYLEX', NAMES, limits.revisit, '+', 'LIMIT', '0', most)
  load_groups(names)
  for _, name in ipairs(names) do
    change_rate(groups[name])
    recheck_group(name)
  end
  set_limit('revisit', #names == most and '(' .. names[most] or '')
end

local function first_score(index)
  return tonumber(call('ZRANGE', index, '0', '0', 'WITHSCORES')[2] or '') or huge
end

-- The millisecond at which a claim can next take or free something, or false.
local function next_time()
  if limits.revisit then return now end
  local time = min(first_score(PERMITS), first_score(ORPHANS)) * 1000
  if totals.permits < totals.concurrency then
    local ended = first_score(ENDS)
    local due = min(first_score(DUE), head_due('', 1) or huge, head_due('', 3) or huge, ended <= now and ended or huge)
    local ready = min(due * 1000, first_score(TURNS[1]), first_score(TURNS[2]), first_score(TURNS[3]))
    time = min(time, max(ready, opens_at(totals)))
  end
  return time < huge and claim_time(time)
end
