-- Grants rate-limit tokens, by the same rules as ratelimit.LocalTokenStore. The stored state is:
--   KEYS[1]  'nextTokenAt': when the next token is due. It is in the watermarks' hash, which can be overwritten at maxmemory.
--   KEYS[2]  'estimate': a ratelimit.RateEstimate as JSON; 'version', 'rate' and 'used': its Version, Rate and Used;
--            'waiting': for each limiter that waits for a token, ';ID PRIORITY WAITING_SINCE EXPIRES_AT'.
--   KEYS[3]  the token log: the timestamp of each recent token.
-- Replies with the token count, the wait, the first token's timestamp, Used, and the stored estimate if it supersedes
-- the limiter's. In that case no token is granted.

local limiterID, priority, count, interval, grace = args[1], tonumber(args[2]), tonumber(args[3]), tonumber(args[4]), tonumber(args[5])
local estimate, version, rate, used, estimateTTL = args[6], tonumber(args[7]), tonumber(args[8]), tonumber(args[9]), args[10]
local waiterGracePeriod, maxLoggedTokens, logRetention = tonumber(args[11]), tonumber(args[12]), tonumber(args[13])
local maxYieldDelay = tonumber(args[14])
local function parseNumber(text) return text and string.find(text, '^%d+%.?%d*$') and tonumber(text) or 0 end

local stored = readKey('HMGET', KEYS[2], 'estimate', 'version', 'rate', 'used', 'waiting') or {}
local storedVersion, storedRate = parseNumber(stored[2]), parseNumber(stored[3])
local newerEstimate = ''
if stored[1] and (storedVersion > version or storedVersion == version and storedRate < rate) then
  newerEstimate, used, count = stored[1], parseNumber(stored[4]), 0
elseif storedVersion == version and storedRate == rate then
  used = math.max(used, parseNumber(stored[4]))
end

local wait, waiters = 0, stored[5] or ''
if count > 0 and interval > 0 then
  local nextTokenAt = readKey('HGET', KEYS[1], 'nextTokenAt')
  local lateness = now - parseNumber(nextTokenAt) -- negative if the next token is not due yet
  if lateness < -math.max(8000000, 2 * interval) then lateness = now end -- No rate gives such a due time, so it is corrupt.
  local ownSince, ownExpiresAt = string.match(waiters, ';' .. limiterID .. ' %d (%d+) (%d+)')
  local since = parseNumber(ownExpiresAt) >= now and tonumber(ownSince) or now
  local otherWaiters = ''
  wait = math.max(0, -lateness)
  -- Yield to each limiter that has a higher priority (a lower number), or has waited longer at the same priority.
  for waiter, otherID, otherPriority, otherSince, expiresAt in string.gmatch(waiters, '(;(%w+) (%d) (%d+) (%d+))') do
    otherPriority, expiresAt = tonumber(otherPriority), tonumber(expiresAt)
    if otherID ~= limiterID and expiresAt >= now then
      otherWaiters = otherWaiters .. waiter
      if otherPriority < priority or otherPriority == priority and tonumber(otherSince) < since then
        wait = math.max(wait, math.max(0, -lateness, expiresAt - now - waiterGracePeriod) + math.min(interval, maxYieldDelay))
      end
    end
  end
  waiters = otherWaiters
  if wait > 0 then
    count = 0
    waiters = waiters .. ';' .. table.concat({ limiterID, args[2], formatNumber(since), formatNumber(now + wait + waiterGracePeriod) }, ' ')
  else
    if lateness > grace then lateness = 0 end
    count = math.min(count, 1 + math.floor(lateness / interval))
    used = used + count * interval
    if nextTokenAt or canStore and not outOfMemory then
      overwriteKey('HSET', KEYS[1], 'nextTokenAt', formatNumber(now - lateness + count * interval))
    else
      reply[1] = 'unstored' -- The limiter then uses its local token store.
    end
  end
end

if newerEstimate == '' and (version > 0 or interval > 0)
  and writeKey('HSET', KEYS[2], 'estimate', estimate, 'version', args[7], 'rate', args[8], 'used', formatNumber(used), 'waiting', waiters) then
  redis.call('PEXPIRE', KEYS[2], estimateTTL)
end

-- Each token has a unique timestamp, by which remove_token.lua finds it.
local firstToken = now
if count > 0 then
  local lastToken = parseNumber((readKey('ZRANGE', KEYS[3], -1, -1) or {})[1])
  if lastToken >= now and lastToken < now + 1000000 then firstToken = lastToken + 1 end
  for i = 0, count - 1 do writeKey('ZADD', KEYS[3], formatNumber(firstToken + i), formatNumber(firstToken + i)) end
  redis.call('ZREMRANGEBYSCORE', KEYS[3], '-inf', formatNumber(now - logRetention))
  redis.call('ZREMRANGEBYRANK', KEYS[3], 0, -maxLoggedTokens - 1)
  redis.call('PEXPIRE', KEYS[3], logRetention / 1000)
end

for _, value in ipairs({ formatNumber(count), formatNumber(wait), formatNumber(firstToken), formatNumber(used), newerEstimate }) do
  reply[#reply + 1] = value
end
