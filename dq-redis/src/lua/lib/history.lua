-- Appending to a history, and trimming it. See dq_core::store::Retention.

local MAX_ENTRIES = 1000 -- in one command

-- Deletes surplus entries, but no more than `most` or MAX_ENTRIES. Gives the number of the first that is left.
local function trim(age, limit, most, first, last)
  most = math.min(most, MAX_ENTRIES, last - first + 1)
  local too_many = math.min(last - first + 1 - limit, most)
  if too_many < most and entry_time(call('HGET', ENTRIES, entry_name(first))) + age > now then most = too_many end
  if most <= 0 then return first end

  local names, ids, gone = {}, {}, {}
  for i = 1, most do names[i] = entry_name(first + i - 1) end
  for i, entry in ipairs(call('HMGET', ENTRIES, unpack(names))) do
    if i > too_many and entry_time(entry) + age > now then break end
    ids[i] = entry_id(entry)
  end
  first = first + #ids
  if first > last then
    call('UNLINK', ENTRIES, LATEST_ENTRIES)
    return first
  end
  for i, latest in ipairs(call('HMGET', LATEST_ENTRIES, unpack(ids))) do
    if latest == names[i] then gone[#gone + 1] = ids[i] end
  end
  call_with('HDEL', LATEST_ENTRIES, gone)
  call('HDEL', ENTRIES, unpack(names, 1, #ids))
  call('HSET', ENTRIES, 'range', struct.pack('>I7I7', first, last))
  return first
end

-- Appends entries, given as their ids and their contents. It must come before a script's other writes: a full server
-- then refuses the entries, and the script goes on without them.
local function enter(ids, contents)
  local age, limit = retention()
  if not age then return end
  local time, pack = struct.pack('>I6', now), struct.pack

  for start = 0, #ids - 1, MAX_ENTRIES do
    local first, last = entry_range()
    local befores = call('HMGET', LATEST_ENTRIES, unpack(ids, start + 1, math.min(start + MAX_ENTRIES, #ids)))
    local latest, entries, by_id = {}, {}, {}
    for i = 1, #befores do
      local id, name = ids[start + i], pack('>I7', last + i)
      entries[2 * i - 1], entries[2 * i] = name, time .. (latest[id] or befores[i] or NO_ENTRY) .. contents[start + i]
      latest[id], by_id[2 * i - 1], by_id[2 * i] = name, id, name
    end
    last = last + #befores
    local added = redis.pcall('HSET', ENTRIES, 'range', pack('>I7I7', first, last), unpack(entries))
    if type(added) ~= 'number' then return end
    call('HSET', LATEST_ENTRIES, unpack(by_id))
    trim(age, limit, 2 * #befores, first, last)
  end
end

-- Appends the entries of an argument from layout/history.rs, for the positions that `is_wanted`.
local function enter_packed(packed, is_wanted)
  local ids, contents, count, at, read = {}, {}, 0, 1, struct.unpack
  while at < #packed do
    local position, id, content
    position, id, content, at = read('>I2I2c0I2c0', packed, at)
    if is_wanted(position) then
      count = count + 1
      ids[count], contents[count] = id, content
    end
  end
  if count > 0 then enter(ids, contents) end
end
