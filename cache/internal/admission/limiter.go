// Package admission limits the provider calls and the memory of unverified credentials.
//
// Anyone can invent a credential, so a limit for each credential does not bound them. Instead, all unverified
// credentials of a provider share one [Limiter], a semaphore from which each fetch needs a permit. A fetch that
// the provider accepts frees its permit immediately. A rejected fetch frees it after a delay. So invalid credentials
// are limited to 50 calls a second, and valid ones are not rate limited.
//
// # Invariants
//
//   - Each permit from [Credential.Acquire] is passed to [Credential.Release] exactly once.
//   - A wait times out only during a flood, which is while rejections occupy over half of MinPermits.
//   - A credential holds at most maxPermitsPerCredential permits.
//
// # Lock order
//
// Limiter.mu is held while Acquire calls needsPermit, and so precedes the locks that needsPermit takes.
// RecentSet.mu is a leaf: no lock is acquired while it is held.
package admission

import (
	"context"
	"slices"
	"sort"
	"sync"
	"time"

	"switchboard/telemetry"
)

const (
	// MinPermits is a Limiter's initial capacity. It grows up to maxPermits while the provider accepts new credentials.
	MinPermits = 64
	maxPermits = 2048
	// capacityStep is the number of permits that an accepted fetch adds, and a rejected fetch removes.
	capacityStep = 3
	// maxPermitsPerCredential lets a caller's first query fetch its lists concurrently.
	maxPermitsPerCredential = 4
	// RejectionInterval is the time between the releases of two rejected fetches' permits.
	RejectionInterval = 20 * time.Millisecond
	maxReleaseDelay   = MinPermits * RejectionInterval
	// floodTimeout is how long Acquire waits during a flood.
	floodTimeout = 2 * time.Second
)

// Limiter is the semaphore for one provider.
type Limiter struct {
	metrics *telemetry.Metrics

	mu                  sync.Mutex
	capacity, usedCount int
	lastReleaseAt       time.Time // when the most recently rejected fetch frees its permit
	// queues are served round-robin, each in order of waiter.since. A subscription retries for as long as it
	// is open, so in a single queue those with invalid credentials would all stay ahead of a new caller.
	queues    [queueCount][]*waiter
	nextQueue queueIndex
}

// queueIndex selects one of Limiter.queues.
type queueIndex int

const (
	requestQueue queueIndex = iota // fetches that a client's request has started or joined
	retryQueue                     // fetches that the gateway repeats for an open subscription, after floodTimeout
	queueCount
)

// Credential is one credential's state in a Limiter. It must not be copied after first use.
type Credential struct {
	limiter *Limiter

	// Guarded by Limiter.mu.
	permitCount, waiterCount int
	queue                    queueIndex // for the next waiter
	// waitingSince is the time of the first Acquire since the last grant. It survives a timeout,
	// so a caller that retries with the same credential precedes a flood of new credentials.
	waitingSince time.Time
}

// waiter is one call of Acquire.
type waiter struct {
	credential *Credential
	since      time.Time
	maxCount   int
	result     chan Grant // buffered; written once, when the waiter leaves the queues

	// Guarded by Limiter.mu.
	queue    queueIndex
	deadline time.Time // applies only during a flood
}

// Grant is the result of Acquire.
type Grant struct {
	PermitCount int
	TimedOut    bool
	// ShouldRetain is set if a client's request timed out. The caller should then keep the
	// Credential in memory for the client's retry. A subscription keeps its own reference.
	ShouldRetain bool
}

// Outcome is how a fetch that held a permit ended.
type Outcome int

const (
	Accepted Outcome = iota
	Rejected         // any failure, because an outage or a 429 does not show that the credential is valid
	Canceled         // no call was made
)

// NewLimiter returns a Limiter with MinPermits free permits.
func NewLimiter(metrics *telemetry.Metrics) *Limiter {
	return &Limiter{metrics: metrics, capacity: MinPermits}
}

// NewCredential returns the state for a credential that has no permits.
func (l *Limiter) NewCredential() Credential { return Credential{limiter: l} }

// Acquire waits for between 1 and maxCount permits. It returns none if ctx ends,
// the wait times out, needsPermit returns false or ReleaseWaiters is called.
func (c *Credential) Acquire(ctx context.Context, maxCount int, needsPermit func() bool) Grant {
	w := c.enqueueWaiter(maxCount, needsPermit)
	for timeout := floodTimeout; ; {
		select {
		case grant := <-w.result:
			return grant
		case <-ctx.Done():
		case <-time.After(timeout):
		}
		timeout = c.limiter.expireWaiter(w, ctx.Err() != nil)
	}
}

// expireWaiter ends the wait of w if it is canceled, or past its deadline during a flood. It returns when to check again.
func (l *Limiter) expireWaiter(w *waiter, isCanceled bool) (timeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	index, isFlood := slices.Index(l.queues[w.queue], w), time.Until(l.lastReleaseAt) > maxReleaseDelay/2
	switch remaining := time.Until(w.deadline); {
	case index < 0: // w.result already has a Grant.
	case isCanceled:
		l.removeWaiter(w.queue, index).result <- Grant{}
	case isFlood && remaining > 0:
		return remaining
	case isFlood:
		w.credential.queue = retryQueue
		l.removeWaiter(w.queue, index).result <- Grant{TimedOut: true, ShouldRetain: w.queue == requestQueue}
	}
	return floodTimeout
}

