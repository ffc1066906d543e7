-- Lists records without a lease by due time, then those with one by its end.
-- Arguments: shelf, limit, byte limit; then, after the first page, the last row's index, score and id.
-- Reply: the time; rows of id, record, index (0: due, 1: ends), score and lease; and whether more follow.

local shelf, limit, max_bytes, last_index, last_score, last_id = unpack(ARGV, OWN)
local live = shelf == 'live'
local indexes = live and { [0] = DUE, ENDS } or { [0] = PARKED_AT }
limit, last_index = tonumber(limit), tonumber(last_index or '')

-- Pairs of an id and its score.
local function read_index(index, is_resumed, count)
  local rank = is_resumed and rank_after(index, last_score, last_id) or 0
  return call('ZRANGE', index, rank, rank + count - 1, 'WITHSCORES')
end

local function merge(a, b)
  local merged, i, j = {}, 1, 1
  while a[i] or b[j] do
    local is_b_first = not a[i]
      or b[j] and (tonumber(b[j + 1]) < tonumber(a[i + 1]) or b[j + 1] == a[i + 1] and sorts_after(a[i], b[j]))
    if is_b_first then
      append(merged, b[j], b[j + 1])
      j = j + 2
    else
      append(merged, a[i], a[i + 1])
      i = i + 2
    end
  end
  return merged
end

-- One row beyond the limit shows whether more follow.
local ids, rows = {}, {}
for number = last_index or 0, #indexes do
  if #ids > limit then break end
  local is_resumed, count = number == last_index, limit + 1 - #ids
  local found = read_index(indexes[number], is_resumed, count)
  if with_groups and live then found = merge(found, read_index(number == 0 and LINED or PERMITS, is_resumed, count)) end
  for at = 1, #found, 2 do
    ids[#ids + 1], rows[#ids + 1] = found[at], { found[at], false, number, found[at + 1], false }
  end
end

local records = read(live and RECORDS or PARKED, ids, math.min(#ids, limit), tonumber(max_bytes))
local page = {}
for i = 1, #records do
  local row = rows[i]
  row[2], row[5] = records[i], row[3] == 1 and call('HGET', LEASES, row[1])
  page[i] = row
end
return { now_us, page, #ids > #page and 1 or 0 }
