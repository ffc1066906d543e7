-- Arguments: an action and a group ('' for none); then for 'declare' the five limits, and for 'override' a concurrency and a
-- rate. The other actions are 'read', 'clear', 'pause' and 'resume'. Values are as in layout/limits.rs.
-- Reply: the time; the five limits; and the concurrency and rate of the totals' override, then of the group's.

local DECLARED = { 'ordered', 'group-concurrency', 'group-rate', 'total-concurrency', 'total-rate' }

local action, name = ARGV[OWN], ARGV[OWN + 1]
local values = { unpack(ARGV, OWN + 2) }
local group = name ~= '' and group_of(name)

local function declare()
  for i, field in ipairs(DECLARED) do
    if set_limit(field, values[i]) and i <= 3 then set_limit('revisit', '-') end
  end
  read_group_limits()
end

local function update_totals()
  for i, field in ipairs({ 'override-concurrency', 'override-rate' }) do
    if action == 'clear' or values[i] ~= '' then set_limit(field, values[i] or '') end
  end
end

local function update_group()
  if action == 'override' then
    group.own_concurrency = tonumber(values[1]) or group.own_concurrency
    group.own_rate = values[2] ~= '' and values[2] or group.own_rate
  elseif action == 'clear' then
    group.own_concurrency, group.own_rate = nil, nil
  elseif action == 'pause' then
    group.paused = true
  else
    group.paused, group.throttled = nil, 0
  end
  apply_override(group)
  change_rate(group)
  recheck_group(name)
end

-- An update that only takes limits away has nothing to do on a topic that never had any.
local adds = action == 'pause' or table.concat(values) ~= ''
if adds or (action ~= 'read' and own_layout == GROUPS_LAYOUT) then
  if adds and not is_listed() then return redis.error_reply('DQUNLISTED topic') end
  proceed_when_full()
  mark_topic()
  if group then
    update_group()
  else
    if action == 'declare' then declare() else update_totals() end
    totals = topic_gate()
    change_rate(totals)
    save_totals()
    if limits.revisit then revisit(500) end
  end
  save(action ~= 'pause' and now_us)
end

local declared = {}
for i, field in ipairs(DECLARED) do declared[i] = limits[field] or '' end
return { now_us, declared, { limits['override-concurrency'] or '', limits['override-rate'] or '' }, override_of(group or {}) }
