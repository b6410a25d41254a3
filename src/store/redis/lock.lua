-- KEYS has a lock, and ARGV a token and a lifetime. Gives 1 unless another token has the lock.
-- The same call takes a lock, renews it, and takes it again after a restart. A lifetime of 0 releases it.
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
if ARGV[2] == '0' then
  redis.call('DEL', KEYS[1])
else
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
return 1
