-- Resets the TTL of the lease at KEYS[2], if holderID still holds it.

local holderID, leaseTTL = args[1], args[2]
if holdsLease(holderID, KEYS[2]) then redis.call('PEXPIRE', KEYS[2], leaseTTL) end
