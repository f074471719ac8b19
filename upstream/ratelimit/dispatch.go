package ratelimit

import (
	"time"

	"switchboard/internal/wait"
)

const (
	// outageCallInterval is the minimum time between background calls during an outage.
	outageCallInterval = 100 * time.Millisecond
	// Concurrency/reservedSlotDivisor slots are reserved for PriorityList and PrioritySingle.
	reservedSlotDivisor = 16
	// Up to Concurrency/overflowSlotDivisor slots replace the background slots that overdue calls hold.
	overflowSlotDivisor = 4
)

// The methods in this file require l.mu, except runDispatcher, which acquires it.

func (l *Limiter) enqueue(r *QueuedRequest) {
	l.queue.push(r)
	l.limits.Backlog[r.priority].Add(1)
	if r.priority < l.requestedPriority {
		l.nextTakeAt = time.Time{} // A new TokenRequest makes the other replicas yield to the higher priority.
	}
	l.ensureDispatcher()
}

func (l *Limiter) dequeue(r *QueuedRequest) (wasQueued bool) {
	if !r.isQueued() {
		return false
	}
	l.queue.remove(r)
	l.limits.Backlog[r.priority].Add(-1)
	if _, hasRequests := l.queue.getNextPriority(); !hasRequests {
		l.wakeDispatcher() // It can exit now, even during a cooldown.
	}
	return true
}

// ensureDispatcher starts the dispatcher, or wakes it if it is running.
func (l *Limiter) ensureDispatcher() {
	if l.wakeup != nil {
		l.wakeDispatcher()
		return
	}
	l.wakeup = make(chan struct{}, 1)
	go l.runDispatcher()
}

// wakeDispatcher interrupts sleepUntil. It does nothing if the dispatcher is not running.
func (l *Limiter) wakeDispatcher() { wait.Notify(l.wakeup) }

// runDispatcher grants tokens until the queue is empty. It releases l.mu only in runUnlocked,
// and evaluates every condition again after each step.
func (l *Limiter) runDispatcher() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		now := time.Now()
		priority, hasRequests := l.queue.getNextPriority()
		blockingErr, sinceLastSend := l.getBlockingError(now), now.Sub(l.slowStart.lastSentAt)
		switch {
		case len(l.unusedTokens) > 0:
			l.recycleUnusedTokens(hasRequests && blockingErr == nil && l.queue.findUnstalled(priority) != nil)
		case !hasRequests:
			l.wakeup = nil
			return
		case blockingErr != nil && blockingErr.IsCooldown():
			l.sleepUntil(blockingErr.RetryAt)
		case blockingErr != nil: // After a 401, requests start with a nil token, and AcquireToken returns the error.
			l.assignTokens(make([]*token, l.queue.sizes[priority]))
		case l.getAvailableConcurrency(priority) <= 0:
			if sinceLastSend < burstGap {
				l.sleepUntil(l.slowStart.lastSentAt.Add(burstGap))
			} else {
				l.slowStart.presumeAccepted(l.inFlightCount, now)
			}
		case priority != PriorityList && now.Before(l.slowStart.batchDeadline):
			l.sleepUntil(l.slowStart.batchDeadline)
		case l.isSlowedByOutage(priority) && sinceLastSend < outageCallInterval:
			l.sleepUntil(l.slowStart.lastSentAt.Add(outageCallInterval))
		case now.Before(l.nextTakeAt):
			l.sleepUntil(l.nextTakeAt)
		default:
			l.takeTokens(priority)
		}
	}
}

// runUnlocked releases l.mu while f runs.
func (l *Limiter) runUnlocked(f func()) {
	l.mu.Unlock()
	defer l.mu.Lock()
	f()
}

// sleepUntil returns at deadline, or earlier after wakeDispatcher.
func (l *Limiter) sleepUntil(deadline time.Time) {
	wakeup := l.wakeup
	l.runUnlocked(func() {
		select {
		case <-wakeup:
		case <-time.After(time.Until(deadline)):
		}
	})
}

