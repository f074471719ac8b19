package cache

import (
	"sync"
	"sync/atomic"
	"time"

	"switchboard/cache/internal/shared"
	"switchboard/upstream/ratelimit"
)

// maxWatermarkAge is the longest since the last sync for which a read uses memory without waiting for Redis.
// From half of that age, a read starts a sync in the background.
const maxWatermarkAge = 800 * time.Millisecond

// coordinator connects a partition to the same credential's partitions on other replicas.
// Every call to Redis takes getState as its input. All except Store and RepublishDenial pass their result to applyUpdate.
//
// It implements ratelimit.Coordinator. Without Redis, it still applies the limiter's backoff to the partition.
type coordinator struct {
	partition *Partition
	redis     *shared.Partition // nil without Redis

	syncedAt   atomic.Int64 // the monotonicTime at which the last applied update's script was sent
	deniedAt   atomic.Int64 // the monotonicTime of the newest 403 or 404 that the reconciler has recorded
	isAdmitted atomic.Bool  // The credential may create keys in Redis, even if it is unverified.

	mu       sync.Mutex
	syncDone chan struct{} // non-nil while startSync's goroutine is running
}

// getState returns what this replica knows about the partition.
func (c *coordinator) getState() shared.State {
	p := c.partition
	state := shared.State{BackoffState: p.limiter.BackoffState(), Trust: shared.Untrusted}
	if invalidatedAt := monotonicTime(p.invalidatedAt.Load()); invalidatedAt != distantPast {
		state.InvalidatedAt = p.cache.toTime(invalidatedAt)
	}
	if p.IsVerified() {
		state.Trust = shared.Verified
	} else if c.isAdmitted.Load() {
		state.Trust = shared.Admitted
	}
	state.WatermarkTTL = max(c.getEntryTTL(longestPolicy), time.Until(state.CooldownUntil))
	if state.InvalidatedAt.After(state.UnauthorizedAt) { // An invalidation must outlive other replicas' entries, even if it is unverified here.
		state.WatermarkTTL = max(state.WatermarkTTL, p.cache.getRetention(longestPolicy))
	}
	return state
}

// applyUpdate is the only way in which another replica's invalidation, 401, cooldown or verification reaches this one.
func (c *coordinator) applyUpdate(update shared.Update) {
	if update.SyncedAt.IsZero() {
		return
	}
	p := c.partition
	p.invalidateBefore(update.InvalidatedAt)
	p.limiter.MergeBackoff(update.BackoffState)
	if update.IsVerified {
		p.MarkVerified()
	}
	c.syncedAt.Store(int64(p.cache.toMonotonic(update.SyncedAt))) // after the above, because reads that see it do not wait

	if update.HasNewWatermark {
		c.releaseAdmissionWaiters()
		p.fetches.notifyCooldown()
		p.cache.reconciler.track(p)
	}
	if update.HasLostData && c.needsRepublishing() {
		p.cache.reconciler.reportLoss()
	}
	if update.NeedsSync {
		go c.sync()
	}
}

// sync exchanges watermarks with Redis.
func (c *coordinator) sync() {
	if c.redis.IsAvailable() {
		c.applyUpdate(c.redis.Sync(c.getState()))
	}
}

// publish sends new local watermarks to Redis. The reconciler sends them again if Redis misses or loses them.
func (c *coordinator) publish() {
	c.partition.cache.reconciler.track(c.partition)
	c.sync()
}

// startSync runs sync in the background, unless it has already done so and that has not returned.
func (c *coordinator) startSync() (done <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.syncDone == nil {
		c.syncDone = make(chan struct{})
		go func() {
			c.sync()
			c.mu.Lock()
			defer c.mu.Unlock()
			close(c.syncDone)
			c.syncDone = nil
		}()
	}
	return c.syncDone
}

// syncIfDue enforces maxWatermarkAge.
func (c *coordinator) syncIfDue(now time.Time) {
	age := c.getWatermarkAge(now)
	if age < maxWatermarkAge/2 || !c.redis.IsAvailable() {
		return
	}
	if done := c.startSync(); age >= maxWatermarkAge {
		<-done
	}
}

