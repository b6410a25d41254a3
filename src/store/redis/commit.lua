-- Applies a commit's changes, unless something is no longer as they assume. `commit.rs` writes the arguments, and
-- `script.rs` describes the keys. The reply is a list of strings, of which the first is the status.
local rows, labels, used, due, counts, marker = unpack(KEYS, 1, 6)
local prefix = rows:sub(1, -#'rows' - 1)
local call = redis.call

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

local history, is_use, old_index, growth = argument(), argument(), argument(), argument()
local expects = list('key', 'kind', 'value', 'count')
local old_rows = list('key', 'header', 'labels')
local new_rows = list('key', 'header', 'labels', 'due_at', 'value')
local blobs = list('digest', 'added', 'least', 'most', 'length', 'action', 'bytes')
local histories = list('id', 'added', 'least', 'most', 'first', 'last', 'action')

local function is_met(expect)
  if expect.kind == 'children' then
    local label = expect.value
    return call('ZLEXCOUNT', labels, '[' .. label, '[' .. label .. string.rep('\255', 21)) == tonumber(expect.count)
  elseif expect.kind == 'equal' then
    return call('GET', prefix .. 'v:' .. expect.key) == expect.value
  end
  return (call('HEXISTS', rows, expect.key) == 1) == (expect.kind == 'present')
end

local function is_within(number, least, most)
  return number >= tonumber(least) and number <= tonumber(most)
end

local function count_is_valid(field, change)
  return is_within(tonumber(call('HGET', counts, field) or 0), change.least, change.most)
end

-- Whether another commit has come between the bridge's reading and this script, in a way that matters.
local function is_stale()
  for _, row in ipairs(old_rows) do
    if (call('HGET', rows, row.key) or '') ~= row.header then return true end
  end
  for _, blob in ipairs(blobs) do
    local name = prefix .. 'b:' .. blob.digest
    local length = call('EXISTS', name) == 1 and call('STRLEN', name) or -1
    if length ~= tonumber(blob.length) or not count_is_valid('u' .. blob.digest, blob) then return true end
  end
  for _, change in ipairs(histories) do
    if not count_is_valid('w' .. change.id, change) then return true end
    local position = change.first ~= '' and math.floor(tonumber(call('ZSCORE', used, change.id) or -1))
    if position and not is_within(position, change.first, change.last) then return true end
  end
  return false
end

local function write_rows()
  for _, row in ipairs(old_rows) do
    if row.header ~= '' then
      call('HDEL', rows, row.key)
      call('UNLINK', prefix .. 'v:' .. row.key)
      call('ZREM', due, row.key)
      for start = 1, #row.labels, 16 do call('ZREM', labels, row.labels:sub(start, start + 15) .. row.key) end
    end
  end
  for _, row in ipairs(new_rows) do
    call('HSET', rows, row.key, row.header)
    call('SET', prefix .. 'v:' .. row.key, row.value)
    if row.due_at ~= '' then call('ZADD', due, row.due_at, row.key) end
    for start = 1, #row.labels, 16 do call('ZADD', labels, 0, row.labels:sub(start, start + 15) .. row.key) end
  end
end

local function write_blobs()
  for _, blob in ipairs(blobs) do
    local name = prefix .. 'b:' .. blob.digest
    if blob.action == 'remove' then
      call('UNLINK', name)
      call('HDEL', counts, 'u' .. blob.digest)
    else
      if blob.action == 'write' then call('SET', name, blob.bytes) end
      call('HINCRBY', counts, 'u' .. blob.digest, blob.added)
    end
  end
end

-- A history's action is `remove`, `count`, or its new position.
local function write_histories()
  for _, change in ipairs(histories) do
    if change.action == 'remove' then
      call('ZREM', used, change.id)
      call('HDEL', counts, 'w' .. change.id)
    else
      if change.action ~= 'count' then call('ZADD', used, change.action, change.id) end
      call('HINCRBY', counts, 'w' .. change.id, change.added)
    end
  end
end

-- A full server lets a script go on once it has written, so this starts with a command that it still takes.
local function mark_as_made_even_if_full()
  call('DEL', marker)
  call('SET', marker, '', 'EX', 60)
end

-- The bridge sends a commit again if it got no answer. The repeat writes too, so that waiting for it covers both.
if call('EXISTS', marker) == 1 then
  mark_as_made_even_if_full()
  return { 'ok' }
end
-- Two replicas may upgrade the same history of format 1.
if old_index ~= '' and not call('ZSCORE', old_index, history) then return { 'ok' } end

-- Redis cannot roll back, so everything is checked before the first write.
for nth, expect in ipairs(expects) do
  if not is_met(expect) then return { 'conflict', tostring(nth - 1) } end
end
if is_stale() then return { 'stale' } end

if is_use == 'true' then call('SET', marker, '', 'EX', 60) else mark_as_made_even_if_full() end
write_rows()
write_blobs()
write_histories()
call('HINCRBY', counts, 'size', growth)
if old_index ~= '' then call('ZREM', old_index, history) end
return { 'ok' }
