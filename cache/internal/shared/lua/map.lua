-- Replies with the field ARGV[1] of the hash at KEYS[1], after setting it to ARGV[4] if that is given.
-- The sorted set at KEYS[2] orders the fields by last use. All but the ARGV[2] most recent are evicted.

local field, capacity, ttl, value = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local count = readKey('HLEN', KEYS[1]) or 0
if count ~= (readKey('ZCARD', KEYS[2]) or 0) then redis.call('DEL', KEYS[1], KEYS[2]) end -- Redis evicted one of the keys.

value = value or redis.call('HGET', KEYS[1], field)
local reply = { value or '' }
if value and writeKey('ZADD', KEYS[2], formatNumber(getServerTime()), field) then
  writeKey('HSET', KEYS[1], field, value)
  for _, oldest in ipairs(redis.call('ZRANGE', KEYS[2], 0, -capacity - 1)) do
    redis.call('HDEL', KEYS[1], oldest)
    redis.call('ZREM', KEYS[2], oldest)
  end
  redis.call('PEXPIRE', KEYS[1], ttl)
  redis.call('PEXPIRE', KEYS[2], ttl)
end
