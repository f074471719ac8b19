package ratelimit

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// Limits apply to each credential.
type Limits struct {
	Concurrency int           // the maximum number of calls in flight on this replica
	Rate        float64       // the maximum calls per second over all replicas; 0 for no maximum
	NegativeTTL time.Duration // how long a 401, 403 or 404 is assumed to remain true
	Backlog     *Backlog      // may be nil, or shared between limiters
}

// backgroundConcurrency is the maximum number of calls in flight that no caller waits for.
func (l Limits) backgroundConcurrency() int { return (l.Concurrency + 1) / 2 }

// Backlog counts queued requests by Priority.
type Backlog [PriorityCount]atomic.Int64

// Coordinator connects a Limiter to the same credential's limiters on other replicas.
// Each of its methods, including those of TokenStore, passes their BackoffState to Limiter.MergeBackoff.
type Coordinator interface {
	TokenStore
	// PublishBackoff sends a changed BackoffState to the other replicas.
	PublishBackoff(BackoffState)
	// SyncBackoff exchanges the BackoffState with the other replicas.
	SyncBackoff()
}

// Limiter is the rate limiter and queue for one credential at one provider.
// Its 429s delay another credential only if both share a Workspace's tokenSource.
type Limiter struct {
	limits           Limits
	coordinator      Coordinator // may be nil
	id               uint64      // see TokenRequest.LimiterID
	ownSource        tokenSource // used unless selectTokenSource selects the workspace's
	workspace        atomic.Pointer[Workspace]
	sharesQuotaUntil atomic.Int64 // Unix nanoseconds; see selectTokenSource

	mu        sync.Mutex // guards the fields below, and the mutable fields of each QueuedRequest and tokenBatch
	backoff   BackoffState
	queue     requestQueue
	lastOrder int64 // the highest queuePosition.order that SetPriority has assigned

	// The dispatcher's state.
	wakeup            chan struct{} // nil if and only if the dispatcher is not running
	inFlightCount     int           // tokens that requests hold, plus len(unusedTokens)
	overdueCount      int           // the part of inFlightCount that is overdue
	unusedTokens      []*token      // granted but not needed; the dispatcher reassigns or returns them
	nextTakeAt        time.Time     // the tokenSource has no token before this time
	requestedPriority Priority      // of the latest TokenRequest

	// Measurements from completed calls.
	slowStart     slowStart
	latency       time.Duration // an exponential moving average
	backoffCount  int           // cooldowns since the last accepted call
	lastBackoffAt time.Time     // the start of the latest of those cooldowns
	failureCount  int           // calls that failed as Unavailable since the last accepted call
}

// NewLimiter returns a Limiter with no cooldown and no estimate. coordinator may be nil.
func NewLimiter(limits Limits, coordinator Coordinator) *Limiter {
	if limits.Backlog == nil {
		limits.Backlog = new(Backlog)
	}
	return &Limiter{limits: limits, coordinator: coordinator, id: rand.Uint64(), ownSource: tokenSource{maxRate: limits.Rate, sharedStore: coordinator}}
}

// Stats are a Limiter's throughput and queue lengths.
type Stats struct {
	PerSecond   float64            // background calls per second; over all replicas if RateLimited
	RateLimited bool               // PerSecond is bound by a quota or Limits.Rate, and not by latency
	Latency     time.Duration      // the average of recent calls; 0 before the first
	Queued      [PriorityCount]int // on this replica
}

// Stats returns an estimate that is based on the calls so far.
func (l *Limiter) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	latencyBound := float64(l.limits.backgroundConcurrency()) / max(l.latency, time.Millisecond).Seconds()
	source := l.selectTokenSource()
	estimate := source.getEstimate()
	likelyRate := max(estimate.Rate, estimate.allowedRate()/2) // A probe's rate is unconfirmed, so only half of it counts.
	rateBound := min(source.getRateLimit(estimate), likelyRate)
	return Stats{PerSecond: min(latencyBound, rateBound), RateLimited: rateBound < latencyBound, Latency: l.latency, Queued: l.queue.sizes}
}
