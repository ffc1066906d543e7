-- Arguments: shelf; a 'c' for each cancel and a '-' for each other removal, in one string; then pairs of an id and a version ('' for any).
-- Reply: the time, and for each id 0 (absent), 1 (deleted) or 2 (deleted while running).

local live = ARGV[OWN] == 'live'
local records, index = live and RECORDS or PARKED, live and DUE or PARKED_AT

local ids = {}
for at = OWN + 2, #ARGV, 2 do ids[#ids + 1] = ARGV[at] end
local scores = call_with('ZMSCORE', index, ids)
local ends = live and call_with('ZMSCORE', ENDS, ids) or {}
local leases = live and call_with('HMGET', LEASES, ids) or {}

local results, deleted, deleted_leases = {}, {}, {}
local cancelled, cancelled_groups = {}, {}
for i, id in ipairs(ids) do
  local version = ARGV[OWN + 1 + 2 * i]
  local may_be_grouped = with_groups and live and not (scores[i] or ends[i])
  if may_be_grouped then ends[i] = call('ZSCORE', PERMITS, id) end
  local exists = scores[i] or ends[i] or call('HEXISTS', records, id) == 1 or may_be_grouped and call('ZSCORE', LINED, id)
  if exists and (version == '' or version == version_of(call('HGET', records, id), token_of(leases[i]))) then
    results[i] = has_not_ended(ends[i]) and 2 or 1
    deleted[#deleted + 1], deleted_leases[#deleted + 1] = id, leases[i]
    local group = may_be_grouped and take_out(id, call('HGET', records, id), leases[i])
    if live and sub(ARGV[OWN + 1], i, i) == 'c' then
      cancelled[#cancelled + 1], cancelled_groups[#cancelled + 1] = id, group or ''
    end
  else
    results[i] = 0
  end
end

if cancelled[1] and retention() then
  local contents = {}
  for i, id in ipairs(cancelled) do
    local group = cancelled_groups[i]
    contents[i] = struct.pack('>I2I2c0I2c0', 4 + #id + #group, #id, id, #group, group)
  end
  enter(cancelled, contents)
end
-- A removal comes next, so that a full server takes the other writes too.
call_with('HDEL', records, deleted)
call_with('ZREM', index, deleted)
if live then release(deleted, deleted_leases) end
if with_groups then save() end
raise_fence()
return { now_us, results }
