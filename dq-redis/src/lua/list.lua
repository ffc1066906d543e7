-- Lists records without a lease by due time, then those with one by its end.
-- Arguments: shelf, limit, byte limit; then, after the first page, the last row's index, score and id.
-- Reply: the time; rows of id, record, index (0: due, 1: ends), score and lease; and whether more follow.

local shelf, limit, max_bytes, last_index, last_score, last_id = unpack(ARGV, OWN)
local live = shelf == 'live'
local indexes = live and { [0] = DUE, ENDS } or { [0] = PARKED_AT }
limit, last_index = tonumber(limit), tonumber(last_index or '')

-- Lua's own comparison follows the server's locale, and a sorted set's does not.
local function sorts_after(a, b)
  for i = 1, math.min(#a, #b) do
    if byte(a, i) ~= byte(b, i) then return byte(a, i) > byte(b, i) end
  end
  return #a > #b
end

-- The last row may be gone by now and a million others may share its score, so its place is found by bisection.
local function rank_after_last(index)
  local low, high = call('ZCOUNT', index, '-inf', '(' .. last_score), call('ZCOUNT', index, '-inf', last_score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if sorts_after(call('ZRANGE', index, middle, middle)[1], last_id) then high = middle else low = middle + 1 end
  end
  return low
end

-- One row beyond the limit shows whether more follow.
local ids, rows = {}, {}
for number = last_index or 0, #indexes do
  if #ids > limit then break end
  local rank = number == last_index and rank_after_last(indexes[number]) or 0
  local found = call('ZRANGE', indexes[number], rank, rank + limit - #ids, 'WITHSCORES')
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
