-- The keys of a topic's history, as layout/history.rs describes them.

local HISTORY, ENTRIES, LATEST_ENTRIES = unpack(KEYS, with_groups and 24 or 13)

-- The age and the limit, or nothing if the history is off.
local function retention()
  local age, limit = string.match(call('GET', HISTORY) or '', '^([1-9]%d*) ([1-9]%d*)$')
  if age then return tonumber(age), tonumber(limit) end
end
