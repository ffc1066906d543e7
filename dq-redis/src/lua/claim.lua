-- Arguments: node, token, limit (above zero), byte limit, lease length, scope.
-- Reply: the time; the next time; the leases' end; ids; their records; the claims of the first few, the others
-- having one; and how many leases had vanished.

local node, token, limit, max_bytes, length, scope = unpack(ARGV, OWN)
limit = tonumber(limit)
if paused then return { now_us, false, 0, {}, {}, {}, 0 } end

-- Candidates: this node's assignments, then ended leases, then whatever is due.
local ids, leases, leftovers = {}, {}, {}

local mine = call('ZRANGEBYLEX', ASSIGNED, '[' .. assignment(node, now + 1), '(@' .. node .. '\n', 'LIMIT', '0', limit)
if mine[1] then
  local split, assigned = #assignment(node, 0), {}
  for i, member in ipairs(mine) do assigned[i] = sub(member, split + 1) end
  for i, lease in ipairs(call_with('HMGET', LEASES, assigned)) do
    if lease == sub(mine[i], 1, split) then
      ids[#ids + 1], leases[#ids + 1] = assigned[i], lease
    else
      leftovers[#leftovers + 1] = mine[i]
    end
  end
end

local function overdue(index)
  if scope ~= 'all' or #ids == limit then return {} end
  return call('ZRANGEBYSCORE', index, '-inf', now_score, 'LIMIT', '0', limit - #ids)
end

local ended = overdue(ENDS)
for i, lease in ipairs(call_with('HMGET', LEASES, ended)) do ids[#ids + 1], leases[#ids + 1] = ended[i], lease end

local held, due = #ids, overdue(DUE)
if held == 0 then
  ids = due
else
  for i = 1, #due do ids[held + i] = due[i] end
end

local records, full = read(RECORDS, ids, #ids, tonumber(max_bytes))
local taken = #records
for i = #ids, taken + 1, -1 do ids[i] = nil end
held = math.min(held, taken)

local ends, claims, vanished = after(length), {}, 0
if taken > 0 then
  local score, fields, members = format('%d', ends), {}, {}
  for i = 1, taken do
    local id = ids[i]
    fields[2 * i - 1], fields[2 * i] = id, token
    members[2 * i - 1], members[2 * i] = score, id
  end
  for i = 1, held do
    local lease = leases[i]
    if lease and is_assignment(lease) then
      claims[i], leftovers[#leftovers + 1] = 1, lease .. ids[i]
    else
      if not lease then vanished = vanished + 1 end
      claims[i] = math.min((lease and tonumber(string.match(lease, ' (%d+)$') or '') or 1) + 1, 4294967295)
      fields[2 * i] = token .. ' ' .. format('%d', claims[i])
    end
  end
  -- The due records taken are the first of their index. Removing them first also lets a full server drain.
  if taken > held then call('ZREMRANGEBYRANK', DUE, '0', taken - held - 1) else proceed_when_full() end
  call('ZADD', ENDS, unpack(members))
  call('HSET', LEASES, unpack(fields))
end
call_with('ZREM', ASSIGNED, leftovers)

local next_time = now
if not full and taken < limit then
  next_time = tonumber(call('ZRANGE', DUE, '0', '0', 'WITHSCORES')[2] or '') or false
end
return { now_us, next_time, ends, ids, records, claims, vanished }
