package cache

import (
	"slices"
	"sync/atomic"
	"time"

	"switchboard/internal/times"
)

const (
	// minProbeTimeout is how long a probe runs before the next one starts, unless its entry took nearly as long to fetch.
	// It leaves the next probe time to succeed within fallbackTimeout.
	minProbeTimeout = fallbackTimeout / 4
	// probeCheckInterval is how often a probe is checked. Its timeout counts from the start of its call, which is not known in advance.
	probeCheckInterval = minProbeTimeout / 5
	// maxProbes is the number of probes that may time out before all the waiting fetches are queued.
	maxProbes = 3
)

// authorization tracks whether a credential may still read its LongTTL items.
//
// A credential can lose a permission and still be accepted for other calls. So an item older than the TTL is fresh only
// while a call for some item has succeeded within the TTL, and its row has no newer 403 (items.go). If no call is made anyway,
// one item is fetched for all: in the background while items are being read (planRevalidation), or else by the next read (probeRound).
type authorization struct {
	grantedAt            atomic.Int64 // the monotonicTime at which the newest successful call for an item was sent
	revokedAt            atomic.Int64 // the same, for the newest 403 that replaced an item's value
	revalidationDeadline atomic.Int64 // the expiry for which a revalidation was last planned
}

// recordEntry is called when e replaces old, which may be nil.
func (a *authorization) recordEntry(e, old *entry) {
	switch {
	case !e.isLongTTLItem():
	case e.value != nil:
		storeMax(&a.grantedAt, int64(e.fetchedMonotonic))
	case e.isForbidden() && old != nil && old.value != nil:
		storeMax(&a.revokedAt, int64(e.fetchedMonotonic))
	}
}

// isRevoked reports that e is an item's value, and that no call has succeeded since a 403 for the credential or for e's row.
func (a *authorization) isRevoked(e *entry) bool {
	return e.value != nil && e.isLongTTLItem() && (a.revokedAt.Load() > a.grantedAt.Load() || e.isInForbiddenRow())
}

// planRevalidation plans one fetch before the authorization expires. The first Reader to get here for an expiry chooses the item,
// among all that it reads. pollInterval is the time since e was last read, or 0. It widens the window only if it is
// under the TTL: a slower poller would find the authorization expired again.
func (r *Reader) planRevalidation(key *Key, e *entry, expiry, pollInterval monotonicTime) {
	window := r.cache.getRefreshAheadWindow(r.cache.ttl)
	if pollInterval < r.cache.ttl {
		window = max(window, min(pollInterval+pollInterval/8, maxRefreshAheadWindow))
	}
	if r.now < expiry-window {
		r.validUntil = min(r.validUntil, expiry-window)
		return
	}
	r.validity.getInput(key.partition).endsOnStore = true
	planned := &key.partition.authorization.revalidationDeadline
	if chosen := r.revalidation; chosen != nil && chosen.key.partition == key.partition && chosen.deadline == expiry {
		if isBetterProbe(e, chosen.entry) {
			chosen.key, chosen.entry = *key, e
		}
	} else if planned.Load() != int64(expiry) && planned.Swap(int64(expiry)) != int64(expiry) {
		r.commitRevalidation()
		r.revalidation = &renewal{key: *key, entry: e, deadline: expiry}
	}
}

// commitRevalidation adds the item that planRevalidation has chosen, if any, to r.renewals.
func (r *Reader) commitRevalidation() {
	if chosen := r.revalidation; chosen != nil {
		chosen.entry.maxAgeUsage.renewalDeadline.CompareAndSwap(0, int64(chosen.deadline))
		r.addRenewal(&chosen.key, chosen.entry, chosen.deadline)
		r.revalidation = nil
	}
}

