-- The bytes of a history's entries, as layout/history.rs describes them.

local CHUNK = 16
local NO_CHUNK = '\0\0\0\0\0\0\0'

-- The name of the chunk that holds the entry with this number, and the number of that chunk's first.
local function chunk_of(number)
  local base = number - number % CHUNK
  return struct.pack('>I7', base), base
end

-- The numbers of the first and the last entry. A new history starts above any earlier one, so that no name is used twice.
local function entry_range()
  local range = call('HGET', ENTRIES, 'range')
  if range and #range == 14 then return struct.unpack('>I7I7', range) end
  local first = now_us - now_us % CHUNK + CHUNK
  return first, first - 1
end

-- A chunk's times, earlier chunks and contents, by their entries' places in it from 0. Damage ends it.
local function read_chunk(name)
  local chunk, times, befores, contents, at = call('HGET', ENTRIES, name) or '', {}, {}, {}, 1
  for place = 0, CHUNK - 1 do
    if at + 14 > #chunk then break end
    local time, before, length = struct.unpack('>I6I7I2', chunk, at)
    times[place], befores[place], contents[place] = time, before, sub(chunk, at + 15, at + 14 + length)
    at = at + 15 + length
  end
  return times, befores, contents
end

local function id_in(content)
  return #content > 2 and sub(content, 3, 2 + byte(content, 1) * 256 + byte(content, 2)) or ''
end

-- A missing entry counts as old.
local function is_too_old(time, age)
  return not time or time + age <= now
end