func (c *coordinator) getWatermarkAge(now time.Time) time.Duration {
	return time.Duration(c.partition.cache.toMonotonic(now) - monotonicTime(c.syncedAt.Load()))
}

// needsRepublishing reports whether there is a cooldown, invalidation or denial that can still affect another replica.
func (c *coordinator) needsRepublishing() bool {
	p := c.partition
	age := time.Duration(p.cache.now() - monotonicTime(max(p.invalidatedAt.Load(), c.deniedAt.Load())))
	return age < p.cache.getRetention(longestPolicy) || time.Now().Before(p.limiter.BackoffState().CooldownUntil)
}

// getEntryTTL returns how long Redis keeps an entry. An unverified credential has only denials.
func (c *coordinator) getEntryTTL(policy Policy) time.Duration {
	if p := c.partition; p.IsVerified() {
		return p.cache.getRetention(policy)
	}
	return c.partition.cache.limits.NegativeTTL
}

// keepLeaseAlive extends lease periodically, until it is released.
func (c *coordinator) keepLeaseAlive(lease *shared.Lease) {
	time.AfterFunc(shared.LeaseExtensionInterval, func() {
		if lease.IsHeld() {
			c.keepLeaseAlive(lease)
			c.applyUpdate(c.redis.Extend(c.getState(), lease))
		}
	})
}

// releaseAdmissionWaiters ends an unverified credential's waits for permits, if a 429 or 401 has made them unnecessary.
// During a cooldown it also keeps the partition in memory, so that the caller's next request is subject to the cooldown.
func (c *coordinator) releaseAdmissionWaiters() {
	p := c.partition
	if p.IsVerified() || p.needsPermit() {
		return
	}
	if time.Now().Before(p.limiter.BackoffState().CooldownUntil) {
		p.cache.throttled.Add(p)
	}
	p.admission.ReleaseWaiters()
}

// PublishBackoff is called by the rate limiter when one of this replica's calls has started a cooldown or received a 401.
func (c *coordinator) PublishBackoff(backoff ratelimit.BackoffState) {
	c.partition.invalidateBefore(backoff.UnauthorizedAt) // After a 401, the credential must not read what it has cached.
	c.releaseAdmissionWaiters()
	c.publish()
	c.partition.fetches.notifyCooldown()
}

// SyncBackoff implements ratelimit.Coordinator.
func (c *coordinator) SyncBackoff() { c.sync() }

// TakeTokens implements ratelimit.TokenStore.
func (c *coordinator) TakeTokens(request ratelimit.TokenRequest) (response ratelimit.TokenResponse, ok bool) {
	if !c.redis.IsAvailable() {
		return response, false
	}
	// An unverified credential may be invented, so it creates no token keys until it has a rate limit to share.
	// The partition of a workspace has no credential.
	if p := c.partition; !p.IsVerified() && p.credential != "" && request.Interval == 0 && request.Estimate.Version == 0 {
		c.sync()
		return response, false
	}
	response, update, ok := c.redis.TakeTokens(c.getState(), request)
	c.applyUpdate(update)
	return response, ok
}

// logUnverifiedToken adds a call to the shared token log, from which TakeTokens omitted it because the credential was unverified.
// Otherwise an estimate from the first burst would be one call per window below the quota.
func (c *coordinator) logUnverifiedToken() {
	if c.partition.cache.limits.Rate == 0 { // With a rate limit, TakeTokens omits none.
		c.TakeTokens(ratelimit.TokenRequest{Count: 1})
	}
}

// ReturnToken implements ratelimit.TokenStore.
func (c *coordinator) ReturnToken(token ratelimit.TokenTime) {
	c.applyUpdate(c.redis.ReturnToken(c.getState(), token))
}

// RemoveThrottledToken implements ratelimit.TokenStore.
func (c *coordinator) RemoveThrottledToken(token ratelimit.TokenTime) (remaining []ratelimit.TokenTime, ok bool) {
	remaining, update := c.redis.RemoveThrottledToken(c.getState(), token)
	c.applyUpdate(update)
	return remaining, len(remaining) > 0
}
