package ratelimit

import (
	"maps"
	"sync"
	"time"
)

const (
	// Two credentials compete if both requested tokens within competitionPeriod, not counting their waits.
	competitionPeriod = 2 * time.Second
	// Two rates whose ratio exceeds maxEqualQuotaRatio were not estimated from equal quotas.
	maxEqualQuotaRatio = 1.3
	// sharedQuotaRetention is how long a credential keeps using the workspace's tokenSource
	// after its own estimate has expired. Detecting the shared quota again would cost 429s.
	sharedQuotaRetention = 15 * time.Minute
)

// Workspace is a set of credentials that a provider may count against one quota.
//
// By default each credential is assumed to have its own quota, and all quotas to be equal. If two credentials of a
// workspace are limited to different rates at the same time, they are dividing one quota instead. With separate
// estimates, each one's probes would cause 429s for the other, so from then on they use one tokenSource.
type Workspace struct {
	source tokenSource

	mu          sync.Mutex
	competitors map[uint64]competitor // by Limiter.id
	lastSyncAt  time.Time
}

// competitor is a Limiter that recently had to wait for a token.
type competitor struct {
	estimate  RateEstimate
	expiresAt time.Time
}

// NewWorkspace returns a Workspace in which no shared quota has been detected. sharedStore may be nil.
func NewWorkspace(sharedStore TokenStore) *Workspace {
	return &Workspace{source: tokenSource{sharedStore: sharedStore}, competitors: map[uint64]competitor{}}
}

// JoinWorkspace sets the workspace to which l's credential belongs.
func (l *Limiter) JoinWorkspace(w *Workspace) { l.workspace.Store(w) }

// selectTokenSource returns the workspace's source if that has a rate, and otherwise l's own. The detection is a heuristic,
// so it applies only to a credential that recently had an estimate of its own. Limits.Rate is per credential, and disables it.
func (l *Limiter) selectTokenSource() *tokenSource {
	w := l.workspace.Load()
	if w == nil || l.limits.Rate != 0 || w.source.getEstimate().Rate == 0 {
		return &l.ownSource
	}
	now := time.Now()
	if l.ownSource.getEstimate().Rate > 0 {
		l.sharesQuotaUntil.Store(now.Add(sharedQuotaRetention).UnixNano())
	}
	if now.UnixNano() < l.sharesQuotaUntil.Load() {
		return &w.source
	}
	return &l.ownSource
}

// detectSharedQuota is called when l must wait for a token. If another Limiter of the workspace is
// also waiting, at a clearly lower rate, it sets the workspace's estimate to the sum of the competitors' rates.
func (l *Limiter) detectSharedQuota(wait time.Duration) {
	w, now := l.workspace.Load(), time.Now()
	if w == nil || l.selectTokenSource() != &l.ownSource {
		return
	}
	own := l.ownSource.getEstimate()
	w.mu.Lock()
	maps.DeleteFunc(w.competitors, func(_ uint64, other competitor) bool { return other.expiresAt.Before(now) })
	w.competitors[l.id] = competitor{own, now.Add(wait + competitionPeriod)}
	combined, hasUnequalRates := RateEstimate{Version: w.source.getEstimate().Version + 1, SteadyWindows: initialSteadyWindows}, false
	for _, other := range w.competitors {
		combined.Rate, combined.QuotaWindow = combined.Rate+other.estimate.Rate, max(combined.QuotaWindow, other.estimate.QuotaWindow)
		hasUnequalRates = hasUnequalRates || own.confirmedRate() > maxEqualQuotaRatio*other.estimate.Rate
	}
	isSyncDue := now.Sub(w.lastSyncAt) >= competitionPeriod
	if isSyncDue {
		w.lastSyncAt = now
	}
	w.mu.Unlock()
	if hasUnequalRates {
		w.source.adoptEstimate(combined)
	} else if isSyncDue { // Another replica may have detected the shared quota.
		w.source.syncEstimate()
	}
}
