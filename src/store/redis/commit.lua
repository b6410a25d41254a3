-- One commit. `commit.rs` writes its arguments, and `script.rs` describes the keys.
-- The reply is a list of strings, of which the first is the status.
local rows, labels, used, due, counts, marker = unpack(KEYS, 1, 6)
local prefix = rows:sub(1, -#'rows' - 1)
local call = redis.call
local NO_HISTORY = string.rep('\0', 16)

local at = 0
local function argument()
  at = at + 1
  return ARGV[at]
end

-- Reads a count, and then that many groups with these fields.
local function list(...)
  local groups, fields = {}, { ... }
  for nth = 1, tonumber(argument()) do
    groups[nth] = {}
    for _, field in ipairs(fields) do groups[nth][field] = argument() end
  end
  return groups
end

local history, touch, room, blob_overhead, old_index = argument(), argument(), argument(), argument(), argument()
local expects = list('key', 'kind', 'value', 'count')
local removes = list('key')
local puts = list('key', 'row', 'due_in', 'value')
local blobs = list('digest', 'length', 'bytes')

local function split(text, width)
  local parts = {}
  for start = 1, #text, width do parts[#parts + 1] = text:sub(start, start + width - 1) end
  return parts
end

-- A row is its history (16 bytes), its parent (21, or zeros), and then three numbers of 12 digits: its weight, its
-- size, and the bytes of its labels. The labels follow, and then the digests of its blobs.
local function parse(row)
  local labels_end = 73 + row:sub(62, 73)
  return {
    history = row:sub(1, 16),
    weight = tonumber(row:sub(38, 49)),
    size = tonumber(row:sub(50, 61)),
    labels = split(row:sub(74, labels_end), 16),
    blobs = split(row:sub(labels_end + 1), 32),
  }
end

local function is_met(expect)
  if expect.kind == 'children' then
    local label = expect.value
    return call('ZLEXCOUNT', labels, '[' .. label, '[' .. label .. string.rep('\255', 21)) == tonumber(expect.count)
  elseif expect.kind == 'equal' then
    return call('GET', prefix .. 'v:' .. expect.key) == expect.value
  end
  return (call('HEXISTS', rows, expect.key) == 1) == (expect.kind == 'present')
end

-- What the commit adds to the tenant's size, to each history's weight, and to each blob's uses.
local growth, weights, blob_uses = 0, { [history] = 0 }, {}
local function count(row, sign)
  growth = growth + sign * row.size
  weights[row.history] = (weights[row.history] or 0) + sign * row.weight
  for _, digest in ipairs(row.blobs) do blob_uses[digest] = (blob_uses[digest] or 0) + sign end
end

local removed = {}
local function plan()
  for _, changes in ipairs({ removes, puts }) do
    for _, change in ipairs(changes) do
      local row = not removed[change.key] and call('HGET', rows, change.key)
      if row then
        removed[change.key] = parse(row)
        count(removed[change.key], -1)
      end
    end
  end
  for _, put in ipairs(puts) do
    put.parsed = parse(put.row)
    count(put.parsed, 1)
  end
end

-- The caller cannot know which blobs the commit frees, so it is told which keys it has yet to declare.
local function undeclared_keys()
  local declared, undeclared = {}, {}
  for _, name in ipairs(KEYS) do declared[name] = true end
  for digest, added in pairs(blob_uses) do
    local name = prefix .. 'b:' .. digest
    if added < 0 and not declared[name] and added + (call('HGET', counts, 'u' .. digest) or 0) <= 0 then
      undeclared[#undeclared + 1] = name
    end
  end
  return undeclared
end

-- Redis cannot roll back, so everything is checked before the first write.
local function refusal()
  for nth, expect in ipairs(expects) do
    if not is_met(expect) then return { 'conflict', tostring(nth - 1) } end
  end
  if room ~= '' and tonumber(call('HGET', counts, 'w' .. history) or 0) > tonumber(room) then return { 'too large' } end
  for _, blob in ipairs(blobs) do
    blob.is_new = call('EXISTS', prefix .. 'b:' .. blob.digest) == 0
    if blob.is_new and #blob.bytes < tonumber(blob.length) then return { 'send blobs' } end
  end
  plan()
  local undeclared = undeclared_keys()
  if #undeclared > 0 then
    table.insert(undeclared, 1, 'declare')
    return undeclared
  end
end

local function write_rows(now)
  for key, row in pairs(removed) do
    call('HDEL', rows, key)
    call('UNLINK', prefix .. 'v:' .. key)
    if row.history == NO_HISTORY then call('ZREM', due, key) end
    for _, label in ipairs(row.labels) do call('ZREM', labels, label .. key) end
  end
  for _, put in ipairs(puts) do
    call('HSET', rows, put.key, put.row)
    call('SET', prefix .. 'v:' .. put.key, put.value)
    if put.due_in ~= '' then call('ZADD', due, now + put.due_in, put.key) end
    for _, label in ipairs(put.parsed.labels) do call('ZADD', labels, 0, label .. put.key) end
  end
end

-- Adds to a count, and removes it at zero. Gives whether it is still there.
local function add(field, amount)
  local remains = call('HINCRBY', counts, field, string.format('%d', amount)) > 0
  if not remains then call('HDEL', counts, field) end
  return remains
end

local function write_blobs()
  for _, blob in ipairs(blobs) do
    if blob.is_new then
      call('SET', prefix .. 'b:' .. blob.digest, blob.bytes)
      growth = growth + #blob.bytes + blob_overhead
    end
  end
  for digest, added in pairs(blob_uses) do
    if added ~= 0 and not add('u' .. digest, added) then
      local name = prefix .. 'b:' .. digest
      local length = call('STRLEN', name)
      if call('UNLINK', name) == 1 then growth = growth - length - blob_overhead end
    end
  end
end

local function write_histories(now)
  for id, added in pairs(weights) do
    if not add('w' .. id, added) then
      call('ZREM', used, id)
    elseif id == history and id ~= NO_HISTORY then
      if touch == 'never' then call('ZADD', used, 'NX', now, id) else call('ZADD', used, tonumber(touch) or now, id) end
    end
  end
end

local function done()
  return { 'ok', call('HGET', counts, 'size') or '0' }
end

-- The bridge sends a commit again if it got no answer, and two replicas may upgrade the same history of format 1.
-- The repeat writes too, so that waiting for this connection's writes covers the first try.
if call('EXISTS', marker) == 1 then
  call('SET', marker, '', 'EX', 60)
  return done()
end
if old_index ~= '' and not call('ZSCORE', old_index, history) then return done() end
local refused = refusal()
if refused then return refused end

-- A full server lets a script go on once it has written, so a clean-up starts with a command that it still takes.
if touch == 'never' then call('DEL', marker) end
call('SET', marker, '', 'EX', 60)
local clock = call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
write_rows(now)
write_blobs()
write_histories(now)
add('size', growth)
if old_index ~= '' then call('ZREM', old_index, history) end
return done()
