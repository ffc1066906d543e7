-- Lists groups by name: those that have a line, and those that have a state.
-- Arguments: the last name of the page before ('' for none), and a limit; or a name, 1 and 'only'.
-- Reply: the time; rows; and the last name that was looked at, if more follow. A row is a name; its counts of waiting and due
-- records, and whether those are cut short; its permits; whether it is paused; the earliest due time of a head; the times
-- until which its throttle and its rate hold it; and its override.

local MOST_COUNTED, MOST_READ = 1000, 10000

local last, limit = ARGV[OWN], tonumber(ARGV[OWN + 1])

local function name_after(name)
  local entry = call('ZRANGEBYLEX', LINES, '[' .. name .. '\1', '+', 'LIMIT', '0', '1')[1]
  local with_line = entry and string.match(entry, '^%Z*')
  local with_state = call('ZRANGEBYLEX', NAMES, '(' .. name, '+', 'LIMIT', '0', '1')[1]
  if with_line and with_state then return sorts_after(with_line, with_state) and with_state or with_line end
  return with_line or with_state
end

local function if_later(time)
  return time > now_us and claim_time(time)
end

local rows, read_count, name = {}, 0, ARGV[OWN + 2] == 'only' and last or name_after(last)
while name and limit > 0 and read_count < MOST_READ do
  local group = decode_group(name, call('HGET', GROUPS, name))
  local entries = call('ZRANGEBYLEX', LINES, '[' .. name .. '\0', '(' .. name .. '\1', 'LIMIT', '0', MOST_COUNTED + 1)
  if entries[1] or not is_idle(group) or group.throttled > now then
    local counted, due, head = min(#entries, MOST_COUNTED), 0, huge
    for i = 1, counted do
      if due_in(entries[i], name) <= now then due = due + 1 end
    end
    for priority = 1, entries[1] and 3 or 0 do head = min(head, head_due(name, priority) or huge) end
    rows[#rows + 1] = {
      name, counted - due, due, #entries > counted and 1 or 0, group.permits, group.paused and 1 or 0, head < huge and head,
      group.throttled > now and group.throttled, group.rate and if_later(group.booked - group.rate.tolerance),
      override_of(group),
    }
  end
  last, limit, read_count = name, limit - 1, read_count + #entries + 10
  name = name_after(name)
end
return { now_us, rows, name and last or false }
