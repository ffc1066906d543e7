-- Arguments: those of ../claim.lua, and 'expects' if the caller has declared limits.
-- Reply: that of ../claim.lua.

local MAX_ENDED, MAX_ENDED_BYTES = 1000, 16 * 1024 * 1024

local node, token, limit, max_bytes, length, scope, expects = unpack(ARGV, OWN)
limit = tonumber(limit)
if expects == 'expects' and not has_declared_limits() then return { now_us, false, 0, {}, {}, {}, 0, 'lacks' } end
if paused then return { now_us, false, 0, {}, {}, {}, 0, '' } end
proceed_when_full()

-- Returns the record of an ended permit to its place, and gives the bytes that this took.
local function end_lease(holder, id)
  local lease = call('HGET', LEASES, id)
  if lease and (is_assignment(lease) and ASSIGNEE or token_of(lease)) ~= holder then return 0 end
  local ends = call('ZSCORE', ENDS, id)
  if not ends or has_not_ended(ends) then return 0 end
  local record = call('HGET', RECORDS, id)
  local due, outcome, stamp, revision, body, grouping = parse(record)
  if not due then return 0 end

  local claims = claims_of(lease) + (grouping and struct.unpack('>I4', grouping, 16) or 0)
  local state = sub(record, grouping and 24 + #grouping or min(24, body), body - 1)
  call('HSET', RECORDS, id, pack(due, outcome, stamp, revision, state, sub(record, body), with_claims(grouping, claims)))
  release({ id }, { lease })
  if is_in_line(grouping) then join(id, due, grouping) else call('ZADD', DUE, format('%d', due), id) end
  return #record
end

-- Tells whether there were any, and whether that was all of them.
local function free_ended_permits()
  local ended, bytes = call('ZRANGEBYSCORE', PERMITS, '-inf', now_score, 'LIMIT', '0', MAX_ENDED), 0
  for _, permit in ipairs(ended) do
    if bytes >= MAX_ENDED_BYTES then return true, false end
    local name, id = string.match(permit, '^(%Z*)%z(.*)$', 17)
    bytes = bytes + end_lease(sub(permit, 1, 16), id or '')
    free(permit, name or '')
  end
  return ended[1] ~= nil, #ended < MAX_ENDED
end

local has_freed, has_freed_all = free_ended_permits()
local is_revisiting = limits.revisit
if is_revisiting then revisit(100) end
if forget_idle(limit + 32) or has_freed or is_revisiting then save() end

local picks = no_picks()
local assigned, leases, leftovers = assignments_of(node, limit)
for _, id in ipairs(assigned) do add_pick(picks, id, false, false) end
-- While ended permits are left, an ended lease may be that of a record with a place.
if scope == 'all' then choose(picks, min(limit - #assigned, room_of(totals)), has_freed_all) end

local found, full = read(RECORDS, picks.ids, #picks.ids, tonumber(max_bytes))

local function priority_of(entry, name)
  return entry and byte(entry, #name + 2) or NORMAL
end

-- What the byte limit left out stays in its line. A line that gave nothing keeps its turn.
for i = #found + 1, #picks.ids do
  local entry, group = picks.entries[i], picks.groups[i]
  if group then
    admit(group, -1)
    wake(group, priority_of(entry, group.name), (due_in(entry, group.name)))
  end
end

local ends = after(length)
local score, ids, records, held = format('%d', ends), {}, {}, min(#assigned, #found)
for i = 1, held do
  local _, _, _, _, _, grouping = parse(found[i])
  pass_on(ASSIGNEE, token, grouping and group_in(grouping) or '', assigned[i], score)
  ids[i], records[i] = assigned[i], found[i]
end

-- For an entry whose record does not have its place: someone has deleted or overwritten that record. Tells whether to take
-- it, as damaged, and whether its entry in `lined` goes.
local function examine(id, record)
  local due, _, _, _, _, grouping = parse(record)
  if due then return false, not is_in_line(grouping) end
  return call('ZSCORE', LINED, id) and true, true
end

local taken, entries, lined, plain, permits, ended_with_group = held, {}, {}, {}, {}, {}
for i = held + 1, #found do
  local id, entry, group, record = picks.ids[i], picks.entries[i], picks.groups[i], found[i]
  local name = group and group.name or ''
  local priority, is_taken, has_permit = priority_of(entry, name), true, totals.concurrency < huge
  ended_with_group[priority] = group
  if entry then
    local leaves = true
    if group then table.insert(spent_turns[priority], name) end
    if record and sub(record, 24, 38) == sub(entry, #name + 2, #name + 16) then
      has_permit = true
    else
      is_taken, leaves = examine(id, record)
      if group then admit(group, -1) end
      name = ''
    end
    entries[#entries + 1] = entry
    if leaves then lined[#lined + 1] = id end
  elseif has_ended[id] then
    held, leases[taken + 1] = taken + 1, call('HGET', LEASES, id)
  else
    plain[#plain + 1] = id
  end
  if is_taken then
    taken = taken + 1
    ids[taken], records[taken] = id, record
    if has_permit then append(permits, score, permit_of(token, name, id)) end
  end
end

for priority = 1, 3 do
  call_with('ZREM', TURNS[priority], spent_turns[priority])
  local group = ended_with_group[priority]
  if group ~= nil then set_limit(PREFERS_GROUPS[priority], group and '' or '1') end
end
call_with('ZREM', LINES, entries)
call_with('ZREM', LINED, lined)
call_with('ZREM', DUE, plain)
call_with('ZADD', PERMITS, permits)
local claims, vanished = grant(ids, leases, held, leftovers, token, score)
local admitted = taken - min(#assigned, #found)
if admitted > 0 then
  admit(totals, admitted)
  save_totals()
end
-- Every worker knows of the turns that a claim makes, or of an earlier time.
save_groups()

local has_limits = has_declared_limits() or limits['override-concurrency'] or limits['override-rate']
local next_claim = (full or taken == limit) and now or next_time()
return { now_us, next_claim, ends, ids, records, claims, vanished, has_limits and 'has' or '' }
