-- Reads a topic's history, newest first.
-- Arguments: an id ('' for all); a limit; and the entry to start at ('' for the newest).
-- Reply: the time; rows of time, id, group and data; and the entry that the next page starts at, if there is one.

local id, limit, start = ARGV[OWN], tonumber(ARGV[OWN + 1]), ARGV[OWN + 2]
local age, rows = retention(), {}
if not age then return { now_us, rows, false } end

local found = {}
if id == '' then
  found = call('XREVRANGE', ENTRIES, start == '' and '+' or start, '-', 'COUNT', limit + 1)
else
  local name = start ~= '' and start or call('HGET', LATEST_ENTRIES, id) or ''
  while name ~= '' and #found <= limit do
    local entry = call('XRANGE', ENTRIES, name, name)[1]
    found[#found + 1], name = entry, entry and entry[2][8] or ''
  end
end

for i, entry in ipairs(found) do
  local time, fields = tonumber(string.match(entry[1], '^%d+')), entry[2]
  if time + age <= now then break end
  if i > limit then return { now_us, rows, entry[1] } end
  rows[i] = { time, fields[2] or '', fields[4] or '', fields[6] or '' }
end
return { now_us, rows, false }