func (c *Credential) enqueueWaiter(maxCount int, needsPermit func() bool) *waiter {
	l := c.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.waitingSince.IsZero() {
		c.waitingSince = time.Now()
	}
	w := &waiter{credential: c, since: c.waitingSince, maxCount: maxCount, result: make(chan Grant, 1)}
	// The check must be under l.mu, or a wakeup could be lost:
	//
	//  1. The caller finds that it needs a permit.
	//  2. Another fetch verifies the credential, and its ReleaseWaiters finds no waiter.
	//  3. The caller enqueues w, and waits for a permit that it no longer needs.
	if !needsPermit() {
		w.result <- Grant{}
		return w
	}
	l.insertWaiter(w, c.queue)
	l.grantPermits()
	return w
}

// Promote moves the current and future waiters of c to requestQueue. It is called for each request from a client.
func (c *Credential) Promote() {
	l := c.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.queue == requestQueue {
		return
	}
	c.queue = requestQueue
	for _, w := range l.removeWaitersOf(c, retryQueue) {
		l.insertWaiter(w, requestQueue)
	}
}

// ReleaseWaiters makes the pending Acquire calls of c return no permits. It is called when c no longer needs any.
func (c *Credential) ReleaseWaiters() {
	l := c.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	for queue := range queueCount {
		for _, w := range l.removeWaitersOf(c, queue) {
			w.result <- Grant{}
		}
	}
}

// Release returns one permit.
func (c *Credential) Release(outcome Outcome) {
	l := c.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	c.permitCount--
	switch outcome {
	case Accepted:
		l.metrics.UnverifiedAccepted.Inc()
		l.capacity = min(l.capacity+capacityStep, maxPermits)
		l.usedCount--
	case Rejected:
		l.metrics.UnverifiedRejected.Inc()
		l.capacity = max(l.capacity-capacityStep, MinPermits)
		l.scheduleRelease()
	case Canceled:
		l.usedCount--
	}
	l.grantPermits()
}

// TryCharge occupies a permit for as long as a rejected fetch would. It returns false if none is free.
func (c *Credential) TryCharge() bool {
	l := c.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.usedCount >= l.capacity {
		return false
	}
	l.usedCount++
	l.scheduleRelease()
	return true
}

// The remaining methods require l.mu.

// scheduleRelease frees one permit RejectionInterval after the previously scheduled one, and within maxReleaseDelay.
func (l *Limiter) scheduleRelease() {
	now := time.Now()
	delay := min(max(l.lastReleaseAt.Sub(now), 0)+RejectionInterval, maxReleaseDelay)
	l.lastReleaseAt = now.Add(delay)
	time.AfterFunc(delay, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.usedCount--
		l.grantPermits()
	})
}

// grantPermits serves the queues round-robin, until no permit is free or no waiter is eligible.
func (l *Limiter) grantPermits() {
	for emptyCount := queueIndex(0); l.usedCount < l.capacity && emptyCount < queueCount; l.nextQueue = (l.nextQueue + 1) % queueCount {
		if emptyCount++; l.grantFirstWaiter(l.nextQueue) {
			emptyCount = 0
		}
	}
	if l.usedCount == 0 { // The limiter is idle: reset its capacity, and free the queues' arrays.
		l.capacity, l.queues = MinPermits, [queueCount][]*waiter{}
	}
}

// grantFirstWaiter gives permits to the first waiter whose credential has fewer than maxPermitsPerCredential, if there is one.
func (l *Limiter) grantFirstWaiter(queue queueIndex) (found bool) {
	index := slices.IndexFunc(l.queues[queue], func(w *waiter) bool { return w.credential.permitCount < maxPermitsPerCredential })
	if index < 0 {
		return false
	}
	w := l.removeWaiter(queue, index)
	count := min(w.maxCount, maxPermitsPerCredential-w.credential.permitCount, l.capacity-l.usedCount)
	l.usedCount += count
	w.credential.permitCount += count
	w.credential.waitingSince = time.Time{}
	w.result <- Grant{PermitCount: count}
	return true
}

func (l *Limiter) insertWaiter(w *waiter, queue queueIndex) {
	w.queue, w.deadline = queue, time.Now().Add(floodTimeout)
	waiters := l.queues[queue]
	index := sort.Search(len(waiters), func(i int) bool { return waiters[i].since.After(w.since) })
	l.queues[queue] = slices.Insert(waiters, index, w)
	w.credential.waiterCount++
	l.metrics.UnverifiedWaiting.Inc()
}

func (l *Limiter) removeWaiter(queue queueIndex, index int) *waiter {
	removed := l.queues[queue][index]
	l.queues[queue] = slices.Delete(l.queues[queue], index, index+1)
	removed.credential.waiterCount--
	l.metrics.UnverifiedWaiting.Dec()
	return removed
}

func (l *Limiter) removeWaitersOf(c *Credential, queue queueIndex) (removed []*waiter) {
	for index := len(l.queues[queue]) - 1; index >= 0 && c.waiterCount > 0; index-- {
		if l.queues[queue][index].credential == c {
			removed = append(removed, l.removeWaiter(queue, index))
		}
	}
	return removed
}
