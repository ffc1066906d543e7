-- Stored leases, as layout/lease.rs describes them.

local function is_assignment(lease)
  return byte(lease) == 64
end

local function assignment(node, ends)
  return '@' .. node .. '\t' .. format('%015d', ends)
end

-- The token that can settle a record, or ''.
local function token_of(lease)
  return lease and not is_assignment(lease) and sub(lease, 1, 16) or ''
end

local function lease_end(id)
  return call('ZSCORE', ENDS, id) or with_groups and call('ZSCORE', PERMITS, id)
end

local function has_not_ended(ends)
  return ends and tonumber(ends) > now
end

local function has_assignments(node)
  return call('ZLEXCOUNT', ASSIGNED, '[' .. assignment(node, now + 1), '(@' .. node .. '\n') > 0
end

-- Deletes the leases of `ids`. `leases` holds them by position, with false where there is none.
local function release(ids, leases)
  local assignments = {}
  for i, lease in ipairs(leases) do
    if lease and is_assignment(lease) then assignments[#assignments + 1] = lease .. ids[i] end
  end
  call_with('HDEL', LEASES, ids)
  call_with('ZREM', ENDS, ids)
  if with_groups then call_with('ZREM', PERMITS, ids) end
  call_with('ZREM', ASSIGNED, assignments)
end
