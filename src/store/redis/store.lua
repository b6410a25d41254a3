-- Every operation of the store. ARGV has its name, the tenant, the retention, the size cap, and then its own arguments.
-- A reply is a list of strings, of which the first is the status.
--
--   rb:format             the version of this layout
--   rb:h:HISTORY          hash: tenant, size, rows, commit, and a field for each row (R), thread (T) and blob (B).
--                         A thread's field holds the size of its details, or nothing
--   rb:r:KEY              history (16 bytes), parent key (21, or zeros), value
--   rb:t:TURN             history (16), key (32), alias (32, or zeros), JSON
--   rb:a:ALIAS TENANT     sorted set of the free threads with this alias
--   rb:b:DIGEST TENANT    a blob; the hash rb:blobs counts the histories that use each
--   rb:l:KEY TENANT       a lock's token
--   rb:used, rb:taken     sorted sets: histories by last use, and taken threads by when they are retired
--   rb:size, rb:secret    the estimated size of it all, and the sealing key

local FORMAT, ROW_OVERHEAD, HISTORY_SIZE, THREAD_SIZE, SWEEP_BATCH = '1', 200, 400, 700, 128

local call, tenant, retention, max_size = redis.call, ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local reply, at, growth = { 'ok' }, 4, 0
-- The server's clock, since those of the replicas may disagree.
local clock = call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

local function argument()
  at = at + 1
  return ARGV[at]
end

-- A count, and then that many groups of `width` arguments.
local function list(width)
  local groups = {}
  for nth = 1, tonumber(argument()) do
    groups[nth] = { unpack(ARGV, at + 1, at + width) }
    at = at + width
  end
  return groups
end

