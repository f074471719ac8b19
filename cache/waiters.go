package cache

import (
	"cmp"
	"slices"
	"time"

	"switchboard/cache/internal/admission"
	"switchboard/upstream/ratelimit"
)

const (
	// detachedTimeout is how long a detached fetch continues after it was last requested.
	detachedTimeout = 2 * time.Minute
	// fetchWeight is the approximate size in bytes of a queued fetch.
	fetchWeight = 1024
	// minDetachedFetches is the number of fetches below which a partition may use the last quarter of the cache's capacity for them.
	minDetachedFetches = 256
)

// waiterSet records who needs a fetch, which determines its priority and when it is canceled.
//
// Everything in this file requires fetchGroup.mu, except removeRead and notifyCooldown, which acquire it.
type waiterSet struct {
	reads             map[*Read]struct{} // notified of each change to the fetch
	blockingReadCount int                // reads that block a field, which a survey's reads do not
	singleReadCount   int                // reads that are their request's only read, other than lists
	detached          bool               // The fetch continues without blocking reads, until detachedTimeout.
	mustBeNewerThan   time.Time          // set by a renewal: the fetch time of the entry to replace
	soleOwner         *fetchOwner        // nil unless every request for the fetch has had this owner
	isStartedByPoll   bool               // see Resource.Poll

	flowKey         ratelimit.FlowKey // of the latest request
	lastRequestedAt time.Time
	priority        ratelimit.Priority // as last set in the rate limiter
}

func (w *waiterSet) isNeeded() bool {
	return w.blockingReadCount > 0 || w.detached && time.Since(w.lastRequestedAt) < detachedTimeout
}

func (w *waiterSet) notifyReads() {
	for read := range w.reads {
		read.notify()
	}
}

func (w *waiterSet) addRead(read *Read) {
	if w.reads == nil {
		w.reads = map[*Read]struct{}{}
	}
	w.reads[read] = struct{}{}
	w.countRead(read, 1)
}

func (w *waiterSet) countRead(read *Read, delta int) {
	if !read.isSurvey {
		w.blockingReadCount += delta
	}
	if read.isSingle {
		w.singleReadCount += delta
	}
}

// removeRead ends read's wait. If detach is true the fetch continues, so that the caller's next request finds its result.
func (f *fetch) removeRead(read *Read, detach bool) {
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	delete(f.reads, read)
	f.countRead(read, -1)
	if f.stage == stageComplete {
		return
	}
	f.detached = f.detached || detach && f.group.hasQueueCapacity()
	if !f.cancelIfUnneeded() && !read.isSurvey {
		f.updatePriority()
	}
}

// cancelIfUnneeded reports whether it canceled f. A running fetch may have sent its call, so it is left to complete itself.
func (f *fetch) cancelIfUnneeded() bool {
	switch {
	case f.isNeeded():
		return false
	case f.stage != stageRunning:
		f.completeLocked(nil, nil)
	case f.cancel != nil:
		f.cancel()
	}
	return true
}

// hasQueueCapacity reports whether one more fetch may be detached, so that requests which return immediately cannot fill
// the memory. An unverified credential may detach none, and a verified one at most half of the cache's capacity.
func (g *fetchGroup) hasQueueCapacity() bool {
	c := g.partition.cache
	count, totalCount, capacity := len(g.byKey), int(c.fetchCount.Load()), int(c.options.Size/fetchWeight)
	return g.partition.IsVerified() && (count < minDetachedFetches && totalCount < capacity || count < capacity/2 && totalCount < capacity*3/4)
}

// notifyCooldown calls handleCooldown for every fetch, if the rate limiter is in a cooldown.
func (g *fetchGroup) notifyCooldown() {
	if g.partition.limiter.CooldownError() == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range g.byKey {
		f.handleCooldown()
	}
}

// handleCooldown lets f's reads decide whether to wait for the cooldown. It also releases f's permit, which other credentials need.
func (f *fetch) handleCooldown() {
	f.releasePermit(admission.Rejected)
	f.notifyReads()
}

// setPriorities passes the priority of each fetch to the rate limiter.
func (g *fetchGroup) setPriorities(fetches []*fetch, flowKey ratelimit.FlowKey) {
	p := g.partition
	var byPriority [ratelimit.PriorityCount][]*fetch
	for _, f := range fetches {
		if f.priority = f.computePriority(); f.priority == ratelimit.PriorityRenewal {
			expiry := max(f.cachedEntry.fetchedMonotonic+f.maxAge, f.cachedEntry.failedAt)
			f.request.SetRenewalPriority(flowKey.Client, p.cache.toTime(expiry), f.blockingReadCount > 0)
		} else {
			byPriority[f.priority] = append(byPriority[f.priority], f)
		}
	}
	// A cached 404 expires quickly. In query order, a few of them could use all of a small quota, so the least recently tried go first.
	slices.SortStableFunc(byPriority[ratelimit.PriorityFanOut], func(a, b *fetch) int { return cmp.Compare(a.getLastAttemptTime(), b.getLastAttemptTime()) })
	for priority, batch := range byPriority {
		if len(batch) == 0 {
			continue
		}
		requests := make([]*ratelimit.QueuedRequest, len(batch))
		for i, f := range batch {
			requests[i] = f.request
		}
		p.limiter.SetPriority(requests, ratelimit.Priority(priority), flowKey)
	}
}

func (f *fetch) updatePriority() {
	if priority := f.computePriority(); priority != f.priority || priority == ratelimit.PriorityRenewal {
		f.group.setPriorities([]*fetch{f}, f.flowKey)
	}
}

func (f *fetch) computePriority() ratelimit.Priority {
	switch hasUsableEntry := f.partition.isUsable(f.cachedEntry, f.freshnessPolicy); {
	case f.isStartedByPoll && f.flowKey == pollFlowKey: // Nothing has joined it since.
		return ratelimit.PriorityPoll
	case f.resource.policy().IsList:
		return ratelimit.PriorityList
	case f.singleReadCount > 0:
		return ratelimit.PrioritySingle
	case f.isBackgroundRenewal():
		return ratelimit.PriorityBackground
	case hasUsableEntry && f.cachedEntry.value != nil:
		return ratelimit.PriorityRenewal
	case f.blockingReadCount > 0:
		return ratelimit.PriorityFanOut
	case hasUsableEntry || f.cachedEntry != nil && f.cachedEntry.failure != nil: // An entry that keeps failing must not delay the rest of a survey.
		return ratelimit.PriorityRenewal
	}
	return ratelimit.PriorityBackground
}

// isBackgroundRenewal reports whether f renews a fresh entry, and should be served round-robin with the queued background
// calls instead of after them. While no quota limits the rate, waiting for a long survey would needlessly let the entry expire.
func (f *fetch) isBackgroundRenewal() bool {
	if f.mustBeNewerThan.IsZero() || !f.partition.isFresh(f.cachedEntry, f.freshnessPolicy) {
		return false
	}
	stats := f.partition.limiter.Stats()
	return !stats.RateLimited && stats.Queued[ratelimit.PriorityBackground] > 0
}

// getLastAttemptTime returns when the provider was last called for f's entry.
func (f *fetch) getLastAttemptTime() monotonicTime {
	if f.cachedEntry == nil {
		return distantPast
	}
	return max(f.cachedEntry.fetchedMonotonic, f.cachedEntry.failedAt)
}
