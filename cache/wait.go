package cache

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"switchboard/internal/times"
	"switchboard/internal/wait"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

const (
	// fallbackTimeout is how long a read waits for a provider when there is a stale value to serve.
	fallbackTimeout = time.Second
	// shortFallbackTimeout replaces fallbackTimeout once that has elapsed for the same request and partition.
	// A query's levels are read one after another, and would otherwise wait a second each.
	shortFallbackTimeout = 50 * time.Millisecond
	// A survey stops waiting min(timeout/surveyMarginDivisor, maxSurveyMargin) before the deadline,
	// which leaves time for the reads that depend on its results.
	surveyMarginDivisor, maxSurveyMargin = 10, time.Second
)

// errSlow is the Result.Err of a value that is stale because fallbackTimeout elapsed.
var errSlow = &apierror.Error{Kind: apierror.Unavailable, Cause: "did not respond within 1 s"}

// Read is one Reader's wait for one fetch, or for all the fetches of a survey.
type Read struct {
	key       Key
	pending   *pendingReads
	fetch     *fetch // nil once the Read is done
	callbacks []func()

	isSingle         bool // It is for an item, and its request has fetched no other.
	isSurvey         bool
	remainingFetches []*fetch // of a survey; the first is fetch

	external <-chan struct{} // of StartExternal: closed when its load has returned, and nil once the Read is done
}

// OnDone registers a callback for the Reader.Wait that completes the Read. It must not be called once IsDone is true.
func (read *Read) OnDone(callback func()) { read.callbacks = append(read.callbacks, callback) }

// IsDone reports whether the Read has completed.
func (read *Read) IsDone() bool { return read.fetch == nil && read.external == nil }

// pendingReads are one Reader's Reads. Fetches notify it of changes, so a Read needs no goroutine or timer of its own.
type pendingReads struct {
	all            []*Read
	done           []*Read // completed, but their callbacks have not run
	itemCount      int
	nextTimeout    time.Time    // the earliest at which a Read may stop waiting
	slowPartitions []*Partition // for which fallbackTimeout has elapsed

	mu      sync.Mutex // acquired after fetchGroup.mu
	changed []*Read    // guarded by mu
	wake    chan struct{}
}

func (p *pendingReads) addTimeout(timeout time.Time) {
	if timeout.Before(p.nextTimeout) {
		p.nextTimeout = timeout
	}
}

func (r *Reader) getPendingReads() *pendingReads {
	if r.pending == nil {
		r.pending = &pendingReads{nextTimeout: r.deadline, wake: make(chan struct{}, 1)}
	}
	return r.pending
}

// StartFetch returns a Read for each key that Resource.Get missed. keys must be distinct.
// It costs one round trip to Redis for each partition.
func (r *Reader) StartFetch(keys []Key) []*Read {
	pending := r.getPendingReads()
	reads := make([]*Read, len(keys))
	byPartition := map[*Partition][]*Read{}
	for i, key := range keys {
		reads[i] = &Read{key: key, pending: pending}
		byPartition[key.partition] = append(byPartition[key.partition], reads[i])
		if !key.resource.policy().IsList {
			pending.itemCount++
		}
	}
	for partition, batch := range byPartition {
		r.attachReads(partition, batch)
	}
	pending.all = append(pending.all, reads...)
	return reads
}

// attachReads makes each Read a waiter of its key's fetch, and starts the fetches that do not exist yet.
func (r *Reader) attachReads(p *Partition, reads []*Read) {
	r.addInput(p)
	keys := make([]Key, len(reads))
	for i, read := range reads {
		keys[i], read.isSingle = read.key, r.pending.itemCount == 1
	}
	if r.checkDeadline() {
		if !r.isCanceled() {
			r.startDetachedFetches(keys)
		}
		for _, read := range reads {
			read.fail(r, p.getEntry(read.key.digest), apierror.ErrTimeout)
		}
		return
	}
	now := time.Now()
	p.fetches.join(r.ctx, keys, r.getFlowKey(), func(i int, f *fetch) {
		if !f.lastRequestedAt.IsZero() {
			r.cache.options.Metrics.SavedBySharedFetch.Inc()
		}
		reads[i].fetch = f
		f.addRead(reads[i])
		f.recordRequestTime(r.startTime, now)
		reads[i].notify()
	})
}

