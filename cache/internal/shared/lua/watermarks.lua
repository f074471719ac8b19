-- Merges a replica's watermarks into the hash at KEYS[1], and starts the reply with the result (see parseReply).
-- For the script that follows, it defines args (the remaining arguments), now (the partition's Redis time) and merged.
-- Timestamps and ages are in microseconds. Other durations are in milliseconds.

local minNow, minTTL, maxCooldown = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3] * 1000
local trust = ARGV[4]
-- The stored names of InvalidatedAt, UnauthorizedAt, CooldownUntil and UnavailableUntil.
local watermarkFields = { 'invalidatedAt', 'unauthorizedAt', 'cooldownUntil', 'unavailableUntil' }
local args = { unpack(ARGV, 5 + 2 * #watermarkFields) }

local fields = { 'epoch', 'offset', 'latest', unpack(watermarkFields) }
local found = {}
for i, text in ipairs(readKey('HMGET', KEYS[1], unpack(fields)) or {}) do
  found[fields[i]] = text and #text == 16 and string.find(text, '^%d+$') and tonumber(text)
end
for _, field in ipairs(fields) do
  if not found[field] then found = {} end -- If any field is corrupt, all are discarded and a new epoch starts.
end

-- now is never less than a stored timestamp, or than the lower bound that the replica sent.
local serverTime = getServerTime()
local now = math.max(serverTime + (found.offset or 0), found.latest or 0, minNow)
local merged = { epoch = found.epoch or now, offset = now - serverTime, latest = now }
local changed, repaired = merged.offset ~= found.offset, false

-- Each watermark has two arguments: the timestamp that the replica last received, and the age of a newer value or ''.
for i, name in ipairs(watermarkFields) do
  local known, age = tonumber(ARGV[3 + 2 * i]), ARGV[4 + 2 * i]
  local limit = string.find(name, 'Until') and now + maxCooldown or now
  local stored = found[name] and found[name] <= limit and found[name] or 0
  merged[name] = math.min(limit, math.max(stored, known, age ~= '' and now - age or 0))
  changed, repaired = changed or merged[name] ~= found[name], repaired or known > stored
end

-- Anyone can invent a credential, so an untrusted one does not create the hash.
local canStore = found.epoch or not outOfMemory and trust ~= 'untrusted'
local function saveWatermarks()
  local values = {}
  for i, field in ipairs(fields) do values[2 * i - 1], values[2 * i] = field, formatNumber(merged[field]) end
  overwriteKey('HSET', KEYS[1], unpack(values))
end
if changed and canStore then saveWatermarks() end
local verified = readKey('HGET', KEYS[1], 'verified')
if trust == 'verified' and not verified then writeKey('HSET', KEYS[1], 'verified', '1') end
-- The hash must outlive every entry. With the extra minute, most scripts skip this write.
if redis.call('PTTL', KEYS[1]) < minTTL then redis.call('PEXPIRE', KEYS[1], minTTL + 60000) end

local status = not canStore and 'unstored' or repaired and 'repaired' or 'stored'
local reply = { status, formatNumber(now), formatNumber(merged.offset), formatNumber(merged.epoch) }
for _, name in ipairs(watermarkFields) do reply[#reply + 1] = formatNumber(merged[name]) end
reply[#reply + 1] = verified and 'verified' or ''
