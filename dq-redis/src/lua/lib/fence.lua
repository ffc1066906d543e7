-- Refuses a call whose epoch is lower than one that its client has used since. The documentation of
-- dq_core::store::Fence has the invariant and an example. It takes the last key, and the script's first own argument.

local FENCE, epoch = KEYS[#KEYS], tonumber(ARGV[OWN])
OWN = OWN + 1

local fence = tonumber(call('GET', FENCE)) or 0
if epoch < fence then return redis.error_reply('DQFENCED call') end

local function raise_fence()
  if epoch == fence then return end
  proceed_when_full()
  call('SET', FENCE, format('%d', epoch), 'EX', '86400')
end
