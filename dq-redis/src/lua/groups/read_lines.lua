-- Lists the records of one group, or all that are not plain: first those with a permit, by its end, and then the lines.
-- Arguments: a group ('' for all), a limit and a byte limit; then, after the first page, where the last one stopped.
-- Reply: the time; rows like those of ../list.lua; and where this page stopped, if more may follow. That is 1, a permit's end
-- and its id; or 0, '0' and an entry of the lines, which is '' before the first.

local name, limit, max_bytes, last_index, last_score, last = unpack(ARGV, OWN)
limit, max_bytes = tonumber(limit), tonumber(max_bytes)
local rows, ids = {}, {}

-- Permits are not indexed by group, so this reads the running records of other groups too.
if last_index ~= '0' and (name == '' or group_of(name).permits > 0) then
  local rank = last_index and rank_after(PERMITS, last_score, last) or 0
  local found = call('ZRANGE', PERMITS, rank, rank + limit - 1, 'WITHSCORES')
  for at = 1, #found, 2 do ids[#ids + 1] = found[at] end
  local records, is_full = read(RECORDS, ids, #ids, max_bytes)
  for i = 1, #records do
    local _, _, _, _, _, grouping = parse(records[i])
    if is_in_line(grouping) and (name == '' or group_in(grouping) == name) then
      rows[#rows + 1] = { ids[i], records[i], 1, found[2 * i], call('HGET', LEASES, ids[i]) }
    end
  end
  if is_full or #ids == limit then return { now_us, rows, { 1, found[2 * #records], ids[#records] } } end
  if rows[1] then return { now_us, rows, { 0, '0', '' } } end
  ids = {}
end

local start = name == '' and '-' or '[' .. name .. '\0'
if last_index == '0' and last ~= '' then start = '(' .. last end
local entries = call('ZRANGEBYLEX', LINES, start, name == '' and '+' or '(' .. name .. '\1', 'LIMIT', '0', limit + 1)
for i = 1, min(#entries, limit) do
  local due, id_start = due_in(entries[i], string.match(entries[i], '^%Z*'))
  ids[i] = sub(entries[i], id_start)
  rows[i] = { ids[i], false, 0, format('%d', due), false }
end
local records = read(RECORDS, ids, #ids, max_bytes)
for i = 1, #ids do
  if i <= #records then rows[i][2] = records[i] else rows[i] = nil end
end
return { now_us, rows, #entries > #rows and { 0, '0', entries[#rows] } }