// isBetterProbe reports whether a call for e is more likely to succeed than one for other. It prefers the most recently
// fetched entry, but avoids one whose last fetch failed, or whose renewal was planned and may still be running.
func isBetterProbe(e, other *entry) bool {
	isSuspect := func(e *entry) bool { return e.failure != nil || e.maxAgeUsage.renewalDeadline.Load() != 0 }
	if isSuspect(e) != isSuspect(other) {
		return isSuspect(other)
	}
	return e.fetchedMonotonic > other.fetchedMonotonic
}

// probeRound is a set of fetches whose cached values lack only the authorization.
// One of them, the probe, calls the provider. If it succeeds, the others complete without a call.
type probeRound struct {
	probes       []*fetch // All but the last have timed out.
	waiting      []*fetch
	probeTakenAt time.Time // of the last probe
}

// waitForProbe adds f to the current probeRound if its value lacks only the authorization, and reports whether it did.
// The caller holds g.mu.
func (g *fetchGroup) waitForProbe(f *fetch) bool {
	p, e := g.partition, f.cachedEntry
	if f.hasWaitedForProbe || e == nil || e.value == nil || !e.isLongTTLItem() ||
		p.isFresh(e, f.freshnessPolicy) || p.isInvalidated(e.fetchedAt) || p.cache.now() >= e.fetchedMonotonic+f.maxAge {
		return false
	}
	if g.probeRound == nil {
		g.probeRound = &probeRound{}
		go g.runProbes(g.probeRound) // It needs g.mu, so it chooses among the caller's whole batch.
	}
	f.hasWaitedForProbe, g.probeRound.waiting = true, append(g.probeRound.waiting, f)
	return true
}

// runProbes starts round's first probe, and another whenever the last has timed out.
func (g *fetchGroup) runProbes(round *probeRound) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.probeRound != round {
		return
	}
	if len(round.probes) == 0 || round.hasProbeTimedOut() {
		round.waiting = slices.DeleteFunc(round.waiting, func(f *fetch) bool { return f.stage == stageComplete })
		if len(round.waiting) == 0 || len(round.probes) == maxProbes {
			g.endProbeRound()
			return
		}
		go g.enqueue(round.takeProbe())
	}
	time.AfterFunc(probeCheckInterval, func() { g.runProbes(round) })
}

// hasProbeTimedOut is false for a probe that waits for the rate limiter, because another would wait as long.
func (r *probeRound) hasProbeTimedOut() bool {
	probe := r.probes[len(r.probes)-1]
	timeout := min(max(minProbeTimeout, probe.cachedEntry.fetchDuration*3/2), fallbackTimeout)
	return probe.stage != stageQueued && time.Since(times.Latest(r.probeTakenAt, probe.startedAt)) >= timeout
}

// takeProbe moves the best waiting fetch to r.probes. Calls with the same last argument tend to hang together,
// so it avoids the last argument of an earlier probe.
func (r *probeRound) takeProbe() *fetch {
	isTried := func(f *fetch) bool {
		return slices.ContainsFunc(r.probes, func(probe *fetch) bool { return probe.digest.last == f.digest.last })
	}
	best := r.waiting[0]
	for _, f := range r.waiting {
		if isTried(best) && !isTried(f) || isTried(best) == isTried(f) && isBetterProbe(f.cachedEntry, best.cachedEntry) {
			best = f
		}
	}
	r.probes, r.waiting = append(r.probes, best), slices.DeleteFunc(r.waiting, func(f *fetch) bool { return f == best })
	r.probeTakenAt = time.Now()
	return best
}

// endProbe ends the current probeRound if f, which has completed, is one of its probes. The caller holds g.mu.
func (g *fetchGroup) endProbe(f *fetch) {
	if round := g.probeRound; round != nil && slices.Contains(round.probes, f) {
		g.endProbeRound()
		for _, other := range g.byKey { // A read need not wait for a call that hangs if its value is fresh again.
			other.notifyReads()
		}
	}
}

func (g *fetchGroup) endProbeRound() {
	go g.enqueue(g.probeRound.waiting...)
	g.probeRound = nil
}
