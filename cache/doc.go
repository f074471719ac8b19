// Package cache stores providers' responses in memory and in Redis, separately for each credential.
//
// # Terms
//
//	Partition   the state for one credential at one provider, including its rate limiter
//	Resource    how to fetch one kind of data; with a Partition and arguments it makes a Key
//	entry       the cached state of one Key: a value, a denial (a 403 or 404), or failed fetches
//	Reader      one request's view of the cache
//	fetch       one attempt to get an entry from Redis or the provider, shared by all reads of its Key
//	renewal     a fetch that replaces an entry in the background, just before it expires (refresh-ahead)
//	survey      a read of many keys at background priority, with Resource.GetMany and Reader.Prefetch
//	Validity    how long a response built from a Reader's results stays correct
//	watermarks  a Partition's times of last invalidation, last 401 and end of cooldown, which only increase
//	verified    of a credential: the provider has accepted it at least once
//
// What a read does depends on the age of its entry. Key.SetMaxAge can replace the TTL with a longer age.
//
//	under half the TTL         served
//	up to the TTL              served, and renewed (renewal.go)
//	up to TTL + StaleIfError   fetched; served as stale if the provider fails, throttles or is slow
//	older, or missing          fetched
//
// # Where to start
//
//	reader.go       a hit: lookups in memory
//	wait.go         how a request waits for its misses, and when it stops waiting
//	fetch.go        a miss, from top to bottom, including what two replicas do and what a 429 does
//	store.go        the memory limit: which entry is evicted
//	coordinator.go  what a Partition sends to Redis and learns from it
//
// Package internal/shared is the Redis tier. Package internal/admission limits unverified credentials.
//
// # Invariants
//
//   - A credential has at most one Partition on a replica, and no entry is shared between partitions.
//   - An entry's age counts from when its call was sent. An entry whose call was sent before
//     Partition.invalidatedAt is never served, and an older response never replaces a newer one.
//   - Before a read uses memory, the watermarks are at most maxWatermarkAge old, unless Redis is unavailable.
//   - Past the TTL, a value is fresh only if a recent call has shown that the credential may still read it (authorization.go).
//   - A failure of Redis is a miss, never an error.
//   - A fetch in stageQueued or stageWaiting has no goroutine and holds no lease. One that waits for a later call's token has both.
//   - An unverified credential needs a permit for each fetch, unless its rate limiter already holds it back (needsPermit).
//     It creates no Redis key before its first permit, and uses a separate memory budget (4% of Options.Size).
//
// # Lock order
//
// A lock may be held while one to its right is acquired, and never the reverse.
//
//	renewalSchedule.mu → fetchGroup.mu → admission.Limiter.mu → ratelimit.Limiter.mu
//	                     fetchGroup.mu → table.mu, pendingReads.mu
//	Partition.invalidationMu → watchers.mu → reconciler.mu → ratelimit.Limiter.mu
//	Cache.mu → reconciler.mu, admission.RecentSet.mu, the locks inside Cache.active
//	entryStore.mu → table.mu
//
// coordinator.mu and shared.Partition.mu are never held with another lock. No lock is held during a call to Redis or a provider.
// The rate limiter releases its mutex before it calls fetch.handleToken or a method of coordinator.
package cache
