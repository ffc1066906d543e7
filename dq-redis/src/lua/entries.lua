-- Reads a topic's history, newest first.
-- Arguments: an id ('' for all); a limit; and the number of the entry to start at ('' for the newest).
-- Reply: the time; rows of a time and a content; and the number that the next page starts at, if there is one.

local MAX_CHUNKS = 200

local id, limit, start = ARGV[OWN], tonumber(ARGV[OWN + 1]), tonumber(ARGV[OWN + 2])
local age, rows = retention(), {}
if not age then return { now_us, rows, false } end

local first, last = entry_range()
if id ~= '' and not start then
  local latest = call('HGET', LATEST_ENTRIES, id)
  start = latest and #latest == 7 and struct.unpack('>I7', latest) + CHUNK - 1 or 0
end

local number = math.min(start or last, last)
for _ = 1, MAX_CHUNKS do
  if number < first then return { now_us, rows, false } end
  local name, base = chunk_of(number)
  local times, befores, contents = read_chunk(name)
  local earlier = id == '' and base - CHUNK or 0
  for place = number - base, math.max(first - base, 0), -1 do
    if contents[place] and (id == '' or id_in(contents[place]) == id) then
      if is_too_old(times[place], age) then return { now_us, rows, false } end
      if #rows == limit then return { now_us, rows, base + place } end
      rows[#rows + 1] = { times[place], contents[place] }
      if id ~= '' then earlier = math.min(befores[place], base - CHUNK) end
    end
  end
  number = earlier + CHUNK - 1
end
return { now_us, rows, number >= first and number }
