package cache

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"switchboard/internal/times"
	"switchboard/upstream/ratelimit"
)

const (
	// maxRefreshAheadWindow is short enough that a renewal starts within detachedTimeout of the read that planned it.
	maxRefreshAheadWindow = monotonicTime(detachedTimeout * 3 / 4)
	// A renewal starts twice the measured latency plus max(TTL/marginDivisor, minMargin) before its deadline.
	marginDivisor, minMargin = 20, 150 * time.Millisecond
	// Renewals whose start times differ by less than max(that lead time/stepDivisor, minStep) start together.
	stepDivisor = 8
	minStep     = 20 * time.Millisecond
)

// renewal is a planned refresh-ahead fetch, which should replace entry by deadline.
type renewal struct {
	key         Key
	entry       *entry
	deadline    monotonicTime
	client      string
	requestedAt time.Time
}

// isRevalidationOnly reports that the entry is within its maxAge, and is fetched only to confirm that the credential still has access.
func (r *renewal) isRevalidationOnly() bool {
	return r.deadline < r.entry.fetchedMonotonic+r.key.maxAge
}

// renewalSchedule has one partition's renewals, on one timer. Each starts as late as the latency and the queue allow.
type renewalSchedule struct {
	partition *Partition

	mu           sync.Mutex
	lists, items []*renewal
	timer        *time.Timer
	timerAt      monotonicTime // 0 while the timer is not set
}

// recordUse records a read of e, which is fresh until expiry. It plans a renewal if e is within its refresh-ahead window.
// It runs for each entry of a warm fan-out, so its usual path reads no clock and allocates nothing.
func (r *Reader) recordUse(key *Key, e *entry, expiry monotonicTime) {
	deadline, window := e.fetchedMonotonic+key.maxAge, r.cache.getRefreshAheadWindow(key.maxAge)
	if e.IsList && expiry < deadline {
		deadline, window = expiry, r.cache.getRefreshAheadWindow(r.cache.ttl)
	}
	var pollInterval monotonicTime
	if usage := e.getUsage(key); int64(r.now) >= usage.nextTouchAt.Load() {
		// Widen the window for a slow poller, whose next read may come after the expiry.
		pollInterval = key.partition.touchEntry(e, usage, r.now)
		window = max(window, min(pollInterval+pollInterval/8, maxRefreshAheadWindow))
	}
	r.validUntil = min(r.validUntil, expiry)
	if expiry < deadline && e.value != nil && !e.isInForbiddenRow() { // e is an item, and its authorization expires first.
		r.planRevalidation(key, e, expiry, pollInterval)
	}
	if r.now < deadline-window {
		r.refreshAheadAt = min(r.refreshAheadAt, deadline-window)
		return
	}
	r.planRenewal(key, e, deadline)
	r.validity.getInput(key.partition).endsOnStore = true
	if e.IsList {
		r.validity.addAwaited(key, e.fetchedAt)
	}
}

// planRenewal plans to replace e by deadline, unless that is already planned or e is in backoff.
func (r *Reader) planRenewal(key *Key, e *entry, deadline monotonicTime) {
	plannedDeadline := &e.getUsage(key).renewalDeadline
	switch planned := monotonicTime(plannedDeadline.Load()); {
	case r.now < planned && planned <= deadline:
	case r.now < e.retryAt:
		r.validUntil = min(r.validUntil, e.retryAt)
	case plannedDeadline.CompareAndSwap(int64(planned), int64(deadline)):
		r.addRenewal(key, e, deadline)
	}
}

func (r *Reader) addRenewal(key *Key, e *entry, deadline monotonicTime) {
	r.renewals = append(r.renewals, &renewal{key: key.clone(), entry: e, deadline: deadline, client: r.flowKey.Client, requestedAt: r.startTime})
}

// scheduleRenewals moves the Reader's planned renewals to their partitions' schedules.
func (r *Reader) scheduleRenewals() {
	r.commitRevalidation()
	for _, planned := range r.renewals {
		schedule := &planned.key.partition.renewals
		schedule.mu.Lock()
		switch {
		case planned.key.partition.getEntry(planned.key.digest) != planned.entry: // The renewal would only keep it in memory.
		case planned.entry.IsList:
			schedule.lists = append(schedule.lists, planned)
		default:
			schedule.items = append(schedule.items, planned)
		}
		schedule.setTimer(r.now + monotonicTime(minStep))
		schedule.mu.Unlock()
	}
	r.renewals = nil
}

// cancelListRenewals is called after e has been removed from memory, where a planned renewal would otherwise keep it.
func (s *renewalSchedule) cancelListRenewals(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lists = slices.DeleteFunc(s.lists, func(r *renewal) bool { return r.entry == e })
}

