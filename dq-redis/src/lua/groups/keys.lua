-- The further keys of a script's variant for groups, as layout/groups.rs describes them.

local LINES, LINED, PERMITS, ORPHANS, GROUPS, NAMES, IDLE, LIMITS = unpack(KEYS, 13)
local TURNS = { unpack(KEYS, 21, 23) }
local NORMAL = 2 -- priorities are 1 to 3, from high to low

local min, max, huge = math.min, math.max, math.huge

-- Keeps clients that know nothing of groups off the topic.
local function mark_topic()
  if own_layout ~= GROUPS_LAYOUT then call('SET', OWN_LAYOUT, GROUPS_LAYOUT) end
  own_layout = GROUPS_LAYOUT
end
