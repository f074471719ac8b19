-- Implements Lookup (holderID is '') and Acquire. For each pair of keys, an entry and its lease, it replies with:
--   the value        if it is valid, and its header is not the one that the replica has rejected
--   'large LENGTH'   instead, if that value is longer than maxValueBytes
--   'held'           otherwise, if another fetch holds the lease
--   'missing'        otherwise, for Lookup
--   'acquired'       otherwise, for Acquire. At maxmemory no lease is written, so every replica receives this.

local holderID, leaseTTL, maxValueBytes = args[1], args[2], tonumber(args[3])
for i = 1, #args - 3 do
  local entryKey, leaseKey, rejectedHeader = KEYS[2 * i], KEYS[2 * i + 1], args[3 + i]
  local header = getValidHeader(entryKey)
  if header and header ~= rejectedHeader then
    local value = redis.call('GET', entryKey)
    reply[#reply + 1] = #value <= maxValueBytes and value or 'large ' .. #value
  elseif isLeaseActive(leaseKey, leaseTTL) then
    reply[#reply + 1] = 'held'
  elseif holderID == '' then
    reply[#reply + 1] = 'missing'
  else
    writeKey('SET', leaseKey, formatNumber(now) .. holderID, 'PX', leaseTTL)
    reply[#reply + 1] = 'acquired'
  end
end
