-- Sends DIR/N.request in round-robin order, with a unique number in place of the placeholder.
-- With "read", counts the responses that match no DIR/N.response. wrk does not report
-- which request a response belongs to, so any caller's expected response passes.
local ffi = require("ffi")
ffi.cdef("int usleep(unsigned int);")

local requests, expected_bodies, sent_count = {}, {}, 0
local sequence_number
mismatch_count, sample = 0, ""

local function read_file(directory, n, kind)
  local file = assert(io.open(directory .. "/" .. n .. "." .. kind, "rb"))
  local text = file:read("*a")
  file:close()
  return text
end

-- Node.js accepts one connection in each iteration of its event loop. Under load the last would wait
-- most of a second and set the p99, so the server gets this long to accept them while it is idle.
local accept_micros = 25000

function init(args)
  local directory, count, placeholder, first_sequence_number, mode = unpack(args)
  sequence_number = tonumber(first_sequence_number)
  for n = 1, tonumber(count) do
    local text = read_file(directory, n, "request")
    local from, to = text:find(placeholder, 1, true)
    requests[n] = from and { head = text:sub(1, from - 1), tail = text:sub(to + 1) } or { head = text }
    expected_bodies[read_file(directory, n, "response")] = true
  end
  if mode ~= "read" then response = nil end
end

function request()
  sent_count = sent_count + 1
  if sent_count == 2 then ffi.C.usleep(accept_micros) end -- wrk builds the first request before it connects
  local parts = requests[sent_count % #requests + 1]
  return parts.tail and parts.head .. (sequence_number + sent_count) .. parts.tail or parts.head
end

function response(status, _, body)
  if status ~= 200 or not expected_bodies[body] then
    mismatch_count = mismatch_count + 1
    sample = (status .. " " .. body:sub(1, 200) .. " ... " .. body:sub(-100)):gsub("[^ -~]", "?")
  end
end

local thread
function setup(wrk_thread) thread = wrk_thread end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format("\nresult %d %d %d %d %d %d %d %q\n", summary.requests, summary.bytes,
    summary.duration - accept_micros, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.timeout + errors.status,
    thread:get("mismatch_count"), thread:get("sample")))
end
