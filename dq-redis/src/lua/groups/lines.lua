-- Lines and permits, as layout/groups.rs describes them. Changes are gathered here, and `save` writes them.

local PRIORITY_BYTES = { '\1', '\2', '\3', '\4' }

local function group_in(grouping)
  return grouping and sub(grouping, 21) or ''
end

-- A plain record has a grouping only to keep its count of claims.
local function is_in_line(grouping)
  return grouping and (#grouping > 20 or byte(grouping) ~= NORMAL)
end

local function with_claims(grouping, claims)
  if claims == 0 and not is_in_line(grouping) then return end
  grouping = grouping or struct.pack('>BI6I8I4B', NORMAL, 0, 0, 0, 0)
  return sub(grouping, 1, 15) .. struct.pack('>I4', min(claims, 4294967295)) .. sub(grouping, 20)
end

local sequence

local function new_place(due)
  sequence = (sequence or number_in('sequence') or 0) + 1
  return struct.pack('>I6I8', due, sequence)
end

-- Gives a put's record a new place, unless it brings its own. Later places then come after that one.
local function with_place(record, due)
  if byte(record, 31) == 0xFF then return sub(record, 1, 24) .. new_place(due) .. sub(record, 39) end
  local given = struct.unpack('>I8', record, 31)
  if given < 2 ^ 52 then sequence = max(sequence or number_in('sequence') or 0, given) end
  return record
end

local function entry_of(id, due, grouping)
  return group_in(grouping) .. '\0' .. sub(grouping, 1, 15) .. struct.pack('>I6', due) .. id
end

-- The due time in an entry of the group `name`. The id follows it.
local function due_in(entry, name)
  if #entry < #name + 22 then return 0, #entry + 1 end
  return struct.unpack('>I6', entry, #name + 17)
end

-- Reads a line from its head, or from behind the entry `last`.
local function read_line(name, priority, count, last)
  local start = last and '(' .. last or '[' .. name .. '\0' .. PRIORITY_BYTES[priority]
  return call('ZRANGEBYLEX', LINES, start, '(' .. name .. '\0' .. PRIORITY_BYTES[priority + 1], 'LIMIT', '0', count)
end

local function head_due(name, priority)
  local head = read_line(name, priority, '1')[1]
  return head and due_in(head, name)
end

local function orphan_of(token, name, id)
  return token .. name .. '\0' .. id
end

local function no_changes()
  return {
    left = {}, left_ids = {}, joined = {}, joined_ids = {}, orphans = {},
    names = {}, -- of the groups in `heads` and `freed_in`
    heads = { {}, {}, {} }, -- by priority and group: the earliest due time that joined, or false if the head must be read
    freed_in = {}, -- by group: how many permits
  }
end
local changes = no_changes()

local function note_group(name)
  if name ~= '' then changes.names[#changes.names + 1] = name end
end

-- Has `save` read a line's head, which may be due sooner than its turn.
local function recheck(name, priority)
  local heads = changes.heads[priority]
  if heads[name] == nil then note_group(name) end
  heads[name] = false
end

local function recheck_group(name)
  for priority = 1, 3 do recheck(name, priority) end
end

local function join(id, due, grouping)
  append(changes.joined, '0', entry_of(id, due, grouping))
  append(changes.joined_ids, format('%d', due), id)
  local name, heads = group_in(grouping), changes.heads[byte(grouping)]
  if heads[name] == nil then note_group(name) end
  if heads[name] ~= false then heads[name] = min(heads[name] or huge, due) end
end

-- Notes that a permit of the group `name` is deleted.
local function free(name)
  if name == '' then return end
  local count = changes.freed_in[name]
  if not count then note_group(name) end
  changes.freed_in[name] = (count or 0) + 1
end

-- For a live record that is removed or replaced. The permit of a running one stays. Gives its group.
local function take_out(id, record, lease)
  local due, _, _, _, _, grouping = parse(record)
  local name, ends = group_in(grouping), lease and call('ZSCORE', PERMITS, id)
  if ends and is_assignment(lease) then
    free(name)
  elseif ends then
    append(changes.orphans, ends, orphan_of(token_of(lease), name, id))
  elseif not lease then
    changes.left_ids[#changes.left_ids + 1] = id
    if is_in_line(grouping) then
      changes.left[#changes.left + 1] = entry_of(id, due, grouping)
      recheck(name, byte(grouping))
    end
  end
  return name
end

-- Tells workers that a record may be ready at `time`, in microseconds. A full topic says so when it frees a permit.
local function hint_ready(time)
  if totals.permits >= totals.concurrency then return end
  time = claim_time(max(time, opens_at(totals)))
  if time <= now + HINT_HORIZON + 1 then hint('due ' .. format('%d', time)) end
end

-- Wakes a line for its head, and gives the time at which that can be taken, or math.huge.
local function wake_head(group, priority)
  local due = head_due(group.name, priority)
  group[priority] = 0
  -- Otherwise a cancelled record would leave its turn behind until it was due.
  if not due or due > now then call('ZREM', TURNS[priority], group.name) end
  if not due then return huge end
  wake(group, priority, due)
  return is_asleep(group) and huge or max(due * 1000, opens_at(group))
end

-- Writes the changes and the groups, and hints what can be taken sooner. `ready` is a further time to hint.
local function save(ready)
  local earliest, done = ready or huge, changes
  changes = no_changes()
  if done.joined[1] then mark_topic() end
  if sequence then set_limit('sequence', format('%d', sequence)) end
  call_with('ZREM', LINES, done.left)
  call_with('ZREM', LINED, done.left_ids)
  call_with('ZADD', LINES, done.joined)
  call_with('ZADD', LINED, done.joined_ids)
  call_with('ZADD', ORPHANS, done.orphans)
  if totals.concurrency < huge then
    if totals.permits >= totals.concurrency then earliest = min(earliest, now_us) end
    totals.permits = count_permits()
  end

  load_groups(done.names)
  for name, count in pairs(done.freed_in) do groups[name].permits = max(groups[name].permits - count, 0) end
  for priority, heads in ipairs(done.heads) do
    for name, due in pairs(heads) do
      if name == '' then
        earliest = min(earliest, (due or head_due('', priority) or huge) * 1000)
      elseif due then
        wake(groups[name], priority, due)
      else
        earliest = min(earliest, wake_head(groups[name], priority))
      end
    end
  end
  earliest = min(earliest, save_groups())
  if earliest < huge then hint_ready(earliest) end
end
