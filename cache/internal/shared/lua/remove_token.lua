-- Removes the token args[1] from the token log at KEYS[3]. args[2] is the reason:
--   'throttled'  its call got a 429. Replies with the remaining tokens.
--   'returned'   it was not used. If it was the last one granted, the next token is due immediately.

local token, reason = formatNumber(tonumber(args[1])), args[2]
local lastToken = (readKey('ZRANGE', KEYS[3], -1, -1) or {})[1]
redis.call('ZREM', KEYS[3], token)
if reason == 'throttled' then
  for _, other in ipairs(redis.call('ZRANGE', KEYS[3], 0, -1)) do reply[#reply + 1] = other end
elseif lastToken == token and readKey('HGET', KEYS[1], 'nextTokenAt') then
  overwriteKey('HSET', KEYS[1], 'nextTokenAt', token)
end