// getAvailableConcurrency returns how many more calls of this priority may be sent now. Lower priorities have lower
// limits, so that background calls leave slots for callers, and a fan-out whose calls hang leaves slots for single reads.
func (l *Limiter) getAvailableConcurrency(priority Priority) int {
	concurrency, window := l.limits.Concurrency, l.slowStart.congestionWindow()
	switch {
	case priority == PriorityList:
		return concurrency - l.inFlightCount
	case priority == PrioritySingle:
		return min(concurrency, window) - l.inFlightCount
	case !l.queue.isBackground(priority):
		return min(concurrency-concurrency/reservedSlotDivisor, window) - l.inFlightCount
	}
	available := min(l.limits.backgroundConcurrency(), window) - l.inFlightCount
	overflow := min(l.overdueCount, concurrency/overflowSlotDivisor)
	if available <= 0 && available+overflow > 0 && l.queue.findUnstalled(priority) != nil {
		return 1 // A stalled request must not get an overflow slot, and only one request is known not to be stalled.
	}
	return available
}

// isSlowedByOutage reports whether calls of this priority are sent one at a time, outageCallInterval apart.
func (l *Limiter) isSlowedByOutage(priority Priority) bool {
	return l.failureCount >= outageFailureCount && l.queue.isBackground(priority)
}

// takeTokens requests tokens for the queued requests of this priority. It assigns those that it gets, or sets l.nextTakeAt.
func (l *Limiter) takeTokens(priority Priority) {
	request := TokenRequest{LimiterID: l.id, Priority: priority, Count: min(l.getAvailableConcurrency(priority), l.queue.sizes[priority])}
	request.Interval = getRecoveryInterval(l.backoff.getTimeSinceRateLimit(time.Now()))
	if l.isSlowedByOutage(priority) {
		request.Count = 1
	}
	source := l.selectTokenSource()
	sharesQuota := source != &l.ownSource
	if sharesQuota {
		request.Priority = min(priority, PrioritySingle) // Between credentials only lists have precedence, so none can starve another.
	}
	var tokens []*token
	var delay time.Duration
	l.requestedPriority = priority
	l.runUnlocked(func() {
		tokens, delay = source.takeTokens(request)
		if delay > 0 {
			l.detectSharedQuota(delay)
		}
		if len(tokens) > 0 && sharesQuota && l.coordinator != nil {
			l.coordinator.SyncBackoff() // The workspace's TokenStore does not report this credential's BackoffState.
		}
	})
	// The delay does not apply to a request of a higher priority that was enqueued while l.mu was released.
	if nextPriority, _ := l.queue.getNextPriority(); delay > 0 && nextPriority >= priority {
		l.nextTakeAt = time.Now().Add(delay)
	}
	if len(tokens) > 0 {
		l.slowStart.recordSend(time.Now(), l.inFlightCount == 0)
		l.inFlightCount += len(tokens)
		l.assignTokens(tokens)
	}
}

// assignTokens gives each token to the next request in the queue, and starts or unblocks that request.
func (l *Limiter) assignTokens(tokens []*token) {
	var startFuncs []func()
	for _, t := range tokens {
		r := l.queue.pop()
		if r == nil {
			l.unusedTokens = append(l.unusedTokens, t)
			continue
		}
		l.limits.Backlog[r.priority].Add(-1)
		r.setToken(t)
		if r.granted != nil {
			close(r.granted)
		} else {
			startFuncs = append(startFuncs, r.start)
		}
	}
	l.runUnlocked(func() {
		for _, start := range startFuncs {
			start()
		}
	})
}

// recycleUnusedTokens assigns each unused token again if canReassign is true and it has not expired. It returns the others to their source.
func (l *Limiter) recycleUnusedTokens(canReassign bool) {
	var reassigned, returned []*token
	for _, t := range l.unusedTokens {
		if canReassign && time.Now().Before(t.expiresAt) {
			reassigned = append(reassigned, t)
			continue
		}
		returned = append(returned, t)
		l.releaseSlot(t)
	}
	l.unusedTokens = nil
	l.assignTokens(reassigned)
	l.runUnlocked(func() {
		for _, t := range returned {
			t.returnToSource()
		}
	})
}

// releaseSlot frees the concurrency slot that t occupied.
func (l *Limiter) releaseSlot(t *token) {
	l.inFlightCount--
	l.slowStart.recordTokenEnd(t.batch)
}
