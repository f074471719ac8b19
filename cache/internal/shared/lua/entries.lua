-- An entry starts with a 32-digit header: the epoch of the watermarks, and the timestamp of the fetch.
-- A lease is the 16-digit timestamp at which it was acquired, followed by the ID of its holder.

-- getValidHeader returns an entry's header and timestamp, or nil if the entry is missing, invalidated or corrupt.
local function getValidHeader(entryKey)
  local header = readKey('GETRANGE', entryKey, 0, 31) or ''
  local fetchedAt = #header == 32 and string.find(header, '^' .. formatNumber(merged.epoch) .. '%d+$') and tonumber(string.sub(header, 17))
  if fetchedAt and fetchedAt >= merged.invalidatedAt and fetchedAt <= now then return header, fetchedAt end
end

local function holdsLease(holderID, leaseKey) return string.sub(readKey('GET', leaseKey) or '', 17) == holderID end

-- isLeaseActive ignores a lease acquired before the last invalidation, because its holder's result will be discarded.
local function isLeaseActive(leaseKey, leaseTTL)
  local acquiredAt = string.match(string.sub(readKey('GET', leaseKey) or '', 1, 16), '^%d+$')
  local remaining = acquiredAt and tonumber(acquiredAt) >= merged.invalidatedAt and redis.call('PTTL', leaseKey) or 0
  return remaining > 0 and remaining <= tonumber(leaseTTL)
end
