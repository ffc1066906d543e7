-- Which records a claim takes, by the rules of dq_core::store::Grouping. It counts them against their groups' gates, and
-- writes nothing.
--
-- A list of picks has a `count` and, by position, `ids`, `entries` (false for a plain record) and `groups` (false for none).

local function no_picks()
  return { count = 0, ids = {}, entries = {}, groups = {} }
end

local function add_pick(picks, id, entry, group)
  local at = picks.count + 1
  picks.count, picks.ids[at], picks.entries[at], picks.groups[at] = at, id, entry, group
end

-- By priority, the groups whose turns were too early. There may be many after a pause or a tighter limit.
local spent_turns, spent_count, MAX_SPENT = { {}, {}, {} }, 0, 1000

-- Picks up to `share` due records from a line, behind `last`. Gives how many, and the last one's entry if more are ready.
local function give(picks, group, priority, share, last)
  local name, room = group.name, room_of(group)
  if room < share then share = room end
  -- Redis takes long to format a number.
  local entries, given = read_line(name, priority, share == 1 and '2' or share + 1, last), 0
  group[priority] = 0
  for i = 1, #entries do
    local entry = entries[i]
    local due, id_start = due_in(entry, name)
    if i > share or due > now then
      wake(group, priority, due)
      break
    end
    add_pick(picks, sub(entry, id_start), entry, group)
    given = i
  end
  if given > 0 then admit(group, given) end
  return given, given < room and group[priority] > 0 and group[priority] <= now and entries[given]
end

-- Every line whose turn has come gives a share. Those that have more then divide what is left.
local function from_groups(picks, priority, wanted)
  local lasts, ready, offset, has_more_turns = {}, {}, 0, true
  while wanted > 0 and spent_count < MAX_SPENT and (has_more_turns or ready[1]) do
    local names = ready
    if has_more_turns then
      local most = offset == 0 and wanted or max(wanted, 32)
      names = call('ZRANGEBYSCORE', TURNS[priority], '-inf', now_us_score, 'LIMIT', offset, most)
      offset, has_more_turns = offset + #names, #names == most
      load_groups(names)
    else
      ready = {}
    end
    local share = max(math.floor(wanted / max(#names + #ready, 1)), 1)
    for i = 1, #names do
      local name = names[i]
      local given, last = give(picks, groups[name], priority, min(share, wanted), lasts[name])
      if last then lasts[name], ready[#ready + 1] = last, name end
      if given == 0 then
        spent_count = spent_count + 1
        table.insert(spent_turns[priority], name)
      end
      wanted = wanted - given
      if wanted == 0 then break end
    end
  end
end

-- The ids of plain records that were picked because their leases have ended.
local has_ended = {}

local function without_groups(priority, wanted)
  local picks = no_picks()
  if priority ~= NORMAL then
    for _, entry in ipairs(read_line('', priority, wanted)) do
      local due, id_start = due_in(entry, '')
      if due > now then break end
      add_pick(picks, sub(entry, id_start), entry, false)
    end
    return picks
  end
  for _, index in ipairs({ ENDS, DUE }) do
    for _, id in ipairs(call('ZRANGEBYSCORE', index, '-inf', now_score, 'LIMIT', '0', wanted - picks.count)) do
      has_ended[id] = index == ENDS or nil
      add_pick(picks, id, false, false)
    end
  end
  return picks
end

-- Whether a priority's next record comes from a group, if both kinds are ready.
local PREFERS_GROUPS = { 'groups-first-high', 'groups-first-normal', 'groups-first-low' }

-- The two kinds alternate, so that a claim that the byte limit cuts short is still fair.
local function from_both(picks, priority, wanted, ungrouped)
  local groups_first, grouped = limits[PREFERS_GROUPS[priority]], no_picks()
  local half = math.floor((groups_first and wanted or wanted + 1) / 2)
  from_groups(grouped, priority, wanted - min(ungrouped.count, half))
  ungrouped.count = min(ungrouped.count, wanted - grouped.count)
  local first, second = ungrouped, grouped
  if groups_first then first, second = grouped, ungrouped end
  for i = 1, max(first.count, second.count) do
    if i <= first.count then add_pick(picks, first.ids[i], first.entries[i], first.groups[i]) end
    if i <= second.count then add_pick(picks, second.ids[i], second.entries[i], second.groups[i]) end
  end
end

-- Adds picks until there are `limit`.
local function choose(picks, limit)
  for priority = 1, 3 do
    local wanted = limit - picks.count
    if wanted == 0 or spent_count >= MAX_SPENT then return end
    local ungrouped = without_groups(priority, wanted)
    if ungrouped.count > 0 then from_both(picks, priority, wanted, ungrouped) else from_groups(picks, priority, wanted) end
  end
end
