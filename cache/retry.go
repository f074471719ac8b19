package cache

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"switchboard/internal/wait"
	"switchboard/upstream/apierror"
)

const (
	// maxRetryInterval is the longest that a result with a failure is shared, and the usual interval between retries.
	maxRetryInterval = time.Second
	// maxAwaitedRetries is how many reads one retry waits for. It has no memory reservation, so the other fetches are detached.
	maxAwaitedRetries = 8
	// The parameters of a retryLimiter: retries a second, and the size of a burst.
	retryRate, retryBurst = 10, 50
)

func (c *Cache) getRetryInterval() time.Duration { return min(maxRetryInterval, c.options.TTL/3) }

// retrySet has the keys for which a Reader got no fresh result. Validity.Wait retries them, so that a subscription
// is not executed only to find that its provider is still down. It is immutable after Reader.Close.
type retrySet struct {
	cache   *Cache
	client  string
	timeout time.Duration
	reads   map[*Partition][]failedRead // from Resource.Get
	columns []Key                       // from Resource.GetMany; a survey is too large to retain, so there is one key for each column (items.go)
}

type failedRead struct {
	key       Key
	fetchedAt time.Time // of the stale value; zero if there was none
	err       *apierror.Error
}

// matchesResult ignores Error.Cause, which alternates between errSlow and apierror.ErrTimeout while a provider hangs.
func (f *failedRead) matchesResult(result Result[any]) bool {
	return result.Err != nil && result.Err.Kind == f.err.Kind && result.FetchedAt().Equal(f.fetchedAt)
}

// retryUntilChanged notifies changed when one of p's reads has a different result. It returns then, or when ctx ends.
func (s *retrySet) retryUntilChanged(ctx context.Context, p *Partition, changed chan<- struct{}) {
	for wait.Sleep(ctx, s.getRetryDelay(p)) {
		if s.retryReads(ctx, s.reads[p]) && ctx.Err() == nil {
			wait.Notify(changed)
			return
		}
	}
}

// getRetryDelay returns the time until the backoff of one of p's entries ends, and at least the retry interval.
// A backoff that has ended is repeated, because the retryLimiter has just denied that entry's retry.
func (s *retrySet) getRetryDelay(p *Partition) time.Duration {
	now, delay := s.cache.now(), maxBackoff
	for i := range s.reads[p] {
		switch e := p.getEntry(s.reads[p][i].key.digest); {
		case e == nil || e.retryAt == 0:
			delay = 0
		case now < e.retryAt:
			delay = min(delay, time.Duration(e.retryAt-now))
		default:
			delay = min(delay, time.Duration(e.retryAt-e.failedAt))
		}
	}
	return max(delay, s.cache.getRetryInterval(), minRecheck)
}

func (s *retrySet) retryReads(ctx context.Context, reads []failedRead) (hasChanged bool) {
	reader := s.cache.NewReader(ctx, s.timeout, s.client)
	defer reader.Close()
	var awaitedReads []*failedRead
	var awaitedKeys, detachedKeys []Key
	for i := range reads {
		read := &reads[i]
		switch result, ok := reader.getResult(&read.key); {
		case ok && !read.matchesResult(result):
			return true
		case ok:
		case len(awaitedKeys) < maxAwaitedRetries:
			awaitedReads, awaitedKeys = append(awaitedReads, read), append(awaitedKeys, read.key)
		default:
			detachedKeys = append(detachedKeys, read.key)
		}
	}
	reader.startDetachedFetches(detachedKeys)
	pendingCount := len(awaitedKeys)
	for i, read := range reader.StartFetch(awaitedKeys) {
		read.OnDone(func() {
			pendingCount--
			hasChanged = hasChanged || !awaitedReads[i].matchesResult(reader.results[awaitedKeys[i].readKey])
		})
	}
	for pendingCount > 0 && !hasChanged {
		reader.Wait()
	}
	return hasChanged
}

// addColumn compares key only with the last one added, because a survey scans column by column.
func (s *retrySet) addColumn(key *Key) {
	if len(s.columns) == 0 || s.columns[len(s.columns)-1].digest.last != key.digest.last {
		s.columns = append(s.columns, key.clone())
	}
}

// pollColumns reports whether a survey of s.columns might now have another result. If not, it retries those keys.
// A retry that succeeds changes its column, and the repeated survey then fetches the column's other keys.
func (s *retrySet) pollColumns(ctx context.Context, validity *Validity) (hasChanged bool) {
	retryKeys := map[*Partition][]Key{}
	for _, key := range s.columns {
		p := key.partition
		e := p.getEntry(key.digest)
		if p.isFresh(e, key.freshnessPolicy) || p.table.hasColumnChanged(key.digest, validity.getInput(p).itemChangeCount) {
			return true
		}
		// A live survey limits its own retries of 403s, and every 403 ends the Validity.
		if !p.fetches.isFetching(key.entryKey) && (e == nil || s.cache.now() >= e.retryAt && (e.failure != nil || !e.isForbidden())) {
			retryKeys[p] = append(retryKeys[p], key)
		}
	}
	for _, keys := range retryKeys {
		reader := s.cache.NewReader(ctx, s.timeout, s.client)
		reader.startDetachedFetches(keys)
		reader.Close()
	}
	return false
}

// retryLimiter bounds the automatic retries of all credentials at one provider, so that an outage costs about as many
// calls as renewals do. The few retries that it permits detect the recovery for the others.
type retryLimiter struct {
	permits     *rate.Limiter
	recoveredAt atomic.Pointer[time.Time] // never nil
}

func newRetryLimiter() *retryLimiter {
	l := &retryLimiter{permits: rate.NewLimiter(retryRate, retryBurst)}
	l.recordRecovery()
	return l
}

// recordRecovery records a response for an entry whose previous fetch failed.
func (l *retryLimiter) recordRecovery() { l.recoveredAt.Store(new(time.Now())) }

// isInBackoff reports whether a read of e, which is not fresh, returns e.failure instead of fetching. After the backoff,
// an automatic retry also needs a permit, unless another entry has recovered or the TTL has passed since the failure.
func (r *Reader) isInBackoff(p *Partition, e *entry) bool {
	return r.now < e.retryAt || e.retryAt != 0 && r.now < e.failedAt+r.cache.ttl && isAutomaticRetry(r.ctx) &&
		!p.retryLimiter.recoveredAt.Load().After(r.cache.toTime(e.failedAt)) && !p.retryLimiter.permits.Allow()
}
