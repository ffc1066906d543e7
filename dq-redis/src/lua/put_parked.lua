-- Arguments: for each copy its key, its time, and its record, which lacks its first six bytes if the time is a delay.
-- Reply: the time.

if not ARGV[OWN] then return now_us end
if not is_listed() then return redis.error_reply('DQUNLISTED topic') end

local fields, members, has_grouping = {}, {}, false
for at = OWN, #ARGV, 3 do
  local key, time, record = unpack(ARGV, at, at + 2)
  if is_delay(time) then
    time = format('%d', after(time))
    record = struct.pack('>I6', time) .. record
  end
  if with_groups and byte(record, 7) == GROUPED then record, has_grouping = with_place(record, tonumber(time)), true end
  append(fields, key, record)
  append(members, time, key)
end

call('HSET', PARKED, unpack(fields))
call('ZADD', PARKED_AT, unpack(members))
if has_grouping then
  mark_topic()
  save()
end
return now_us
