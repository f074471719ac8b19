// Package shared is the cache's Redis tier: the state that replicas share for one credential at one provider.
//
// For each [Partition], Redis holds:
//
//	entries     encrypted provider responses and denials (403 or 404)    Lookup, Open, Store
//	chunks      the parts of a large entry that rarely change            Decode, Store
//	leases      a lock for each entry that a replica is fetching         Acquire, Extend, Store
//	watermarks  the times of the last invalidation, 401 and cooldown     Sync, and every other script
//	tokens      the rate limit's state                                   TakeTokens
//
// The package never calls the memory tier. An operation takes the replica's [State] and runs one Lua script,
// which first merges that state with the one in Redis. Unless it only writes an entry, it returns the result as an [Update],
// which the caller applies.
// There is no publish/subscribe, and so no message to miss.
//
// # Invariants
//
//   - A failure of Redis is not an error. The result is a miss, and the zero Update.
//   - Watermarks only increase, so replicas can merge them in any order, any number of times.
//   - No replica's clock is sent to Redis or compared with another's (clock.go).
//   - An entry is valid only if it was fetched at or after InvalidatedAt, in the current epoch. An epoch starts when
//     Redis has no watermarks, so entries do not outlive an invalidation that Redis has lost.
//   - Key names and values are derived from, and encrypted with, the credential (format.go).
//   - A key may hold arbitrary data, which is treated as missing.
//
// # Lock order
//
// Partition.mu is never held with another lock, or during a call to Redis.
package shared
