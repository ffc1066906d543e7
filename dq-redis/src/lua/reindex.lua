-- One step of a walk over the records that gives an index entry to each that has lost its own.
-- Arguments: the scan's cursor.
-- Reply: the next cursor ('0' at the end), and how many entries were restored.

local cursor, entries = unpack(call('HSCAN', RECORDS, ARGV[OWN], 'COUNT', '32'))
local restored = 0
for at = 1, #entries, 2 do
  local id = entries[at]
  if not (call('ZSCORE', DUE, id) or call('ZSCORE', ENDS, id)) then
    proceed_when_full()
    if call('HEXISTS', LEASES, id) == 1 then
      call('ZADD', ENDS, now_score, id)
    else
      call('ZADD', DUE, format('%d', parse(entries[at + 1]) or now), id)
    end
    restored = restored + 1
  end
end
if restored > 0 then hint('look') end
return { cursor, restored }
