-- The state of groups, and the turns of their lines. A line is a group's records of one priority that have no lease.
--
-- Invariant: a line that has a record either has a turn, which is no later than the time at which its head can be taken, or
-- it is asleep: its group is paused or full, and the group's state holds a time no later than the head's due time. A turn
-- that is too early is harmless, since the claim that finds it gives the line a new one.
--
-- A script loads groups, changes them, and ends in `save_groups`, which gives turns to the lines that need not sleep. In an
-- ordered group:
--
--   what happens                  line   turn   state
--   A and B are put, due at 100   A, B   100
--   at 100 a claim takes A        B             1 permit, asleep with 100
--   C is put, due at 50           C, B          1 permit, asleep with 50
--   at 120 A is acknowledged      C, B   120
--
-- A group is a gate with a `name`, and perhaps `paused`, `own_concurrency` and `own_rate`. At the index of each priority it has
-- the due time of a line that is asleep or is to get a turn, or else 0.

local STATE, STATE_LENGTH = '>I4I6I6I6I8I6BI4', 41

local group_concurrency, group_rate

local function read_group_limits()
  group_concurrency = limits.ordered and 1 or number_in('group-concurrency') or huge
  group_rate = rate_of(limits['group-rate']) or false
end
read_group_limits()

local function apply_override(group)
  group.concurrency = not limits.ordered and group.own_concurrency or group_concurrency
  group.rate = rate_of(group.own_rate) or group_rate
end

local function decode_group(name, stored)
  local group = { 0, 0, 0, name = name, stored = stored, permits = 0, booked = 0, throttled = 0,
    concurrency = group_concurrency, rate = group_rate }
  if not stored or #stored < STATE_LENGTH then return group end
  local paused, concurrency
  group.permits, group[1], group[2], group[3], group.booked, group.throttled, paused, concurrency =
    struct.unpack(STATE, stored)
  if paused == 1 then group.paused = true end
  if concurrency > 0 or #stored > STATE_LENGTH then
    group.own_concurrency = concurrency > 0 and concurrency or nil
    group.own_rate = #stored > STATE_LENGTH and sub(stored, STATE_LENGTH + 1) or nil
    apply_override(group)
  end
  return group
end

local function encode_group(group)
  local state = struct.pack(STATE, group.permits, group[1], group[2], group[3], group.booked, group.throttled,
    group.paused and 1 or 0, group.own_concurrency or 0)
  return group.own_rate and state .. group.own_rate or state
end

-- The groups that have been loaded since the last save: by name, and in order.
local groups, loaded = {}, {}

local function load_groups(names)
  local stored, count = call_with('HMGET', GROUPS, names), #loaded
  for i = 1, #names do
    local name = names[i]
    if not groups[name] then
      count = count + 1
      loaded[count] = decode_group(name, stored[i])
      groups[name] = loaded[count]
    end
  end
end

local function group_of(name)
  if not groups[name] then load_groups({ name }) end
  return groups[name]
end

-- Notes that a line's head may be due as early as `due`.
local function wake(group, priority, due)
  if group[priority] == 0 or due < group[priority] then group[priority] = max(due, 1) end
end

local function is_asleep(group)
  return group.paused or group.permits >= group.concurrency
end

-- Whether a group has nothing to remember but its rate and its throttle.
local function is_idle(group)
  return group.permits == 0 and not (group.paused or group.own_concurrency or group.own_rate)
end

local now_us_score = format('%d', now_us)

-- Restores the invariant for the loaded groups. Gives the earliest turn that was made or brought forward, or math.huge.
local function save_groups()
  local turns, firsts = { {}, {}, {} }, { huge, huge, huge }
  local states, names, idle, deleted = {}, {}, {}, {}
  for i = 1, #loaded do
    local group = loaded[i]
    local name, is_ready = group.name, false
    if not is_asleep(group) then
      for priority = 1, 3 do
        if group[priority] > 0 then
          local time = max(group[priority] * 1000, opens_at(group), now_us)
          append(turns[priority], time == now_us and now_us_score or format('%d', time), name)
          if time < firsts[priority] then firsts[priority] = time end
          group[priority], is_ready = 0, is_ready or time == now_us
        end
      end
    end
    local forgotten_at = is_idle(group) and max(group.booked, group.throttled * 1000)
    -- The claim for a ready line would make the state anew, and can as well delete it.
    if forgotten_at and forgotten_at <= now_us and not (is_ready and group.stored) then
      if group.stored then deleted[#deleted + 1] = name end
    else
      local state = encode_group(group)
      if state ~= group.stored then append(states, name, state) end
      if not group.stored then append(names, '0', name) end
      if forgotten_at and forgotten_at > now_us then append(idle, format('%d', claim_time(forgotten_at)), name) end
    end
  end
  groups, loaded = {}, {}

  call_with('HDEL', GROUPS, deleted)
  call_with('ZREM', NAMES, deleted)
  call_with('ZREM', IDLE, deleted)
  call_with('HSET', GROUPS, states)
  call_with('ZADD', NAMES, names)
  call_with('ZADD', IDLE, idle)
  local earliest = huge
  for priority, members in ipairs(turns) do
    -- A line that has an earlier turn keeps it, and so its position among the others.
    if members[1] and call('ZADD', TURNS[priority], 'LT', 'CH', unpack(members)) > 0 then
      earliest = min(earliest, firsts[priority])
    end
  end
  return earliest
end

-- A group's own concurrency and rate, as replies give them.
local function override_of(group)
  return { group.own_concurrency and format('%d', group.own_concurrency) or '', group.own_rate or '' }
end
