-- The reads. ARGV has the operation's name and then its arguments. `script.rs` describes the keys.
local rows, labels, used, due, counts = unpack(KEYS, 1, 5)
local call = redis.call
local NO_PARENT = string.rep('\0', 21)

-- The server's clock, since those of the replicas may disagree.
local function now()
  local clock = call('TIME')
  return clock[1] * 1000 + clock[2] / 1000
end

local operations = {}

-- ARGV has the rows' keys, and KEYS their values' names. Gives false, or the value, history, parent and idle time.
function operations.rows()
  local found, time = {}, now()
  for nth = 1, #ARGV - 1 do
    local row = call('HGET', rows, ARGV[nth + 1])
    local value = row and call('GET', KEYS[nth + 5])
    local used_at = value and call('ZSCORE', used, row:sub(1, 16)) or time
    found[nth] = value and { value, row:sub(1, 16), row:sub(17, 37), math.max(time - used_at, 0) }
  end
  return found
end

function operations.ancestry()
  local keys, limit = { ARGV[2] }, tonumber(ARGV[3])
  while #keys < limit do
    local row = call('HGET', rows, keys[#keys])
    if not row or row:sub(17, 37) == NO_PARENT then break end
    keys[#keys + 1] = row:sub(17, 37)
  end
  return keys
end

-- Each scan is a command, its two bounds, and a limit. Gives each label joined with a key.
function operations.keys()
  local found = {}
  for at = 2, #ARGV, 4 do
    found[#found + 1] = call(ARGV[at], labels, ARGV[at + 1], ARGV[at + 2], 'LIMIT', 0, ARGV[at + 3])
  end
  return found
end

-- Gives each history with its idle time and its weight.
function operations.least_used()
  local found, time = {}, now()
  local oldest = call('ZRANGE', used, 0, ARGV[2] - 1, 'WITHSCORES')
  for at = 1, #oldest, 2 do
    local weight = tonumber(call('HGET', counts, 'w' .. oldest[at])) or 0
    found[#found + 1] = { oldest[at], math.max(time - oldest[at + 1], 0), weight }
  end
  return found
end

function operations.due()
  return call('ZRANGEBYSCORE', due, '-inf', now(), 'LIMIT', 0, ARGV[2])
end

return operations[ARGV[1]]()
