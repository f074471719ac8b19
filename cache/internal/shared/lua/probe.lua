-- Runs every command that any script uses, because an ACL may deny any of them. It deletes the key that it writes.

local key = KEYS[1]
local function tryCommand(command, ...)
  local result = redis.pcall(command, ...)
  if isError(result) and not isOutOfMemory(result) then
    redis.pcall('DEL', key)
    error({ err = result.err .. ' (' .. command .. ')' })
  end
end

tryCommand('TIME')
tryCommand('DEL', key)
for _, commands in ipairs({
  { { 'SET', '' }, { 'GET' }, { 'GETRANGE', 0, 0 }, { 'PEXPIRE', 1000 }, { 'PTTL' } },
  { { 'HSET', 'a', '' }, { 'HGET', 'a' }, { 'HMGET', 'a' }, { 'HLEN' }, { 'HKEYS' }, { 'HDEL', 'a' } },
  { { 'ZADD', 0, 'a' }, { 'ZCARD' }, { 'ZRANGE', 0, 0 }, { 'ZREM', 'a' }, { 'ZREMRANGEBYSCORE', 0, 0 }, { 'ZREMRANGEBYRANK', 0, 0 } },
}) do
  for _, command in ipairs(commands) do tryCommand(command[1], key, unpack(command, 2)) end
  tryCommand('DEL', key)
end
