-- Arguments: a count; that many ids; their tokens in one string; then, for each settlement that is more than a plain
-- removal: position, action, time, state, node, and the parked copy's key ('' for none), stamp and state.
-- Reply: the time, and the positions of stale settlements.

local count = tonumber(ARGV[OWN])
local stale = {}
if count == 0 then return { now_us, stale } end

local tokens, details = ARGV[OWN + count + 1], {}
for at = OWN + count + 2, #ARGV, 8 do details[tonumber(ARGV[at])] = at end

local leases = call('HMGET', LEASES, unpack(ARGV, OWN + 1, OWN + count))
local removed, removals = {}, 0
local waiting, due_members, end_members, lease_fields, assigned_members = {}, {}, {}, {}, {}
local earliest, assignees = math.huge, {}

local function add(list, first, second)
  list[#list + 1], list[#list + 2] = first, second
end

-- Records are rewritten one at a time, so that the script never holds many large bodies. A damaged one stays as it
-- is, for the next claim to report.
local function revise(id, due, state)
  local record = call('HGET', RECORDS, id)
  local old_due, outcome, stamp, revision, body = parse(record)
  if not old_due then return end
  call('HSET', RECORDS, id, pack(due or old_due, outcome, stamp, (revision + 1) % 4294967296, state, sub(record, body)))
end

local function park(id, key, stamp, state)
  local record, time = call('HGET', RECORDS, id) or '', after('+0000')
  local _, _, _, _, body = parse(record)
  call('HSET', PARKED, key, pack(time, 0, stamp, 0, state, sub(record, body or 1)))
  call('ZADD', PARKED_AT, format('%d', time), key)
end

-- Tells whether the record stays.
local function apply(id, action, time, state, node, park_key, park_stamp, park_state)
  if park_key ~= '' then park(id, park_key, park_stamp, park_state) end
  if action == 'remove' then return false end
  time = is_delay(time) and after(time) or tonumber(time)
  local score = format('%d', time)
  if action == 'wait' then
    revise(id, time, state)
    waiting[#waiting + 1], earliest = id, math.min(earliest, time)
    add(due_members, score, id)
    return true
  end
  add(end_members, score, id)
  if action == 'assign' then
    local lease = assignment(node, time)
    revise(id, nil, state)
    add(lease_fields, id, lease)
    add(assigned_members, '0', lease .. id)
    assignees[node] = true
  end
  return true
end

if next(details) then proceed_when_full() end
for position = 1, count do
  local id, lease, at = ARGV[OWN + position], leases[position], details[position]
  local token = sub(tokens, 16 * position - 15, 16 * position)
  if lease ~= token and token_of(lease) ~= token then
    stale[#stale + 1] = position
  elseif not (at and apply(id, unpack(ARGV, at + 1, at + 7))) then
    removals = removals + 1
    removed[removals] = id
  end
end

call_with('HDEL', RECORDS, removed)
release(removed, {})
if next(details) then
  release(waiting, {})
  call_with('ZADD', DUE, due_members)
  call_with('ZADD', ENDS, end_members)
  call_with('HSET', LEASES, lease_fields)
  call_with('ZADD', ASSIGNED, assigned_members)
  hint_due(earliest)
  for node in pairs(assignees) do hint('node ' .. node) end
end
return { now_us, stale }
