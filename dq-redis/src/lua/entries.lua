-- Reads a topic's history, newest first.
-- Arguments: an id ('' for all); a limit; and the number of the entry to start at ('' for the newest).
-- Reply: the time; the entries; and the number that the next page starts at, if there is one.

local id, limit, start = ARGV[OWN], tonumber(ARGV[OWN + 1]), tonumber(ARGV[OWN + 2])
local age, entries = retention(), {}
if not age then return { now_us, entries, false } end

local function number_in(text, at)
  return text and #text >= at + 6 and struct.unpack('>I7', text, at) or 0
end

local first, last = entry_range()
local number = math.min(start or id == '' and last or number_in(call('HGET', LATEST_ENTRIES, id), 1), last)
for _ = 0, limit do
  local entry = number >= first and call('HGET', ENTRIES, entry_name(number))
  if entry_time(entry) + age <= now or id ~= '' and entry_id(entry) ~= id then break end
  if #entries == limit then return { now_us, entries, number } end
  entries[#entries + 1] = entry
  number = id == '' and number - 1 or math.min(number_in(entry, 7), number - 1)
end
return { now_us, entries, false }
