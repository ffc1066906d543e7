-- Arguments: 'read'; 'trim'; 'declare' and a retention ('' for off); or 'add' and entries. Both are as in layout/history.rs.
-- Reply: the time, the retention, and after a trim when the next is due.

local action, argument = ARGV[OWN], ARGV[OWN + 1]
local next_trim = false

if action == 'declare' and argument ~= '' then
  if not is_listed() then return redis.error_reply('DQUNLISTED topic') end
  proceed_when_full()
  call('SET', HISTORY, argument)
elseif action == 'add' then
  enter_packed(argument, function() return true end)
elseif action == 'declare' or action == 'trim' and not retention() then
  call('UNLINK', HISTORY, ENTRIES, LATEST_ENTRIES)
elseif action == 'trim' then
  local age, limit = retention()
  local first, last = entry_range()
  first = trim(age, limit, MAX_ENTRIES, first, last)
  if first <= last then
    local name, base = chunk_of(first)
    local time = read_chunk(name)[first - base]
    next_trim = (last - first >= limit or not time) and now or time + age
  end
end
return { now_us, call('GET', HISTORY), next_trim }
