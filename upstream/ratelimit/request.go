package ratelimit

import (
	"context"
	"errors"
	"time"

	"switchboard/internal/times"
	"switchboard/upstream/apierror"
)

// A call is overdue after overdueLatencyMultiple times the average latency, and at least burstGap.
const overdueLatencyMultiple = 4

// ErrNoToken means that a cooldown interrupted a request's first call, before or after it was sent.
// The owner should Enqueue it again, so that it holds no goroutine while it waits.
var ErrNoToken = errors.New("the request must be queued for another rate-limit token")

// QueuedRequest represents one fetch, which may need several calls, at its credential's Limiter.
type QueuedRequest struct {
	Credential string
	// Targets must be set before Enqueue.
	Targets Targets
	// ReserveMemory, if set, blocks until there is memory to decode byteCount bytes of responses in total.
	ReserveMemory func(ctx context.Context, byteCount int) error
	// SentAt is when the first completed call was sent, so the fetched data is no older. Retried attempts do not count.
	SentAt time.Time
	// Size is the total number of bytes in the successful responses.
	Size int64

	limiter *Limiter
	start   func()

	// The fields below are guarded by limiter.mu.
	queuePosition
	token         *token        // held from when it is assigned until RecordResult or ReleaseToken
	overdueTimer  *time.Timer   // runs markOverdue for token
	isOverdue     bool          // token is counted in Limiter.overdueCount
	wasThrottled  bool          // the latest call started or extended a cooldown
	sinceCooldown time.Duration // BackoffState.getTimeSinceRateLimit when the latest call was sent
	granted       chan struct{} // set while waitForToken blocks; the dispatcher closes it instead of calling start
}

// NewRequest returns a request with PriorityList. After Enqueue, start is called when the request has a token or the
// credential has received a 401. start must not block, and must lead to AcquireToken or ReleaseToken.
// If start is nil, the owner does not call Enqueue, and AcquireToken blocks instead.
func (l *Limiter) NewRequest(credential string, start func()) *QueuedRequest {
	return &QueuedRequest{limiter: l, Credential: credential, start: start}
}

// SetPriority sets the priority and flow of requests, and orders them as in the slice. A request that is already queued
// at that priority moves only if its present operation is larger, so that a small operation never waits behind a large one.
func (l *Limiter) SetPriority(requests []*QueuedRequest, priority Priority, flow FlowKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range requests {
		if !r.isQueued() || r.priority != priority || r.operationQueue.Len() > len(requests) {
			l.lastOrder++
			r.setPosition(queuePosition{priority: priority, flow: flow, order: l.lastOrder})
		}
	}
}

// SetRenewalPriority sets PriorityRenewal, at which a client's requests are ordered by the expiry of their cached data.
// isAwaited means that a caller is waiting for the renewal.
func (r *QueuedRequest) SetRenewalPriority(client string, expiry time.Time, isAwaited bool) {
	r.limiter.mu.Lock()
	defer r.limiter.mu.Unlock()
	position := queuePosition{priority: PriorityRenewal, flow: FlowKey{Client: client}, order: expiry.UnixNano(), isAwaited: isAwaited}
	if r.priority != position.priority || position.order < r.order || r.isAwaited != isAwaited {
		r.setPosition(position)
	}
}

// setPosition requires limiter.mu. A queued request stays queued.
func (r *QueuedRequest) setPosition(position queuePosition) {
	if r.limiter.dequeue(r) {
		defer r.limiter.enqueue(r)
	}
	r.queuePosition = position
}

// Enqueue adds requests to the queue. It does not block.
func (l *Limiter) Enqueue(requests ...*QueuedRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range requests {
		l.enqueue(r)
	}
}

// Dequeue reverses Enqueue. It returns false if r is not queued, or has already been started.
func (r *QueuedRequest) Dequeue() bool {
	r.limiter.mu.Lock()
	defer r.limiter.mu.Unlock()
	return r.granted == nil && r.limiter.dequeue(r)
}

