-- The canned vendor. The last `cue:NAME` in the request picks the reply, since text is all that every proxy passes on.

local ffi = require("ffi")
ffi.cdef("int clock_gettime(int clock, long *time);")

local CHUNKS, GAP_SECONDS, CLOCK_MONOTONIC = 200, 0.005, 1
local TEXT = "Your order left the warehouse this morning and should arrive on Thursday."
local ARGUMENTS = '{"query":"Taipei"}'
local time, serial = ffi.new("long[2]"), 0

local function fresh_id()
  serial = serial + 1
  return ("00000000-0000-4000-8000-%012d"):format(serial)
end

local function now()
  ffi.C.clock_gettime(CLOCK_MONOTONIC, time)
  return tonumber(time[0]) + tonumber(time[1]) / 1e9
end

local function maiagent(body)
  local conversation = body:match('"conversation":"([^"]+)"') or fresh_id()
  local function frame(text, done, rest)
    return '{"conversationId":"' .. conversation .. '","content":"' .. text .. '","done":' .. done .. rest .. "}"
  end
  return {
    text = function() return frame(TEXT, "true", "") end,
    call = function()
      return frame("", "true", ',"contentPayload":{"items":[{"type":"client_tool_call","toolCallId":"' .. fresh_id()
        .. '","name":"search_orders","input":' .. ARGUMENTS .. ',"startTimestamp":null}]}')
    end,
    opening = function() return "" end,
    chunk = function(text) return "data: " .. frame(text, "false", "") .. "\n\n" end,
    ending = function() return "data: " .. frame("", "true", "") .. "\n\n" end,
  }
end

local function chat(body)
  local id, usage = fresh_id():sub(-12), ',"usage":{"prompt_tokens":600,"completion_tokens":200,"total_tokens":800}'
  local function frame(object, choice, rest)
    return '{"id":"chatcmpl-' .. id .. '","object":"' .. object .. '","created":1700000000,"model":"canned",'
      .. '"choices":[{"index":0,' .. choice .. "}]" .. rest .. "}"
  end
  local function whole(message, reason)
    local choice = '"message":{"role":"assistant",' .. message .. '},"finish_reason":"' .. reason .. '"'
    return frame("chat.completion", choice, usage)
  end
  local function event(delta, reason, rest)
    return "data: " .. frame("chat.completion.chunk", '"delta":{' .. delta .. '},"finish_reason":' .. reason, rest) .. "\n\n"
  end
  return {
    text = function() return whole('"content":"' .. TEXT .. '"', "stop") end,
    call = function()
      return whole('"content":null,"tool_calls":[{"id":"call_' .. id .. '","type":"function","function":'
        .. '{"name":"search_orders","arguments":' .. ("%q"):format(ARGUMENTS) .. "}}]", "tool_calls")
    end,
    -- Calls the MCP server's tool four times, and answers once the results have come.
    fetch = function()
      if body:find('"role":"tool"', 1, true) then
        return whole('"content":"' .. TEXT .. '"', "stop")
      end
      local name, size, calls = body:match('"name":"([^"]*fetch)"'), body:match("size:(%d+)"), {}
      for nth = 1, 4 do
        calls[nth] = ('{"id":"call_%d","type":"function","function":{"name":%q,"arguments":%q}}')
          :format(nth, name, '{"size":' .. size .. "}")
      end
      return whole('"content":null,"tool_calls":[' .. table.concat(calls, ",") .. "]", "tool_calls")
    end,
    opening = function() return event('"role":"assistant","content":""', "null", "") end,
    chunk = function(text) return event('"content":"' .. text .. '"', "null", "") end,
    ending = function() return event("", '"stop"', usage) .. "data: [DONE]\n\n" end,
  }
end

local streams = {}

function streams.burst(voice)
  for nth = 1, CHUNKS do
    ngx.print(voice.chunk("w" .. nth .. " "))
  end
end

function streams.onewrite(voice)
  local chunks = {}
  for nth = 1, CHUNKS do
    chunks[nth] = voice.chunk("w" .. nth .. " ")
  end
  ngx.print(table.concat(chunks))
end

function streams.paced(voice, body)
  local started = now()
  for nth = 1, tonumber(body:match("size:(%d+)")) or CHUNKS do
    ngx.print(voice.chunk(("%.6f "):format(now())))
    ngx.flush(true)
    ngx.update_time()
    -- Timers overshoot by up to a millisecond, which a shorter sleep makes up for.
    ngx.sleep(now() > started + (nth - 1) * GAP_SECONDS and GAP_SECONDS - 0.001 or GAP_SECONDS)
  end
end

function streams.open(voice)
  ngx.print(voice.chunk("waiting "))
  ngx.flush(true)
  ngx.sleep(600)
end

-- An MCP server whose one tool returns as many bytes as it is asked for.
local function mcp(body)
  local id, size = body:match('"id":(%d+)'), body:match('"size":(%d+)')
  if not id then
    return ngx.exit(202)
  end
  local result = '"protocolVersion":"2025-06-18","capabilities":{},"tools":[{"name":"fetch","inputSchema":{"type":"object"}}]'
  if size then
    result = '"content":[{"type":"text","text":"' .. ("x"):rep(size) .. '"}]'
  end
  ngx.header.content_type = "application/json"
  ngx.print('{"jsonrpc":"2.0","id":', id, ',"result":{', result, "}}")
end

local function last_cue(body)
  local last
  for at in function() return select(2, body:find("cue:", last or 1, true)) end do
    last = at
  end
  return last and body:match("%l+", last)
end

return function()
  if ngx.req.get_method() == "DELETE" then
    return ngx.exit(204)
  end
  -- SMG routes only to a server that lists the model.
  if ngx.var.uri == "/v1/models" then
    ngx.header.content_type = "application/json"
    return ngx.print('{"object":"list","data":[{"id":"bench","object":"model","created":1,"owned_by":"bench"}]}')
  end
  ngx.req.read_body()
  local body = ngx.req.get_body_data() or ""
  if ngx.var.uri == "/v1/mcp" then
    return mcp(body)
  end
  local cue = last_cue(body)
  if not cue then
    return ngx.exit(400)
  end
  local voice = ngx.var.uri:find("/chatbots/", 1, true) and maiagent(body) or chat(body)
  if streams[cue] then
    ngx.header.content_type = "text/event-stream"
    ngx.print(voice.opening())
    streams[cue](voice, body)
    ngx.print(voice.ending())
  else
    local reply = voice[cue]()
    ngx.header.content_type, ngx.header.content_length = "application/json", #reply
    ngx.print(reply)
  end
end
