-- Hints, as hints/mod.rs reads them.

local HINT_HORIZON = 10000

-- A user without the right to publish still gets its writes confirmed, and workers fall back on their polls.
local function hint(text)
  local sharded = clustered and redis.REDIS_VERSION_NUM -- defined since Redis 7, like SPUBLISH
  redis.pcall(sharded and 'SPUBLISH' or 'PUBLISH', channel, text)
end

-- Workers that wake for an earlier record learn of this one then.
local function hint_due(due)
  if due > now + HINT_HORIZON + 1 then return end
  local score = format('%d', due)
  if not call('ZRANGEBYSCORE', DUE, '-inf', '(' .. score, 'LIMIT', '0', '1')[1] then hint('due ' .. score) end
end
