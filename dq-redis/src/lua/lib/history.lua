-- Appending to a history, and trimming it. See dq_core::store::Retention.

local MAX_ENTRIES = 1000 -- in one command

-- Drops surplus entries, but no more than `most` or MAX_ENTRIES, and deletes each chunk whose last one it drops. Gives
-- the number of the first entry that is left.
local function trim(age, limit, most, first, last)
  local start, stop = first, math.min(first + math.min(most, MAX_ENTRIES), last + 1)
  local chunks, ids, chunk_by_id = {}, {}, {}
  while first < stop do
    local name, base = chunk_of(first)
    local times, _, contents = read_chunk(name)
    while first < stop and first < base + CHUNK and (last - first >= limit or is_too_old(times[first - base], age)) do
      first = first + 1
    end
    if first < base + CHUNK then break end
    chunks[#chunks + 1] = name
    for _, content in pairs(contents) do
      local id = id_in(content)
      ids[#ids + 1], chunk_by_id[id] = id, name
    end
  end

  if first > last then
    call('UNLINK', ENTRIES, LATEST_ENTRIES)
  elseif first > start then
    local gone = {}
    for i, latest in ipairs(call_with('HMGET', LATEST_ENTRIES, ids)) do
      if latest == chunk_by_id[ids[i]] then gone[#gone + 1] = ids[i] end
    end
    proceed_when_full()
    call_with('HDEL', LATEST_ENTRIES, gone)
    call_with('HDEL', ENTRIES, chunks)
    call('HSET', ENTRIES, 'range', struct.pack('>I7I7', first, last))
  end
  return first
end

-- Appends entries, given as their ids and their contents, each of which starts with its length. It must come before a
-- script's other writes: a full server then refuses the entries, and the script goes on without them.
local function enter(ids, contents)
  local age, limit = retention()
  if not age then return end
  local time = struct.pack('>I6', now)
  local plain_head = time .. NO_CHUNK

  for start = 0, #ids - 1, MAX_ENTRIES do
    local first, last = entry_range()
    local befores = call('HMGET', LATEST_ENTRIES, unpack(ids, start + 1, math.min(start + MAX_ENTRIES, #ids)))
    local count, done, latest, by_id, chunks = #befores, 0, {}, {}, {}
    while done < count do
      local name, base = chunk_of(last + 1)
      local parts, length = { last >= base and call('HGET', ENTRIES, name) or '' }, 1
      local room = math.min(base + CHUNK - 1 - last, count - done)
      for i = done + 1, done + room do
        local id = ids[start + i]
        local before = latest[id] or befores[i]
        parts[length + 1], parts[length + 2] = before and time .. before or plain_head, contents[start + i]
        latest[id], by_id[2 * i - 1], by_id[2 * i], length = name, id, name, length + 2
      end
      append(chunks, name, table.concat(parts))
      done, last = done + room, last + room
    end
    local added = redis.pcall('HSET', ENTRIES, 'range', struct.pack('>I7I7', first, last), unpack(chunks))
    if type(added) ~= 'number' then return end
    call('HSET', LATEST_ENTRIES, unpack(by_id))
    -- Only when a chunk has been filled, so that most small calls read no old one.
    if (last + 1) % CHUNK < count then trim(age, limit, 2 * (count + CHUNK), first, last) end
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
