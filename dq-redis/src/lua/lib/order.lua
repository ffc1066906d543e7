-- The order of a sorted set's members. Lua's own comparison follows the server's locale.

local function sorts_after(a, b)
  for i = 1, math.min(#a, #b) do
    if byte(a, i) ~= byte(b, i) then return byte(a, i) > byte(b, i) end
  end
  return #a > #b
end

-- The last row may be gone by now and a million others may share its score, so its place is found by bisection.
local function rank_after(index, last_score, last_id)
  local low, high = call('ZCOUNT', index, '-inf', '(' .. last_score), call('ZCOUNT', index, '-inf', last_score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if sorts_after(call('ZRANGE', index, middle, middle)[1], last_id) then high = middle else low = middle + 1 end
  end
  return low
end
