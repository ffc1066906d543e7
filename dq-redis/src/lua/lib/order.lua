-- The order of a sorted set's members. Lua's own comparison follows the server's locale.

local function sorts_after(a, b)
  for i = 1, math.min(#a, #b) do
    if byte(a, i) ~= byte(b, i) then return byte(a, i) > byte(b, i) end
  end
  return #a > #b
end
