-- KEYS has the store's secret, and ARGV the value for it if it is missing. Gives `ok` and the secret.
-- It writes an existing secret too, so that waiting for this write covers whoever created it.
local secret = redis.call('GET', KEYS[1]) or ARGV[1]
redis.call('SET', KEYS[1], secret)
return { 'ok', secret }
