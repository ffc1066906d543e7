-- The topic's limits, and gates.
--
-- A gate holds back a group or the whole topic. It has `permits`, a `concurrency` (math.huge for none), perhaps a `rate`,
-- and the times until which it is `booked` (microseconds) and `throttled` (milliseconds). The documentation of
-- dq_core::store::Limits has the rules.

local limits = {}
do
  local stored = call('HGETALL', LIMITS)
  for at = 1, #stored, 2 do limits[stored[at]] = stored[at + 1] end
end

-- Writes a field of `limits`, or deletes it for ''. Tells whether that changed it.
local function set_limit(field, value)
  if value == (limits[field] or '') then return false end
  if value == '' then call('HDEL', LIMITS, field) else call('HSET', LIMITS, field, value) end
  limits[field] = value ~= '' and value or nil
  return true
end

local function number_in(field)
  return tonumber(limits[field] or '')
end

local function has_declared_limits()
  return limits.ordered or limits['group-concurrency'] or limits['group-rate']
    or limits['total-concurrency'] or limits['total-rate']
end

-- Reads a rate as layout/limits.rs writes it.
local function rate_of(text)
  local interval, tolerance = string.match(text or '', '^(%d+) (%d+) ')
  return interval and { interval = max(tonumber(interval), 1), tolerance = tonumber(tolerance) }
end

local function count_permits()
  return call('ZCARD', PERMITS) + call('ZCARD', ORPHANS)
end

local function topic_gate()
  local concurrency = number_in('override-concurrency') or number_in('total-concurrency')
  return {
    permits = concurrency and count_permits() or 0,
    concurrency = concurrency or huge,
    rate = rate_of(limits['override-rate'] or limits['total-rate']),
    booked = number_in('booked') or 0,
    throttled = number_in('throttled') or 0,
  }
end

local totals = topic_gate()

local function save_totals()
  set_limit('booked', totals.booked > now_us and format('%d', totals.booked) or '')
  set_limit('throttled', totals.throttled > now and format('%d', totals.throttled) or '')
end

local function opens_at(gate)
  local rate, throttled = gate.rate, gate.throttled * 1000
  return rate and max(gate.booked - rate.tolerance, throttled) or throttled
end

-- How many records a gate lets through now.
local function room_of(gate)
  local room, rate = gate.concurrency - gate.permits, gate.rate
  if room <= 0 or gate.paused or opens_at(gate) > now_us then return 0 end
  if not rate then return room end
  return min(room, math.floor((now_us + rate.tolerance - max(gate.booked, now_us)) / rate.interval) + 1)
end

-- Counts records against a gate. A negative count undoes that.
local function admit(gate, count)
  gate.permits = gate.permits + count
  if gate.rate then gate.booked = max(gate.booked, now_us) + count * gate.rate.interval end
end

local function change_rate(gate)
  gate.booked = gate.rate and min(gate.booked, now_us + gate.rate.interval + gate.rate.tolerance) or 0
end

-- The millisecond at which to claim for a time in microseconds.
local function claim_time(time)
  return time > now_us and min(math.ceil(time / 1000), LAST_TIME) or math.floor(time / 1000)
end