local function add(value)
  reply[#reply + 1] = value
end

local function is_live(history)
  return call('HGET', 'rb:h:' .. history, 'tenant') == tenant
    and tonumber(call('ZSCORE', 'rb:used', history)) + retention > now
end

local function live(name)
  local stored = call('GET', name)
  return stored and is_live(stored:sub(1, 16)) and stored
end

local function resize(history, bytes, rows)
  call('HINCRBY', 'rb:h:' .. history, 'size', bytes)
  call('HINCRBY', 'rb:h:' .. history, 'rows', rows)
end

local function remove_row(key)
  local row = call('GETDEL', 'rb:r:' .. key)
  if row then
    growth = growth - #row - ROW_OVERHEAD
    call('HDEL', 'rb:h:' .. row:sub(1, 16), 'R' .. key)
    resize(row:sub(1, 16), -#row - ROW_OVERHEAD, -1)
  end
end

local NO_ALIAS = string.rep('\0', 32)

local function free_thread(turn, thread)
  call('ZREM', 'rb:taken', turn)
  if thread:sub(49, 80) ~= NO_ALIAS then
    call('ZADD', 'rb:a:' .. thread:sub(49, 80) .. tenant, 0, turn)
  end
end

-- Returns its JSON, if it existed.
local function remove_thread(turn)
  call('ZREM', 'rb:taken', turn)
  local thread = call('GETDEL', 'rb:t:' .. turn)
  if thread then
    local history = 'rb:h:' .. thread:sub(1, 16)
    growth = growth - THREAD_SIZE - (tonumber(call('HGET', history, 'T' .. turn)) or 0)
    call('ZREM', 'rb:a:' .. thread:sub(49, 80) .. call('HGET', history, 'tenant'), turn)
    call('HDEL', history, 'T' .. turn)
    return thread:sub(81)
  end
end

local function remove_blob(name)
  if call('HINCRBY', 'rb:blobs', name, -1) <= 0 then
    growth = growth - call('STRLEN', 'rb:b:' .. name) - ROW_OVERHEAD
    call('HDEL', 'rb:blobs', name)
    call('UNLINK', 'rb:b:' .. name)
  end
end

local function remove_history(history)
  local owner = call('HGET', 'rb:h:' .. history, 'tenant')
  for _, field in ipairs(call('HKEYS', 'rb:h:' .. history)) do
    local kind, name = field:sub(1, 1), field:sub(2)
    if kind == 'R' then
      remove_row(name)
    elseif kind == 'T' then
      add(remove_thread(name))
    elseif kind == 'B' then
      remove_blob(name .. owner)
    end
  end
  growth = growth - HISTORY_SIZE
  call('DEL', 'rb:h:' .. history)
  call('ZREM', 'rb:used', history)
end

local function excess()
  return tonumber(call('GET', 'rb:size') or 0) + growth - max_size
end

local operations = {}

-- Changes nothing, but fails as a write would on a server that is full or read-only.
function operations.ping()
  call('SETNX', 'rb:format', FORMAT)
end

function operations.secret()
  call('SETNX', 'rb:secret', argument())
  add(call('GET', 'rb:secret'))
end

function operations.row()
  local row = live('rb:r:' .. argument())
  add(row and row:sub(38) or nil)
end

function operations.chain()
  local row, no_parent = live('rb:r:' .. argument()), string.rep('\0', 21)
  while row do
    add(row:sub(38))
    if row:sub(17, 37) == no_parent then
      return
    end
    row = call('GET', 'rb:r:' .. row:sub(17, 37))
  end
  reply = { 'ok' }
end

function operations.rows()
  local history = argument()
  for _, field in ipairs(is_live(history) and call('HKEYS', 'rb:h:' .. history) or {}) do
    if field:sub(1, 1) == 'R' then
      add(field:sub(2) .. call('GET', 'rb:r:' .. field:sub(2)):sub(38))
    end
  end
end

function operations.blob()
  add(call('GET', 'rb:b:' .. argument() .. tenant) or nil)
end

function operations.lock()
  local name, token, lifetime = 'rb:l:' .. argument(), argument(), argument()
  if call('SET', name, token, 'NX', 'PX', lifetime) or call('GET', name) == token then
    add(token)
  end
end

function operations.is_locked()
  add(call('GET', 'rb:l:' .. argument()) or nil)
end

-- A lifetime of 0 releases them.
function operations.extend_locks()
  local lifetime = argument()
  for _, lock in ipairs(list(2)) do
    if call('GET', 'rb:l:' .. lock[1]) == lock[2] then
      call('PEXPIRE', 'rb:l:' .. lock[1], lifetime)
    end
  end
end

-- A query is 'turn' and a turn, or 'alias' and an alias. Each thread that is found adds three strings.
function operations.find_threads()
  for nth, query in ipairs(list(2)) do
    local kind, name = unpack(query)
    local turn = kind == 'turn' and name or call('ZRANGE', 'rb:a:' .. name .. tenant, -1, -1)[1]
    local thread = turn and live('rb:t:' .. turn)
    if thread then
      add(tostring(nth - 1))
      add(call('ZSCORE', 'rb:taken', turn) and 'taken' or 'free')
      add(thread:sub(81))
    end
  end
end

function operations.take()
  local turn, hold = argument(), tonumber(argument())
  local thread = live('rb:t:' .. turn)
  if not thread or call('ZADD', 'rb:taken', 'NX', now + hold, turn) == 0 then
    reply = { 'not free' }
    return
  end
  call('ZREM', 'rb:a:' .. thread:sub(49, 80) .. tenant, turn)
  call('ZADD', 'rb:used', now, thread:sub(1, 16))
end

function operations.put_back()
  local turn = argument()
  local thread = live('rb:t:' .. turn)
  if thread then
    free_thread(turn, thread)
  end
end

-- Redis cannot roll back, so everything is checked before the first write.
local function refusal(commit)
  local name = 'rb:h:' .. commit.history
  for nth, expectation in ipairs(commit.expects) do
    local key, wanted, value = unpack(expectation)
    local row = call('GET', 'rb:r:' .. key)
    row = row and (row:sub(1, 16) == commit.history or is_live(row:sub(1, 16))) and row
    if (wanted == 'absent') ~= not row or (wanted == 'equal' and row:sub(38) ~= value) then
      return { 'conflict', tostring(nth - 1) }
    end
  end
  if commit.rows ~= '' and commit.rows ~= (call('HGET', name, 'rows') or '0') then
    return { 'conflict' }
  end
  local size = tonumber(call('HGET', name, 'size') or 0)
  for _, blob in ipairs(commit.blobs) do
    if call('HEXISTS', name, 'B' .. blob[1]) == 0 then
      if #blob[3] < tonumber(blob[2]) and call('EXISTS', 'rb:b:' .. blob[1] .. tenant) == 0 then
        return { 'send blobs' }
      end
      size = size + blob[2] + ROW_OVERHEAD
    end
  end
  for _, row in ipairs(commit.puts) do
    size = size + #row[3] - call('STRLEN', 'rb:r:' .. row[1]) + ROW_OVERHEAD
  end
  return size > max_size and #commit.removes == 0 and { 'too large' }
end

local function write(commit)
  local history, name = commit.history, 'rb:h:' .. commit.history
  -- A full server lets a script go on once it has written, so a removal starts with a command that frees memory.
  if #commit.removes > 0 then
    call('HDEL', name, 'commit')
  end
  growth = growth + HISTORY_SIZE * call('ZADD', 'rb:used', now, history)
  call('HSET', name, 'tenant', tenant, 'commit', commit.id)
  for _, key in ipairs(commit.removes) do
    remove_row(key[1])
  end
  for _, put in ipairs(commit.puts) do
    local key, row = put[1], history .. put[2] .. put[3]
    remove_row(key)
    call('SET', 'rb:r:' .. key, row)
    call('HSET', name, 'R' .. key, '')
    resize(history, #row + ROW_OVERHEAD, 1)
    growth = growth + #row + ROW_OVERHEAD
  end
  for _, blob in ipairs(commit.blobs) do
    if call('HSET', name, 'B' .. blob[1], '') == 1 then
      resize(history, blob[2] + ROW_OVERHEAD, 0)
      if call('HINCRBY', 'rb:blobs', blob[1] .. tenant, 1) == 1 then
        call('SET', 'rb:b:' .. blob[1] .. tenant, blob[3])
        growth = growth + #blob[3] + ROW_OVERHEAD
      end
    end
  end
  for _, digest in ipairs(commit.releases) do
    if call('HDEL', name, 'B' .. digest[1]) == 1 then
      resize(history, -call('STRLEN', 'rb:b:' .. digest[1] .. tenant) - ROW_OVERHEAD, 0)
      remove_blob(digest[1] .. tenant)
    end
  end
  for _, turn in ipairs(commit.continued) do
    remove_thread(turn[1])
  end
  for _, thread in ipairs(commit.threads) do
    if call('HSET', name, 'T' .. thread[1], thread[3]) == 1 then
      call('SET', 'rb:t:' .. thread[1], history .. thread[2])
      free_thread(thread[1], history .. thread[2])
      growth = growth + THREAD_SIZE + thread[3]
    end
  end
  for _, turn in ipairs(commit.retires) do
    add(remove_thread(turn[1]))
  end
  if #commit.removes > 0 and tonumber(call('HGET', name, 'rows') or 0) == 0 then
    remove_history(history)
  end
end

function operations.commit()
  local commit = { id = argument(), history = argument(), rows = argument() }
  commit.expects, commit.removes, commit.puts, commit.blobs = list(3), list(1), list(3), list(3)
  commit.continued, commit.threads, commit.retires, commit.releases = list(1), list(3), list(1), list(1)
  -- The bridge sends a commit again if the connection broke before its answer.
  if call('HGET', 'rb:h:' .. commit.history, 'commit') == commit.id then
    return
  end
  local refused = refusal(commit)
  if refused then
    reply = refused
    return
  end
  write(commit)
  while growth > 0 and excess() > 0 do
    local oldest = call('ZRANGE', 'rb:used', 0, 0)[1]
    if not oldest or oldest == commit.history then
      break
    end
    remove_history(oldest)
  end
end

function operations.sweep()
  local abandoned, removed = call('ZRANGEBYSCORE', 'rb:taken', '-inf', now, 'LIMIT', 0, SWEEP_BATCH), 0
  for _, turn in ipairs(abandoned) do
    add(remove_thread(turn))
  end
  while removed < SWEEP_BATCH do
    local oldest = call('ZRANGE', 'rb:used', 0, 0, 'WITHSCORES')
    if not oldest[1] or (oldest[2] + retention > now and excess() <= 0) then
      break
    end
    remove_history(oldest[1])
    removed = removed + 1
  end
  reply[1] = math.max(removed, #abandoned) == SWEEP_BATCH and 'more' or 'ok'
end

local format = call('GET', 'rb:format')
if not format then
  call('SET', 'rb:format', FORMAT)
elseif format ~= FORMAT then
  return { 'newer format', format }
end
operations[ARGV[1]]()
if growth ~= 0 then
  call('INCRBY', 'rb:size', growth)
end
return reply
