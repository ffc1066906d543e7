-- Arguments: 'read'; or 'leave' and a node; or 'announce', a node, its lifetime and its data.
-- Reply: the time, and pairs of a live node and its data.

local action, node, lifetime, data = unpack(ARGV, OWN)
local writing = action ~= 'read'

if action == 'announce' then
  proceed_when_full()
  call('HSET', NODES, node, format('%015d', after(lifetime)) .. data)
elseif action == 'leave' then
  call('HDEL', NODES, node)
end

-- Every write deletes expired nodes, so the hash is never much larger than the set of workers.
local entries, live, last_end = call('HGETALL', NODES), {}, 0
for at = 1, #entries, 2 do
  local ends = tonumber(sub(entries[at + 1], 1, 15)) or 0
  if ends > now then
    live[#live + 1], last_end = { entries[at], sub(entries[at + 1], 16) }, math.max(last_end, ends)
  elseif writing then
    call('HDEL', NODES, entries[at])
  end
end
if writing and live[1] then call('PEXPIREAT', NODES, format('%d', last_end)) end
return { now_us, live }
