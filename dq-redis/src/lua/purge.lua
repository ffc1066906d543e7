-- Deletes a topic's keys, all but its nodes. The server frees large ones in the background.
-- Reply: the time, and how many records there were.

local records = call('HLEN', RECORDS) + call('HLEN', PARKED)
call('UNLINK', PAUSED, RECORDS, DUE, LEASES, ENDS, ASSIGNED, PARKED, PARKED_AT, unpack(KEYS, 12))
if not clustered then call('ZREM', TOPICS, topic) end
return { now_us, records }
