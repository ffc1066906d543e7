-- Appending to a history, and trimming it. See dq_core::store::Retention.

local MAX_ENTRIES = 1000 -- in one command

-- Deletes surplus entries, but no more than `most` or MAX_ENTRIES. Gives how many entries are left.
local function trim(age, limit, most)
  most = math.min(most, MAX_ENTRIES)
  local length = call('XLEN', ENTRIES)
  local too_many = math.min(length - limit, most)
  local surplus = too_many < most and now > age and call('XRANGE', ENTRIES, '-', format('%d', now - age), 'COUNT', most) or {}
  if #surplus < too_many then surplus = call('XRANGE', ENTRIES, '-', '+', 'COUNT', too_many) end
  if not surplus[1] then return length end

  local ids, gone = {}, {}
  for i = 1, #surplus do ids[i] = surplus[i][2][2] end
  for i, latest in ipairs(call('HMGET', LATEST_ENTRIES, unpack(ids))) do
    if latest == surplus[i][1] then gone[#gone + 1] = ids[i] end
  end
  call_with('HDEL', LATEST_ENTRIES, gone)
  length = length - #surplus
  -- An empty stream would refuse a number below its last.
  if length == 0 then call('DEL', ENTRIES, LATEST_ENTRIES) else call('XTRIM', ENTRIES, 'MAXLEN', length) end
  return length
end

-- Appends entries, given as three lists. It must come before a script's other writes: a full server then refuses the
-- first entry, and the script goes on without them.
local function enter(ids, groups, data)
  local age, limit = retention()
  if not age then return end
  local last = call('XREVRANGE', ENTRIES, '+', '-', 'COUNT', '1')[1]
  local time, number = string.match(last and last[1] or '0-0', '^(%d+)%-(%d+)$')
  if tonumber(time) < now then time, number = now_score, -1 end
  local prefix, count = time .. '-', #ids

  for first = 1, count, MAX_ENTRIES do
    local befores = call('HMGET', LATEST_ENTRIES, unpack(ids, first, math.min(first + MAX_ENTRIES - 1, count)))
    local latest, fields = {}, {}
    for i = 1, #befores do
      local at = first + i - 1
      local id, name = ids[at], prefix .. format('%d', number + at)
      local added = redis.pcall('XADD', ENTRIES, name, 'id', id, 'group', groups[at], 'data', data[at],
        'before', latest[id] or befores[i] or '')
      if added ~= name then return end
      latest[id], fields[2 * i - 1], fields[2 * i] = name, id, name
    end
    call('HSET', LATEST_ENTRIES, unpack(fields))
    trim(age, limit, 2 * #befores)
  end
end

-- Appends the entries of an argument from layout/history.rs, for the positions that `is_wanted`.
local function enter_packed(packed, is_wanted)
  local ids, groups, data, count, at = {}, {}, {}, 0, 1
  while at < #packed do
    local position, id, group, bytes
    position, id, group, bytes, at = struct.unpack('>I2I2c0I2c0I2c0', packed, at)
    if is_wanted(position) then
      count = count + 1
      ids[count], groups[count], data[count] = id, group, bytes
    end
  end
  if count > 0 then enter(ids, groups, data) end
end
