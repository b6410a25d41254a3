-- wrk's script, for one thread. It stops sending at a time or a count, and then waits for the replies in flight,
-- so that all the CPU spent belongs to requests that were counted. Its settings come from the environment.

local ffi = require("ffi")
ffi.cdef("int clock_gettime(int clock, long *time); int getpid(void); int kill(int pid, int signal);")

local CLOCK_MONOTONIC, SIGINT, NEVER = 1, 2, 1e9
local time = ffi.new("long[2]")
local body, expect, label = os.getenv("BODY"), os.getenv("EXPECT"), os.getenv("LABEL")
local limit, issued = tonumber(os.getenv("COUNT")), tonumber(os.getenv("CONNECTIONS"))
local before, after = body:match("^(.-)@unique@(.*)$")
local thread, started, deadline, parents, ids
local sent, answered, credits = 0, 0, issued

local function now()
  ffi.C.clock_gettime(CLOCK_MONOTONIC, time)
  return tonumber(time[0]) + tonumber(time[1]) / 1e9
end

local function finish()
  elapsed = now() - started
  if ids then ids:close() end
  wrk.thread:stop()
  -- Wakes wrk's main thread, which would otherwise sleep out the whole duration.
  ffi.C.kill(ffi.C.getpid(), SIGINT)
end

function setup(only)
  thread = only
end

function init()
  wrk.headers["Content-Type"], wrk.headers["Authorization"] = "application/json", os.getenv("AUTHORIZATION")
  if os.getenv("PARENTS") then
    parents = {}
    for id in io.lines(os.getenv("PARENTS")) do parents[#parents + 1] = id end
  end
  ids = os.getenv("IDS") and assert(io.open(os.getenv("IDS"), "w"))
  started = now()
  deadline = started + tonumber(os.getenv("SECONDS"))
end

function request()
  sent = sent + 1
  local text = before .. label .. "-" .. sent .. after
  if parents then
    -- wrk asks for one request that it never sends.
    text = '{"previous_response_id":"' .. parents[sent % #parents + 1] .. '",' .. text:sub(2)
  end
  return wrk.format("POST", nil, nil, text)
end

function response(status, headers, reply)
  answered = answered + 1
  if status ~= 200 or not reply:find(expect, 1, true) then
    failure = status .. " " .. reply:sub(-600)
  elseif parents and headers["x-bridge-thread"] ~= "continued" then
    failure = "the thread was not continued"
  elseif ids then
    ids:write(reply:match('"id":"(resp_[^"]+)"'), "\n")
  end
  if not failure and issued < limit and now() < deadline then
    issued, credits = issued + 1, credits + 1
  elseif failure or answered == issued then
    finish()
  end
end

function delay()
  if credits == 0 then return NEVER end
  credits = credits - 1
  return 0
end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  if thread:get("failure") or broken > 0 or not thread:get("elapsed") then
    print("failed: " .. (thread:get("failure") or broken .. " socket errors, or replies that never came"))
  else
    print(("result %d %f %d %d"):format(summary.requests, thread:get("elapsed"), latency:percentile(50), latency:percentile(99)))
  end
end
