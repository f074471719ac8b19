package cache

import (
	"sync"
	"sync/atomic"
	"time"

	"switchboard/cache/internal/admission"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

const (
	// touchInterval is how often the use of an entry is reported to the eviction policy.
	touchInterval = time.Second
	// maxUnverifiedEntries is the number of failures and denials that an unverified partition keeps.
	maxUnverifiedEntries = 8
	// minEstimateSample is how long calls must have been queued or running before their rate is used for an estimate.
	// A quota is unknown until its first 429, and the rate before that reflects only the provider's latency.
	minEstimateSample = 5 * time.Second
)

type partitionKey struct{ provider, credential string }

// Partition is the cache's state for one credential at one provider. It is safe for concurrent use.
type Partition struct {
	partitionKey
	cache *Cache

	// These only increase.
	invalidatedAt     atomic.Int64  // the monotonicTime before which every entry and call is invalid
	invalidationCount atomic.Uint64 // changes of invalidatedAt
	version           atomic.Uint64 // incremented by an invalidation, and by a denial that may replace a value
	listEvictionCount atomic.Uint64 // lists evicted because the cache was full
	storeCount        atomic.Uint64 // entries stored
	acceptedAt        atomic.Int64  // the monotonicTime at which the call for the newest value was sent
	verified          atomic.Bool

	// invalidationMu makes a second invalidateBefore for the same time wait until the first has incremented version.
	invalidationMu sync.Mutex

	table         table
	fetches       fetchGroup
	coordinator   coordinator
	limiter       *ratelimit.Limiter
	admission     admission.Credential
	retryLimiter  *retryLimiter
	authorization authorization
	renewals      renewalSchedule
	watchers      watchers

	workspace   *ratelimit.Workspace // see Cache.getWorkspace; guarded by Cache.mu
	pinnedBytes int                  // of its pins and reservations; guarded by entryStore.mu
}

func newPartition(cache *Cache, key partitionKey, limiters *providerLimiters) *Partition {
	p := &Partition{partitionKey: key, cache: cache, admission: limiters.admission.NewCredential(), retryLimiter: limiters.retries}
	p.fetches.partition, p.coordinator.partition, p.renewals.partition, p.watchers.partition = p, p, p, p
	p.limiter = ratelimit.NewLimiter(cache.limits, &p.coordinator)
	if redis := cache.options.Redis; redis != nil {
		p.coordinator.redis = redis.NewPartition(key.provider, key.credential)
	}
	for _, timestamp := range []*atomic.Int64{
		&p.invalidatedAt, &p.acceptedAt, &p.coordinator.syncedAt, &p.coordinator.deniedAt, &p.authorization.grantedAt, &p.authorization.revokedAt,
	} {
		timestamp.Store(int64(distantPast))
	}
	return p
}

// IsVerified reports whether the provider has ever accepted the credential, as far as this replica knows.
func (p *Partition) IsVerified() bool { return p.verified.Load() }

// MarkVerified records that the provider accepts the credential.
func (p *Partition) MarkVerified() {
	if !p.verified.Load() && !p.verified.Swap(true) {
		p.cache.active.Set(p.partitionKey, p)
		p.admission.ReleaseWaiters()
	}
}

// needsPermit reports whether a fetch must pass admission control. An unverified credential is exempt
// after a 429, when the rate limiter spaces its calls, and just after a 401, when the limiter sends none.
func (p *Partition) needsPermit() bool {
	if p.IsVerified() {
		return false
	}
	backoff := p.limiter.BackoffState()
	return !backoff.CooldownUntil.After(backoff.UnauthorizedAt) && p.limiter.BlockingError() == nil
}

// Invalidate discards every entry, and the result of every call already sent: on this replica immediately, and on others within a second.
func (p *Partition) Invalidate() {
	p.invalidateBefore(time.Now())
	// A credential that is unverified here may have entries on another replica, if Redis has lost its verification.
	// Publishing the invalidation creates a key, so it costs as much as a rejected call.
	if c := &p.coordinator; !p.IsVerified() && !c.isAdmitted.Load() && p.admission.TryCharge() {
		c.isAdmitted.Store(true)
	}
	p.coordinator.publish()
}

func (p *Partition) invalidateBefore(t time.Time) {
	p.invalidationMu.Lock()
	defer p.invalidationMu.Unlock()
	if invalidatedAt := int64(p.cache.toMonotonic(t)); invalidatedAt > p.invalidatedAt.Load() {
		p.invalidatedAt.Store(invalidatedAt)
		p.invalidationCount.Add(1)
		p.incrementVersion()
	}
}

// incrementVersion ends every Validity that has p as an input.
func (p *Partition) incrementVersion() {
	p.version.Add(1)
	p.watchers.wake(anyInvalidation)
}

func (p *Partition) isInvalidated(t time.Time) bool {
	return p.cache.toMonotonic(t) < monotonicTime(p.invalidatedAt.Load())
}

// InvalidationCount changes whenever this replica learns of an invalidation, by Invalidate or a 401.
// After SyncWatermarks, it reflects other replicas' invalidations as well as a new Reader would.
func (p *Partition) InvalidationCount() uint64 { return p.invalidationCount.Load() }

// SyncWatermarks must precede reads from memory, so that they observe other replicas' invalidations.
// It waits for Redis only if the partition has been idle for maxWatermarkAge.
func (p *Partition) SyncWatermarks(now time.Time) {
	if p.mayHaveEntries() {
		p.coordinator.syncIfDue(now)
	}
}

// mayHaveEntries is false for a credential that is new on this replica, which therefore costs no sync.
func (p *Partition) mayHaveEntries() bool { return p.IsVerified() || !p.table.isEmpty() }

// EstimateFetchTime returns how long callCount background calls would take at the current rate. ok is false until that is measured.
func (p *Partition) EstimateFetchTime(callCount int) (_ time.Duration, ok bool) {
	busySince := p.fetches.getBusySince()
	hasSample := !busySince.IsZero() && time.Since(busySince) >= minEstimateSample
	stats := p.limiter.Stats()
	callCount = max(callCount, stats.Queued[ratelimit.PriorityBackground])
	for _, queuedCount := range stats.Queued[:ratelimit.PriorityBackground] {
		callCount += queuedCount
	}
	cooldown := max(0, time.Until(p.limiter.BackoffState().CooldownUntil))
	return cooldown + time.Duration(float64(callCount)/stats.PerSecond*float64(time.Second)), hasSample && (stats.RateLimited || stats.Latency > 0)
}

// getEntry returns the entry in memory, or nil if it is missing or invalidated.
func (p *Partition) getEntry(digest Digest) *entry {
	if e := p.table.getEntry(digest); e != nil && e.fetchedMonotonic+monotonicTime(e.clampOffset) >= monotonicTime(p.invalidatedAt.Load()) {
		return e
	}
	return nil
}

// storeEntry puts e in memory, unless it is invalidated or memory has a newer response.
func (p *Partition) storeEntry(digest Digest, e *entry) {
	if e.value != nil {
		p.MarkVerified()
	}
	// The reads that wait for e need its age even if it is not stored.
	e.digest, e.fetchedMonotonic = digest, p.cache.toMonotonic(e.fetchedAt.Add(-e.clampOffset))
	if p.isInvalidated(e.fetchedAt) {
		return
	}
	old := p.getEntry(digest)
	// A renewal inherits the time of the last read, from which touchEntry computes the polling interval.
	if old != nil && (old.ttlUsage.renewalDeadline.Load() != 0 || old.maxAgeUsage.renewalDeadline.Load() != 0) {
		e.ttlUsage.nextTouchAt.Store(old.ttlUsage.nextTouchAt.Load())
		e.maxAgeUsage.nextTouchAt.Store(old.maxAgeUsage.nextTouchAt.Load())
	}
	if e.value != nil {
		storeMax(&p.acceptedAt, int64(e.fetchedMonotonic))
	}
	if old != nil && old.failure != nil && e.failure == nil {
		p.retryLimiter.recordRecovery()
	}
	p.authorization.recordEntry(e, old)
	if !p.storeIfUnverified(e) {
		p.cache.entries.storeEntry(p, e)
	}
	p.storeCount.Add(1)
	// A survey can receive thousands of 404s, which change no cached response unless they replace a value.
	if e.denial != nil && e.failure == nil && (e.denial.Kind != apierror.NotFound || old != nil && old.value != nil) {
		p.incrementVersion()
	}
	p.watchers.wake(digest)
}

// storeIfUnverified puts e only in p.table, so that it evicts no other partition's entry and is collected with p.
// It returns false, and does nothing, if p is verified.
func (p *Partition) storeIfUnverified(e *entry) bool {
	t := &p.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.IsVerified() {
		return false
	}
	old := t.getEntry(e.digest)
	if old == nil && t.entryCount >= maxUnverifiedEntries {
		t.removeEntry(t.listEntries()[0])
	}
	if !old.supersedes(e) {
		t.putEntry(e)
	}
	return true
}

// supersedes reports whether e, which may be nil, has a response that is newer than other.
func (e *entry) supersedes(other *entry) bool {
	return e != nil && e.hasResponse() && e.fetchedAt.After(other.fetchedAt)
}

// touchEntry reports a read of e to the eviction policy. It returns the time since the
// previous touch of e or of the entry that e renewed, or 0 if there was none.
func (p *Partition) touchEntry(e *entry, u *usage, now monotonicTime) (sinceLastTouch monotonicTime) {
	p.cache.entries.recordUse(e, now)
	if previous := monotonicTime(u.nextTouchAt.Swap(int64(now + monotonicTime(touchInterval)))); previous != 0 {
		return now - previous + monotonicTime(touchInterval)
	}
	return 0
}

// storeMax atomically sets target to the greater of itself and value.
func storeMax(target *atomic.Int64, value int64) {
	for old := target.Load(); old < value && !target.CompareAndSwap(old, value); {
		old = target.Load()
	}
}
