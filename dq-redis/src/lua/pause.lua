-- Arguments: 'pause' or 'resume'.
-- Reply: the time.

if ARGV[OWN] == 'pause' then
  if not is_listed() then return redis.error_reply('DQUNLISTED topic') end
  proceed_when_full()
  call('SET', PAUSED, '1')
else
  call('DEL', PAUSED)
  if with_groups then set_limit('throttled', '') end
  hint('look')
end
return now_us
