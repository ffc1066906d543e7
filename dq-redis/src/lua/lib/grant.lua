-- What both variants of a claim do with leases.

-- A node's live assignments: their ids, their leases, and the entries of `assigned` that are left over from others.
local function assignments_of(node, limit)
  local ids, leases, leftovers = {}, {}, {}
  local mine = call('ZRANGEBYLEX', ASSIGNED, '[' .. assignment(node, now + 1), '(@' .. node .. '\n', 'LIMIT', '0', limit)
  if not mine[1] then return ids, leases, leftovers end
  local split, assigned = #assignment(node, 0), {}
  for i, member in ipairs(mine) do assigned[i] = sub(member, split + 1) end
  for i, lease in ipairs(call_with('HMGET', LEASES, assigned)) do
    if lease == sub(mine[i], 1, split) then
      ids[#ids + 1], leases[#ids + 1] = assigned[i], lease
    else
      leftovers[#leftovers + 1] = mine[i]
    end
  end
  return ids, leases, leftovers
end

-- A lease that has vanished counts as one claim.
local function claims_of(lease)
  if lease and is_assignment(lease) then return 0 end
  return lease and tonumber(string.match(lease, ' (%d+)$') or '') or 1
end

local function add_ends(index, ids, ends)
  local score, members = format('%d', ends), {}
  for i = 1, #ids do members[2 * i - 1], members[2 * i] = score, ids[i] end
  call_with('ZADD', index, members)
end

-- Writes the leases of `ids`. Up to the position `held`, `leases` has their old ones: false for one that has vanished, and nil
-- for none. Gives the claims up to there, and how many had vanished.
local function grant(ids, leases, held, leftovers, token)
  local fields, claims, vanished = {}, {}, 0
  for i = 1, #ids do fields[2 * i - 1], fields[2 * i] = ids[i], token end
  for i = 1, held do
    local lease = leases[i]
    claims[i] = lease == nil and 1 or math.min(claims_of(lease) + 1, 4294967295)
    if claims[i] > 1 then fields[2 * i] = token .. ' ' .. format('%d', claims[i]) end
    if lease == false then vanished = vanished + 1 end
    if lease and is_assignment(lease) then leftovers[#leftovers + 1] = lease .. ids[i] end
  end
  call_with('HSET', LEASES, fields)
  call_with('ZREM', ASSIGNED, leftovers)
  return claims, vanished
end
