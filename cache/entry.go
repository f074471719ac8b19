package cache

import (
	"sync/atomic"
	"time"

	"switchboard/upstream/apierror"
)

const (
	initialBackoff = 250 * time.Millisecond
	maxBackoff     = 5 * time.Second
	// entryOverheadBytes is the memory of an entry without its value, including its share of the indexes.
	entryOverheadBytes = 700
)

// entry is the cached state of one key: a value, a denial, or only failed fetches.
// Once stored it is immutable, except for its atomic fields and its placement.
type entry struct {
	// The fields that decide whether a value is fresh come first, to share a CPU cache line.
	digest           Digest        // set by Partition.storeEntry
	fetchedMonotonic monotonicTime // fetchedAt - clampOffset, from which the age counts; set by Partition.storeEntry
	clampOffset      time.Duration // see shared.StoredRecord.ClampOffset
	value            any           // nil after a denial, or if no fetch has succeeded
	Policy
	row *itemGroup // nil unless it is a LongTTL item that has been stored
	// Reads with the TTL are tracked separately from reads with a longer maxAge,
	// which would otherwise hide a slow poller's interval, or suppress its renewal.
	ttlUsage, maxAgeUsage usage

	denial        *apierror.Error // a 403 or 404
	fetchedAt     time.Time       // when the call was sent
	fetchDuration time.Duration   // 0 if the entry came from Redis
	weight

	placement
	usedAt atomic.Int64 // the monotonicTime of the last store or entryStore.recordUse

	// These describe the fetches that have failed since fetchedAt, and the backoff before the next.
	failure           *apierror.Error
	failureCount      int
	failedAt, retryAt monotonicTime
}

// usage tracks the reads of an entry, for eviction and renewal.
type usage struct {
	nextTouchAt     atomic.Int64 // the monotonicTime from which a read calls Partition.touchEntry
	renewalDeadline atomic.Int64 // the monotonicTime by which a renewal is planned, or 0
}

func (e *entry) getUsage(key *Key) *usage {
	if key.maxAge > key.partition.cache.ttl {
		return &e.maxAgeUsage
	}
	return &e.ttlUsage
}

func weighPartition(key partitionKey, _ *Partition) int { return 2400 + len(key.credential) }

// hasResponse is false for an entry that only records failed fetches.
func (e *entry) hasResponse() bool { return e.value != nil || e.denial != nil }

func (e *entry) toResult() Result[any] {
	if e.denial != nil {
		return Result[any]{Err: e.denial}
	}
	return Result[any]{Value: e.value, entry: e}
}

func (e *entry) toStaleResult(cause *apierror.Error) Result[any] {
	return Result[any]{Value: e.value, entry: e, Err: cause, Expiry: Expired}
}

// isLongLivedDenial reports whether e, a denial, is a 404 that stays fresh as long as a value would. Otherwise a survey
// that includes unknown plugins could never complete. Other denials expire after the negative TTL.
func (p *Partition) isLongLivedDenial(e *entry, policy freshnessPolicy) bool {
	return policy.maxAge > p.cache.ttl && !e.IsList && e.denial.Kind == apierror.NotFound && !p.shouldRetryNotFound(e, policy)
}

// getExpiry returns the time at which e stops being fresh under policy.
func (p *Partition) getExpiry(e *entry, policy freshnessPolicy) monotonicTime {
	ttl := p.cache.ttl
	switch {
	case e.value != nil:
	case e.denial == nil:
		return distantPast
	case !p.isLongLivedDenial(e, policy):
		return e.fetchedMonotonic + monotonicTime(p.cache.limits.NegativeTTL)
	}
	if policy.maxAge == ttl || policy.skipCredentialCheck {
		return e.fetchedMonotonic + policy.maxAge
	}
	confirmedAt := &p.acceptedAt
	if e.value != nil && !e.IsList {
		if e.isInForbiddenRow() {
			return e.fetchedMonotonic + ttl
		}
		confirmedAt = &p.authorization.grantedAt
	}
	return min(e.fetchedMonotonic+policy.maxAge, max(e.fetchedMonotonic, monotonicTime(confirmedAt.Load()))+ttl)
}

// isFresh reports whether e, which may be nil, can be served without a fetch.
func (p *Partition) isFresh(e *entry, policy freshnessPolicy) bool {
	return e != nil && !p.isInvalidated(e.fetchedAt) && p.cache.now() < p.getExpiry(e, policy)
}

// isUsable reports whether e, which may be nil, is fresh or can be served as stale.
func (p *Partition) isUsable(e *entry, policy freshnessPolicy) bool {
	if e != nil && p.authorization.isRevoked(e) {
		return p.isFresh(e, policy)
	}
	return e != nil && !p.isInvalidated(e.fetchedAt) && p.cache.now() < p.getExpiry(e, policy)+monotonicTime(p.cache.options.StaleIfError)
}

// getFallbackResult returns the result for a fetch that failed with err: cachedEntry's value if that is usable, and otherwise only err.
func (p *Partition) getFallbackResult(cachedEntry *entry, policy freshnessPolicy, err *apierror.Error) Result[any] {
	switch {
	case !p.isUsable(cachedEntry, policy) || cachedEntry.value == nil || err.IsDenial():
		return Result[any]{Err: err}
	case p.isFresh(cachedEntry, policy):
		return cachedEntry.toResult()
	}
	return cachedEntry.toStaleResult(err)
}

// newFailedEntry returns a copy of cachedEntry, which may be nil, with one more failure. The backoff is per entry,
// so that a few failing entries never block the healthy entries of the same credential.
func (c *Cache) newFailedEntry(cachedEntry *entry, startTime time.Time, failure *apierror.Error) *entry {
	next := &entry{fetchedAt: startTime}
	if old := cachedEntry; old != nil {
		next.value, next.denial, next.weight, next.failureCount = old.value, old.denial, old.weight, old.failureCount
		next.fetchedAt, next.clampOffset, next.fetchDuration = old.fetchedAt, old.clampOffset, old.fetchDuration
	}
	next.failure, next.failedAt = failure, c.now()
	if next.failureCount > 0 {
		next.retryAt = next.failedAt + monotonicTime(min(initialBackoff<<min(next.failureCount-1, 8), maxBackoff, c.options.TTL/3))
	}
	next.failureCount++
	return next
}