// AcquireToken blocks until r holds a token and no cooldown is in effect. The owner must then send one call and
// call RecordResult. isRetry means that an earlier attempt had a transient failure; a cooldown does not count.
// If r has a start function, SentAt is zero and isRetry is false, it returns ErrNoToken instead of blocking.
// The other errors are ErrUnauthorized and ctx's.
func (r *QueuedRequest) AcquireToken(ctx context.Context, isRetry bool) error {
	l := r.limiter
	for {
		l.mu.Lock()
		now := time.Now()
		blockingErr, hasToken := l.getBlockingError(now), r.token != nil
		r.sinceCooldown = l.backoff.getTimeSinceRateLimit(now)
		l.mu.Unlock()
		if hasToken && blockingErr == nil && ctx.Err() == nil {
			return nil
		}
		r.ReleaseToken()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case blockingErr != nil && !blockingErr.IsCooldown():
			return blockingErr
		case r.start != nil && r.SentAt.IsZero() && !isRetry:
			return ErrNoToken
		}
		r.waitForToken(ctx)
	}
}

// waitForToken enqueues r, and blocks until the dispatcher dequeues it or ctx ends.
func (r *QueuedRequest) waitForToken(ctx context.Context) {
	l, granted := r.limiter, make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	r.granted = granted
	l.enqueue(r)
	l.runUnlocked(func() {
		select {
		case <-granted:
		case <-ctx.Done():
		}
	})
	r.granted = nil
	l.dequeue(r)
}

// ReleaseToken gives r's token, if it has one, back to the dispatcher for the next request.
func (r *QueuedRequest) ReleaseToken() {
	l := r.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.token != nil {
		l.unusedTokens = append(l.unusedTokens, r.token)
		r.setToken(nil)
		l.ensureDispatcher()
	}
}

// setToken assigns r.token, and updates the in-flight and overdue counts of r.Targets. It requires limiter.mu.
func (r *QueuedRequest) setToken(t *token) {
	l := r.limiter
	switch {
	case r.token == nil && t != nil:
		l.queue.inFlight.add(r.Targets, 1)
		r.overdueTimer = time.AfterFunc(max(burstGap, overdueLatencyMultiple*l.latency), func() { r.markOverdue(t) })
	case r.token != nil && t == nil:
		l.queue.inFlight.add(r.Targets, -1)
		r.overdueTimer.Stop()
		if r.isOverdue {
			l.queue.overdue.add(r.Targets, -1)
			l.overdueCount--
		}
		r.overdueTimer, r.isOverdue = nil, false
	}
	r.token = t
}

// markOverdue counts r's call as overdue, if r still holds t.
func (r *QueuedRequest) markOverdue(t *token) {
	l := r.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.token == t && !r.isOverdue {
		r.isOverdue = true
		l.queue.overdue.add(r.Targets, 1)
		l.overdueCount++
		l.wakeDispatcher()
	}
}

// NeedsToken reports whether r is queued, or is about to be queued again after a cooldown response.
func (r *QueuedRequest) NeedsToken() bool {
	r.limiter.mu.Lock()
	defer r.limiter.mu.Unlock()
	return r.token == nil && (r.isQueued() || r.wasThrottled)
}

// DeadlineError returns the error for a caller whose deadline has passed while it waited for r. That is a cooldown
// error if a cooldown or the rate limit has delayed r in the last second, and otherwise ErrTimeout.
func (r *QueuedRequest) DeadlineError() *apierror.Error {
	l, now := r.limiter, time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.token != nil || now.After(times.Latest(l.backoff.CooldownUntil, l.nextTakeAt).Add(time.Second)) {
		return apierror.ErrTimeout
	}
	return l.backoff.newCooldownError(times.Latest(l.backoff.CooldownUntil, now.Add(time.Second)))
}
