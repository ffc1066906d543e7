-- Stored records, as layout/record.rs describes them.

local GROUPED, SHORT, LONG = 0xF5, 0xF8, 0xFC
local NO_STAMP = '\0\0\0\0\0\0\0\0'

-- Gives a record's due time, outcome, stamp, revision, the position of its body, and its grouping if it has one. Gives
-- nothing if it is damaged.
local function parse(record)
  if not record or #record < 15 then return end
  local due, kind, stamp = struct.unpack('>I6Bc8', record)
  if kind < SHORT then
    if not with_groups or kind < GROUPED or #record < 43 then return end
    local revision, state_length, priority = struct.unpack('>I4I4B', record, 16)
    local state = 44 + byte(record, 43)
    if priority < 1 or priority > 3 or #record < state - 1 + state_length then return end
    return due, kind - GROUPED, stamp, revision, state + state_length, sub(record, 24, state - 1)
  end
  if kind % 4 == 3 then return end
  if kind < LONG then return due, kind % 4, stamp, 0, 16 end
  if #record < 23 then return end
  local revision, state_length = struct.unpack('>I4I4', record, 16)
  if #record >= 23 + state_length then return due, kind % 4, stamp, revision, 24 + state_length end
end

-- What a condition compares, from a record (which may be damaged or missing) and its lease's token.
local function version_of(record, token)
  local _, _, stamp, revision = parse(record)
  return (stamp or NO_STAMP) .. struct.pack('>I4', revision or 0) .. token
end

local function pack(due, outcome, stamp, revision, state, body, grouping)
  if grouping then
    return struct.pack('>I6Bc8I4I4', due, GROUPED + outcome, stamp, revision, #state) .. grouping .. state .. body
  end
  if revision == 0 and state == '' then return struct.pack('>I6B', due, SHORT + outcome) .. stamp .. body end
  return struct.pack('>I6Bc8I4I4', due, LONG + outcome, stamp, revision, #state) .. state .. body
end

local MAX_STEP = 64

-- Reads the first `count` of `ids` until their bodies and states add up to `max_bytes`, and tells whether they did.
-- The steps follow the sizes seen, so that little is read in vain when records are large.
local function read(key, ids, count, max_bytes)
  local records, taken, bytes, largest, step = {}, 0, 0, 1, 2
  while taken < count do
    local found = call('HMGET', key, unpack(ids, taken + 1, math.min(taken + step, count)))
    for i = 1, #found do
      local record = found[i]
      taken = taken + 1
      records[taken] = record
      if record and #record > 15 then
        local kind = byte(record, 7)
        local size = #record - (kind >= LONG and 23 or kind >= SHORT and 15 or 43 + (byte(record, 43) or 0))
        bytes = bytes + size
        if size > largest then largest = size end
      end
      if bytes >= max_bytes then return records, true end
    end
    step = math.min(math.ceil((max_bytes - bytes) / largest), MAX_STEP)
  end
  return records, false
end