// Prefetch fetches keys of one partition at background priority, in order. The fetches continue for detachedTimeout after
// the last Prefetch, whether or not the caller waits. If the queue is full the last keys are skipped, until a later Prefetch.
//
// The Read completes when each fetch has completed or timed out (see checkWaitLimits), or shortly before the deadline.
// It is nil if that is already the case.
func (r *Reader) Prefetch(keys []Key) *Read {
	fetches := r.startDetachedFetches(keys)
	if len(fetches) == 0 {
		return nil
	}
	read := &Read{key: keys[0], pending: r.getPendingReads(), isSurvey: true, remainingFetches: fetches}
	if read.advanceSurvey(r); read.IsDone() {
		return nil
	}
	r.pending.all = append(r.pending.all, read)
	return read
}

func (r *Reader) startDetachedFetches(keys []Key) []*fetch {
	if len(keys) == 0 {
		return nil
	}
	p, now := keys[0].partition, time.Now()
	return p.fetches.join(r.ctx, keys, r.getFlowKey(), func(_ int, f *fetch) {
		f.detached = f.detached || p.fetches.hasQueueCapacity()
		f.recordRequestTime(r.startTime, now)
	})
}

// getFlowKey numbers the Reader's operation on first use, so that a warm request does not write to a shared counter.
func (r *Reader) getFlowKey() ratelimit.FlowKey {
	if r.flowKey.Operation == 0 {
		r.flowKey.Operation = r.cache.operationCount.Add(1)
	}
	return r.flowKey
}

// recordRequestTime advances f.lastRequestedAt to the request's startTime, but to no earlier than now - detachedTimeout/2.
func (f *fetch) recordRequestTime(startTime, now time.Time) {
	f.lastRequestedAt = times.Latest(f.lastRequestedAt, times.Latest(startTime, now.Add(-detachedTimeout/2)))
	if f.firstRequestedAt.IsZero() {
		f.firstRequestedAt = now
	}
}

// notify makes Reader.Wait check read's fetch again. It may be called from any goroutine.
func (read *Read) notify() {
	read.pending.mu.Lock()
	read.pending.changed = append(read.pending.changed, read)
	read.pending.mu.Unlock()
	wait.Notify(read.pending.wake)
}

// Wait blocks until at least one Read has completed, and runs the callbacks of all that have. Every Read completes by the deadline.
func (r *Reader) Wait() {
	r.scheduleRenewals()
	pending := r.pending
	for len(pending.done) == 0 {
		reads := pending.all
		select {
		case <-pending.wake:
			pending.mu.Lock()
			reads, pending.changed = pending.changed, nil
			pending.mu.Unlock()
		case <-time.After(time.Until(pending.nextTimeout)):
			pending.nextTimeout = r.deadline
		case <-r.ctx.Done():
		}
		r.now = r.cache.now()
		for _, read := range reads {
			switch {
			case read.IsDone():
			case read.external != nil:
				read.checkExternal(r)
			case !read.isSurvey:
				read.checkFetch(r)
			default:
				if read.advanceSurvey(r); read.IsDone() {
					pending.done = append(pending.done, read)
				}
			}
		}
	}
	done := pending.done
	pending.done = nil
	for _, read := range done {
		for _, callback := range read.callbacks {
			callback()
		}
		read.callbacks = nil
	}
	if r.isSlow() {
		r.expiries.markExpired(r.now)
	}
}

// checkFetch completes read if its fetch has completed or timed out.
func (read *Read) checkFetch(r *Reader) {
	f, p, policy := read.fetch, read.key.partition, read.key.freshnessPolicy
	switch state := f.getState(); {
	case state.result != nil:
		read.succeed(r, state.result)
	case p.isFresh(state.cachedEntry, policy): // The fetch continues for a waiter with a stricter policy.
		read.succeed(r, state.cachedEntry)
	case state.failure != nil:
		read.fail(r, state.cachedEntry, state.failure)
	case r.checkDeadline():
		err := apierror.ErrOverloaded
		if !f.isAwaitingCapacity.Load() {
			err = f.request.DeadlineError()
		}
		read.fail(r, state.cachedEntry, err)
	case state.stage == stageComplete: // Its other waiters had left, and it was canceled just as read joined.
		read.leaveFetch(false)
		r.attachReads(p, []*Read{read})
	default:
		if err := r.checkWaitLimits(f, state, p.isUsable(state.cachedEntry, policy) && state.cachedEntry.value != nil); err != nil {
			read.fail(r, state.cachedEntry, err)
		}
	}
}

