-- One step of a walk over the records that gives index entries to each that has lost its own, and a turn to each line. It
-- only has the variant for groups, since the topic may have lost its layout key too.
-- Arguments: the scan's cursor.
-- Reply: the next cursor ('0' at the end), and how many entries were restored.

local function restore_to_line(id, due, grouping)
  local name = group_in(grouping)
  mark_topic()
  recheck(name, byte(grouping))
  if name ~= '' and call('EXISTS', PERMITS, ORPHANS, LEASES) == 0 then group_of(name).permits = 0 end
  if call('ZSCORE', LINED, id) and call('ZSCORE', LINES, entry_of(id, due, grouping)) then return false end
  join(id, due, grouping)
  return true
end

-- Tells whether an entry was missing.
local function restore(id, record)
  if call('ZSCORE', DUE, id) or lease_end(id) then return false end
  proceed_when_full()
  local lease = call('HGET', LEASES, id)
  local due, _, _, _, _, grouping = parse(record)
  if lease then
    call('ZADD', is_in_line(grouping) and PERMITS or ENDS, now_score, id)
  elseif is_in_line(grouping) then
    return restore_to_line(id, due, grouping)
  elseif call('ZSCORE', LINED, id) then
    return false
  else
    call('ZADD', DUE, format('%d', due or now), id)
  end
  return true
end

local cursor, entries = unpack(call('HSCAN', RECORDS, ARGV[OWN], 'COUNT', '32'))
local restored = 0
for at = 1, #entries, 2 do
  if restore(entries[at], entries[at + 1]) then restored = restored + 1 end
end
save()
if restored > 0 then hint('look') end
return { cursor, restored }
