-- The bytes of a history's entries, as layout/history.rs describes them.

local NO_ENTRY = '\0\0\0\0\0\0\0'

local function entry_name(number)
  return struct.pack('>I7', number)
end

-- The numbers of the first and the last entry. A new history starts above any earlier one, so that no name is used twice.
local function entry_range()
  local range = call('HGET', ENTRIES, 'range')
  if not range or #range ~= 14 then return now_us, now_us - 1 end
  return struct.unpack('>I7I7', range)
end

-- A missing entry is older than any age.
local function entry_time(entry)
  return entry and #entry >= 13 and struct.unpack('>I6', entry) or -math.huge
end

local function entry_id(entry)
  return entry and #entry >= 15 and sub(entry, 16, 15 + byte(entry, 14) * 256 + byte(entry, 15)) or ''
end