// advanceSurvey attaches a survey's Read to the first of its fetches that it should still wait for. If there is none, read is done.
func (read *Read) advanceSurvey(r *Reader) {
	p, policy := read.key.partition, read.key.freshnessPolicy
	deadline := r.deadline.Add(-min(r.deadline.Sub(r.startTime)/surveyMarginDivisor, maxSurveyMargin))
	shouldWait := func(f *fetch) bool {
		state := f.getState()
		return state.stage != stageComplete && !p.isFresh(state.cachedEntry, policy) && r.checkWaitLimits(f, state, p.isUsable(state.cachedEntry, policy)) == nil
	}
	for ; len(read.remainingFetches) > 0 && !r.checkDeadline() && time.Now().Before(deadline); read.remainingFetches = read.remainingFetches[1:] {
		f := read.remainingFetches[0]
		if read.fetch != f {
			read.leaveFetch(false)
			if !shouldWait(f) {
				continue
			}
			read.fetch = f
			p.fetches.mu.Lock()
			f.addRead(read)
			p.fetches.mu.Unlock()
		}
		if shouldWait(f) { // f may have changed before addRead, without a notification.
			read.pending.addTimeout(deadline)
			return
		}
	}
	read.leaveFetch(false)
	read.remainingFetches = nil
}

// checkWaitLimits returns nil while a Read should wait for f, which has not completed. With a stale value (hasFallback),
// it stops waiting in any cooldown or after fallbackTimeout. Without one, it stops only in a cooldown that outlasts the deadline.
func (r *Reader) checkWaitLimits(f *fetch, state fetchState, hasFallback bool) *apierror.Error {
	if cooldown := f.partition.limiter.CooldownError(); cooldown != nil && (hasFallback || cooldown.RetryAt.After(r.deadline)) &&
		(state.stage == stageWaiting || f.request.NeedsToken()) {
		return cooldown
	}
	if !hasFallback {
		return nil
	}
	timeout, isSlowPartition := fallbackTimeout, slices.Contains(r.pending.slowPartitions, f.partition)
	if isSlowPartition {
		timeout = shortFallbackTimeout
	}
	if deadline := state.firstRequestedAt.Add(timeout); time.Now().Before(deadline) {
		r.pending.addTimeout(deadline)
		return nil
	}
	if !isSlowPartition {
		r.pending.slowPartitions = append(r.pending.slowPartitions, f.partition)
	}
	if err := f.request.DeadlineError(); err.IsCooldown() {
		return err
	}
	return errSlow
}

// succeed completes read with e, which has a value or a denial.
func (read *Read) succeed(r *Reader, e *entry) {
	key := &read.key
	read.complete(r, false)
	asOf := r.cache.toMonotonic(r.startTime)
	if r.isSlow() {
		asOf = r.now
	}
	if e.value != nil && asOf-e.fetchedMonotonic > max(key.maxAge, monotonicTime(fallbackTimeout)) { // The call took longer than maxAge.
		r.recordFailure(key, e.toStaleResult(errSlow))
		return
	}
	if result := r.recordResponse(key, e); result.Expiry != 0 {
		r.expiries.addUnused(&trackedValue{key: *key, value: e.value})
	}
	if e.value != nil {
		r.recordUse(key, e, key.partition.getExpiry(e, key.freshnessPolicy))
	}
}

// fail completes read with cachedEntry's value if that is usable, and otherwise with only err.
func (read *Read) fail(r *Reader, cachedEntry *entry, err *apierror.Error) {
	read.complete(r, !r.isCanceled())
	r.recordFailure(&read.key, read.key.partition.getFallbackResult(cachedEntry, read.key.freshnessPolicy, err))
}

func (read *Read) complete(r *Reader, detach bool) {
	read.leaveFetch(detach)
	r.validity.Reads++
	read.pending.done = append(read.pending.done, read)
}

// leaveFetch removes read from its fetch's waiters. With detach, the fetch continues even if it has no others.
func (read *Read) leaveFetch(detach bool) {
	if read.fetch != nil {
		read.fetch.removeRead(read, detach)
		read.fetch = nil
	}
}

// checkDeadline reports whether the request is canceled or past its deadline.
// If so, its results must not be shared with another request, which could still wait.
func (r *Reader) checkDeadline() (hasPassed bool) {
	if hasPassed = r.ctx.Err() != nil || !time.Now().Before(r.deadline); hasPassed {
		r.shareUntil = min(r.shareUntil, r.now)
	}
	return hasPassed
}

// isCanceled distinguishes a canceled request from one that timed out, which is likely to be sent again.
func (r *Reader) isCanceled() bool { return errors.Is(r.ctx.Err(), context.Canceled) }
