-- Stores the optional value at KEYS[2], unless it is invalidated or the stored value is newer.
-- Then releases the lease at KEYS[3], if holderID holds it.
--
-- The remaining arguments are the name and content of each of the value's chunks, which are fields of the hash at KEYS[4].
-- An empty content means that the hash should have the chunk already. If it does not, the script changes nothing,
-- and replies with the names of the missing chunks.

local holderID, ttl, value = args[1], args[2], args[3]

-- replaceChunks returns false if chunks are missing.
local function replaceChunks()
  local isUnused = {}
  for _, name in ipairs(readKey('HKEYS', KEYS[4]) or {}) do isUnused[name] = true end
  local replyLength = #reply
  for i = 4, #args, 2 do
    if args[i + 1] == '' and not isUnused[args[i]] then reply[#reply + 1] = args[i] end
  end
  if #reply > replyLength then return false end
  for i = 4, #args, 2 do
    isUnused[args[i]] = nil
    if args[i + 1] ~= '' then redis.call('HSET', KEYS[4], args[i], args[i + 1]) end
  end
  for name in pairs(isUnused) do redis.call('HDEL', KEYS[4], name) end
  if #args > 3 then redis.call('PEXPIRE', KEYS[4], ttl) end
  return true
end

if value and string.sub(value, 1, 16) == formatNumber(merged.epoch) then
  local fetchedAt = tonumber(string.sub(value, 17, 32))
  local _, storedFetchedAt = getValidHeader(KEYS[2])
  if fetchedAt >= merged.invalidatedAt and fetchedAt > (storedFetchedAt or 0) then
    if outOfMemory then
      redis.call('DEL', KEYS[2], KEYS[4]) -- The new value may be a denial, after which the old value must not be served.
    elseif replaceChunks() then
      redis.call('SET', KEYS[2], value, 'PX', ttl)
      saveWatermarks() -- Saves merged.latest, so that now is never less than this entry's timestamp.
    else
      return reply
    end
  end
end
if holdsLease(holderID, KEYS[3]) then redis.call('DEL', KEYS[3]) end
