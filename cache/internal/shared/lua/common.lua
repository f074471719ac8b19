-- The prefix of every script. A key may hold a value of any type, and Redis may be at its maxmemory. Neither is an error.

local function isError(reply) return type(reply) == 'table' and reply.err end
local function isOutOfMemory(reply) return isError(reply) and string.find(reply.err, 'OOM', 1, true) end

-- Redis checks maxmemory only until a script's first write, even if that is a DEL or PEXPIRE. So each script starts
-- with a no-op write to a key that never exists, and the functions below enforce its result.
local unusedKey = KEYS[#KEYS]
local testWrite = redis.pcall('SET', unusedKey, '', 'XX')
local outOfMemory = isOutOfMemory(testWrite)
if isError(testWrite) and not outOfMemory then return testWrite end

-- readKey runs a read command. If key has the wrong type, it deletes key and returns nil.
local function readKey(command, key, ...)
  local reply = redis.pcall(command, key, ...)
  if not isError(reply) then return reply end
  if not string.find(reply.err, 'WRONGTYPE', 1, true) then error(reply) end
  redis.call('DEL', key)
end

-- writeKey runs a command that may allocate memory. At maxmemory it does nothing and returns false.
local function writeKey(...)
  if not outOfMemory then redis.call(...) end
  return not outOfMemory
end

-- overwriteKey runs a command that replaces values with others of the same length. It also works at maxmemory.
local function overwriteKey(...)
  if outOfMemory then redis.call('DEL', unusedKey) end
  redis.call(...)
end

-- getServerTime returns Unix microseconds.
local function getServerTime()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

-- formatNumber always returns 16 digits, so that overwriteKey can replace one number with another.
local function formatNumber(number) return string.format('%016.0f', number) end