// setTimer makes startDueRenewals run no later than at. The caller holds s.mu.
func (s *renewalSchedule) setTimer(at monotonicTime) {
	if s.timerAt != 0 && s.timerAt <= at {
		return
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timerAt, s.timer = at, time.AfterFunc(time.Duration(at-s.partition.cache.now()), s.startDueRenewals)
}

func (s *renewalSchedule) startDueRenewals() {
	p := s.partition
	stats, now := p.limiter.Stats(), p.cache.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timerAt = 0
	s.lists = slices.DeleteFunc(s.lists, func(r *renewal) bool { return r.isRevalidationOnly() && !r.rescheduleRevalidation(now) })

	interval, queuedCount := monotonicTime(float64(time.Second)/stats.PerSecond), 0
	for _, count := range stats.Queued {
		queuedCount += count
	}
	var listInterval, listDelay monotonicTime
	if stats.RateLimited { // A list has the highest priority, but may still wait for a token, or for the cooldown after a 429.
		listInterval, listDelay = interval, interval+monotonicTime(time.Second)
	} else if backgroundCount := stats.Queued[ratelimit.PriorityBackground]; backgroundCount > len(s.items) { // Renewals alternate with background calls.
		queuedCount -= backgroundCount - len(s.items)
	}
	due := s.takeDueRenewals(&s.lists, now, stats.Latency, listInterval, listDelay)
	due = append(due, s.takeDueRenewals(&s.items, now, stats.Latency, interval, interval*monotonicTime(queuedCount))...)

	due = slices.DeleteFunc(due, func(r *renewal) bool {
		return r.isRevalidationOnly() && p.getExpiry(r.entry, r.key.freshnessPolicy) > r.deadline
	})

	// Any successful call revalidates a list, so a call for only that purpose is made only if the partition has no other fetch.
	isListRevalidation := func(r *renewal) bool { return r.entry.IsList && r.isRevalidationOnly() }
	listRevalidations := slices.DeleteFunc(slices.Clone(due), func(r *renewal) bool { return !isListRevalidation(r) })
	s.startRenewals(slices.DeleteFunc(due, isListRevalidation))
	if p.fetches.getBusySince().IsZero() {
		s.startRenewals(listRevalidations)
	}
}

// rescheduleRevalidation moves r.deadline to the last successful call plus the TTL.
// It returns false if the new deadline is outside the refresh-ahead window.
func (r *renewal) rescheduleRevalidation(now monotonicTime) bool {
	p := r.key.partition
	deadline := p.getExpiry(r.entry, r.key.freshnessPolicy)
	isNeeded := deadline-now <= p.cache.getRefreshAheadWindow(p.cache.ttl) || deadline == r.deadline
	if !isNeeded {
		deadline = 0
	}
	r.entry.getUsage(&r.key).renewalDeadline.CompareAndSwap(int64(r.deadline), int64(deadline))
	r.deadline = deadline
	return isNeeded
}

// takeDueRenewals removes and returns the renewals that must start now, and sets the timer for the rest. It computes start times
// backwards from the last deadline, assuming that calls are sent interval apart, after an initial delay.
func (s *renewalSchedule) takeDueRenewals(planned *[]*renewal, now monotonicTime, latency time.Duration, interval, delay monotonicTime) (due []*renewal) {
	all := *planned
	slices.SortStableFunc(all, func(a, b *renewal) int { return cmp.Compare(a.deadline, b.deadline) })
	margin := max(s.partition.cache.options.TTL/marginDivisor, minMargin)
	step := monotonicTime(max((2*latency+margin)/stepDivisor, minStep))
	count, start, next := len(all), distantFuture, monotonicTime(0)
	for ; count > 0; count-- {
		r, callDuration := all[count-1], latency
		if !r.isRevalidationOnly() {
			callDuration = max(callDuration, r.entry.fetchDuration)
		}
		if start = min(start-interval, r.deadline-delay-monotonicTime(2*callDuration+margin)); start <= now+step/2 {
			break
		}
		next = start
	}
	*planned = nil
	if count < len(all) {
		*planned = slices.Clone(all[count:])
		// The queue may grow meanwhile, so check again after half of a long wait.
		s.setTimer(max(now+step, min(next, now+max((next-now)/2, monotonicTime(time.Second)))))
	}
	return all[:count:count]
}

// startRenewals starts one batch of fetches for each client.
func (s *renewalSchedule) startRenewals(due []*renewal) {
	byClient := map[string][]*renewal{}
	for _, r := range due {
		if s.partition.getEntry(r.key.digest) == r.entry { // Otherwise it has been replaced or invalidated.
			byClient[r.client] = append(byClient[r.client], r)
		}
	}
	for client, batch := range byClient {
		keys := make([]Key, len(batch))
		for i, r := range batch {
			keys[i] = r.key
		}
		s.partition.fetches.join(context.Background(), keys, ratelimit.FlowKey{Client: client}, func(i int, f *fetch) {
			f.detached, f.mustBeNewerThan = true, batch[i].entry.fetchedAt
			f.lastRequestedAt = times.Latest(f.lastRequestedAt, batch[i].requestedAt)
		})
	}
}

// getRefreshAheadWindow returns how long before an entry's expiry a read plans its renewal.
func (c *Cache) getRefreshAheadWindow(maxAge monotonicTime) monotonicTime {
	return min(maxAge/2, maxRefreshAheadWindow)
}
