-- The reads. ARGV has the operation's name and then its arguments. `script.rs` describes the keys.
local rows, labels, used, due, counts = unpack(KEYS, 1, 5)
local call = redis.call
local NO_PARENT = string.rep('\0', 21)

local operations = {}

-- ARGV has the rows' keys, and KEYS their values' names. Gives false, or the value, history and parent.
function operations.rows()
  local found = {}
  for nth = 1, #ARGV - 1 do
    local row = call('HGET', rows, ARGV[nth + 1])
    local value = row and call('GET', KEYS[nth + 5])
    found[nth] = value and { value, row:sub(1, 16), row:sub(17, 37) }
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

local function count(field)
  return tonumber(call('HGET', counts, field) or 0)
end

-- Calls `read` with each of the ids that are joined in a text, and with its number.
local function for_each(text, width, read)
  local found = {}
  for nth = 1, #text / width do found[nth] = read(text:sub((nth - 1) * width + 1, nth * width), nth) end
  return found
end

-- ARGV has the joined keys, histories and digests, and KEYS the blobs' names. `state.rs` reads the reply.
function operations.state()
  local headers = for_each(ARGV[2], 21, function(key) return call('HGET', rows, key) end)
  local histories = for_each(ARGV[3], 16, function(id) return { count('w' .. id), call('ZSCORE', used, id) } end)
  local blobs = for_each(ARGV[4], 32, function(digest, nth)
    return { count('u' .. digest), call('EXISTS', KEYS[nth + 5]) == 1 and call('STRLEN', KEYS[nth + 5]) }
  end)
  return { count('size'), headers, histories, blobs }
end

-- ARGV has two bounds, a limit, and maybe REV. Gives each history with its position and its weight.
function operations.histories()
  local found = {}
  local scored = call('ZRANGE', used, ARGV[2], ARGV[3], 'BYSCORE', 'LIMIT', 0, ARGV[4], 'WITHSCORES', unpack(ARGV, 5))
  for at = 1, #scored, 2 do
    found[#found + 1] = { scored[at], scored[at + 1], count('w' .. scored[at]) }
  end
  return found
end

function operations.due()
  return call('ZRANGEBYSCORE', due, '-inf', ARGV[2], 'LIMIT', 0, ARGV[3])
end

function operations.time()
  return call('TIME')
end

return operations[ARGV[1]]()
