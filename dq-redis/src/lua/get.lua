-- Arguments: shelf, id.
-- Reply: the time, and a row like those of list.lua if anything is left of the record.

local live, id = ARGV[OWN] == 'live', ARGV[OWN + 1]
local record = call('HGET', live and RECORDS or PARKED, id)
local ends = live and lease_end(id)
local score = ends or call('ZSCORE', live and DUE or PARKED_AT, id) or with_groups and live and call('ZSCORE', LINED, id)
if not (record or score) then return { now_us, false } end
return { now_us, { id, record, ends and 1 or 0, score or '0', live and call('HGET', LEASES, id) } }
