package cache

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

// errRenewalQueued is the Result.Err of a stale value from GetMany whose fetch has not failed.
var errRenewalQueued = &apierror.Error{Kind: apierror.Unavailable, Cause: "has a renewal queued"}

// Reader is one request's view of the cache. It is not safe for concurrent use.
//
// Lookups (this file) read entries only from memory. The first in a partition may wait for Redis (SyncWatermarks).
// The caller fetches the keys that they miss (wait.go):
//
//	Resource.Get      then Reader.StartFetch   one Read for each key
//	Resource.GetMany  then Reader.Prefetch     one Read for a survey, whose fetches outlive the request
//
// Once Reader.Wait has completed the Read, the caller repeats the lookup. Meanwhile the Reader records whether the
// response is stale (expiry.go), how long it stays valid (validity.go), and which entries to renew (renewal.go).
type Reader struct {
	cache               *Cache
	ctx                 context.Context
	flowKey             ratelimit.FlowKey
	startTime, deadline time.Time
	monotonicDeadline   monotonicTime
	now                 monotonicTime // updated only by Wait, so that a lookup does not read the clock

	results  map[readKey]Result[any] // makes Resource.Get repeatable
	pending  *pendingReads           // nil until the first Read is created
	expiries expiryTracker

	renewals     []*renewal // not yet passed to their partitions
	revalidation *renewal   // the best candidate so far; see planRevalidation

	reservedKeys []entryKey // whose reservations ReserveItems has created

	validity        Validity
	validUntil      monotonicTime // when the first result expires
	refreshAheadAt  monotonicTime // when the first result enters its refresh-ahead window
	shareUntil      monotonicTime // limits Validity.Until if a result is a failure, is stale or is missing
	memoryHitCount  int
	itemLookupCount int  // on the fast path of Resource.Get
	hasSurveyed     bool // GetMany was called
}

// readerPool reuses Reader.results, because growing a new map for each request costs more than filling it.
var readerPool = sync.Pool{New: func() any { return &Reader{results: map[readKey]Result[any]{}} }}

// NewReader returns a Reader whose waits end with ctx or after timeout. The caller must close it.
// Clients that share a credential are served round-robin by client name.
func (c *Cache) NewReader(ctx context.Context, timeout time.Duration, client string) *Reader {
	r, now := readerPool.Get().(*Reader), time.Now()
	r.cache, r.ctx, r.startTime, r.deadline = c, ctx, now, now.Add(timeout)
	r.now, r.flowKey.Client = c.toMonotonic(now), client
	r.monotonicDeadline = r.now + monotonicTime(timeout)
	r.validUntil, r.refreshAheadAt, r.shareUntil = r.now+c.ttl, distantFuture, distantFuture
	return r
}

// Close schedules the renewals that the lookups planned. It returns the results' Validity, and whether the response is stale.
func (r *Reader) Close() (validity Validity, isStale bool) {
	validity, isStale = r.validity, r.expiries.isStale
	recheckAt := min(r.validUntil, r.refreshAheadAt)
	validity.Until, validity.recheckAt, validity.expiresAt = r.cache.toTime(min(recheckAt, r.shareUntil)), r.cache.toTime(recheckAt), r.cache.toTime(r.validUntil)
	validity.Reads += r.memoryHitCount
	if r.hasSurveyed {
		validity.sleepUntil = time.Now().Add(surveyInterval)
	}
	if r.pending != nil {
		for _, read := range r.pending.all {
			read.leaveFetch(false)
		}
	}
	for _, value := range r.expiries.unused {
		value.cancelRenewal()
	}
	r.scheduleRenewals()
	r.cancelUnusedReservations()
	r.cache.options.Metrics.SavedByMemory.Add(float64(r.memoryHitCount))
	clear(r.results)
	clear(r.expiries.callbacks)
	*r = Reader{results: r.results, expiries: expiryTracker{callbacks: r.expiries.callbacks[:0]}}
	readerPool.Put(r)
	return validity, isStale
}

// StartTime returns the time at which the Reader was created.
func (r *Reader) StartTime() time.Time { return r.startTime }

// Invalidate calls partition.Invalidate, and discards the Reader's own results from that partition.
func (r *Reader) Invalidate(partition *Partition) {
	partition.Invalidate()
	maps.DeleteFunc(r.results, func(key readKey, _ Result[any]) bool { return key.partition == partition })
}

// Get looks key up in memory, and tracks the result's Expiry. ok is false if the key must go to Reader.StartFetch.
// A repeated Get returns the same result, except for a fresh LongTTL item that was read before the Reader's first fetch.
func (r *Resource[P, V]) Get(reader *Reader, key *Key) (_ Result[V], ok bool) {
	// A warm matrix takes this path for each of its cells, so it allocates nothing and does not write to reader.results.
	if reader.pending == nil && r.isLongTTLItem() {
		reader.addInput(key.partition)
		reader.itemLookupCount++
		key.partition.table.preloadIfDue(reader.itemLookupCount)
		if e := key.partition.getEntry(key.digest); reader.useIfFresh(key, e) {
			expiry := reader.toExpiry(e.fetchedMonotonic + key.maxAge)
			reader.TrackExpiry(expiry, nil)
			return Result[V]{Value: e.value.(V), entry: e, Expiry: expiry}, true
		}
	}
	result, ok := reader.getResult(key)
	return convertResult[V](result), ok
}

// GetMany looks up a survey's keys, which belong to one partition, and calls visit for each. The result is a fresh value, a stale value,
// only an error, or zero if there is no usable entry. If shouldFetch is true, the key should go to Reader.Prefetch.
//
// Unlike Get, it returns the current state on every call, and leaves it to the caller to pass each Expiry to Reader.TrackExpiry.
func (r *Resource[P, V]) GetMany(reader *Reader, keys []Key, visit func(i int, result Result[V], shouldFetch bool)) {
	reader.hasSurveyed = true
	var entries [64]*entry
	for start := 0; start < len(keys); start += len(entries) {
		batch := keys[start:min(start+len(entries), len(keys))]
		reader.addInput(batch[0].partition)
		for i := range batch { // A separate tight loop lets the CPU overlap the cache misses of many entries.
			entries[i] = batch[i].partition.getEntry(batch[i].digest)
		}
		for i := range batch {
			key, e := &batch[i], entries[i]
			if reader.useIfFresh(key, e) {
				visit(start+i, Result[V]{Value: e.value.(V), entry: e, Expiry: reader.toExpiry(e.fetchedMonotonic + key.maxAge)}, false)
			} else {
				result, shouldFetch := reader.getSurveyResult(key, e)
				visit(start+i, convertResult[V](result), shouldFetch)
			}
		}
	}
}

// getResult is the general case of Resource.Get.
func (r *Reader) getResult(key *Key) (_ Result[any], ok bool) {
	if result, ok := r.results[key.readKey]; ok {
		r.expiries.trackRepeatedRead(key, result.Expiry)
		return result, true
	}
	p := key.partition
	r.addInput(p)
	switch e := p.getEntry(key.digest); {
	case e == nil:
	case r.useIfFresh(key, e):
		result := r.recordResponse(key, e)
		if result.Expiry != 0 {
			r.TrackExpiry(result.Expiry, &trackedValue{key: *key, value: e.value})
		}
		return result, true
	case r.useIfDenied(key, e):
		r.memoryHitCount++
		return r.recordResponse(key, e), true
	case r.isInBackoff(p, e):
		return r.recordFailure(key, p.getFallbackResult(e, key.freshnessPolicy, e.failure)), true
	}
	switch authError := p.limiter.AuthError(); {
	case authError == nil:
		return Result[any]{}, false
	case key.resource.policy().isLongTTLItem():
		// Callers validate an item's last argument only after a miss, so Validity.Wait must not retry this key.
		// It has no need to: the 401 has invalidated the list that led to the item.
		return Result[any]{Err: authError}, true
	default:
		return r.recordFailure(key, Result[any]{Err: authError}), true
	}
}

// getSurveyResult is Resource.GetMany for an entry that is nil or has no fresh value.
func (r *Reader) getSurveyResult(key *Key, e *entry) (_ Result[any], shouldFetch bool) {
	p := key.partition
	if e != nil && r.useIfDenied(key, e) {
		return e.toResult(), false
	}
	r.getRetrySet().addColumn(key)
	r.validity.getInput(p).endsOnStore = true
	if e == nil {
		var authError *apierror.Error
		if p.invalidationCount.Load() > 0 { // A 401 increments it, so most surveys avoid the limiter's lock.
			authError = p.limiter.AuthError()
		}
		return Result[any]{Err: authError}, authError == nil
	}
	// A request retries a failing entry at most once.
	shouldFetch = e.failure == nil || r.now >= e.retryAt && e.failedAt < r.cache.toMonotonic(r.startTime)
	if !p.isUsable(e, key.freshnessPolicy) {
		return Result[any]{Err: e.failure}, shouldFetch
	}
	r.validUntil = min(r.validUntil, p.getExpiry(e, key.freshnessPolicy)+monotonicTime(r.cache.options.StaleIfError))
	if e.denial != nil {
		return e.toResult(), shouldFetch
	}
	return p.getFallbackResult(e, key.freshnessPolicy, cmp.Or(e.failure, errRenewalQueued)), shouldFetch
}

// addInput must precede each lookup. Before the first in a partition, it syncs the watermarks and records the counters.
func (r *Reader) addInput(p *Partition) {
	if r.validity.getInput(p) == nil {
		p.SyncWatermarks(r.cache.toTime(r.now))
		r.validity.inputs = append(r.validity.inputs, newInput(p))
	}
}

// useIfFresh reports whether e, which may be nil, has a fresh value, and if so records its use.
func (r *Reader) useIfFresh(key *Key, e *entry) bool {
	if e == nil || e.value == nil {
		return false
	}
	expiry := key.partition.getExpiry(e, key.freshnessPolicy)
	if r.now >= expiry {
		return false
	}
	r.memoryHitCount++
	r.recordUse(key, e, expiry)
	return true
}

// useIfDenied reports whether e is a 403 or 404 that has not expired, and if so records its use.
func (r *Reader) useIfDenied(key *Key, e *entry) bool {
	if e.denial == nil {
		return false
	}
	expiry := key.partition.getExpiry(e, key.freshnessPolicy)
	if r.now >= expiry {
		return false
	}
	r.validUntil = min(r.validUntil, expiry)
	if key.partition.isLongLivedDenial(e, key.freshnessPolicy) { // The others expire too soon to be worth renewing.
		r.recordUse(key, e, expiry)
	}
	return true
}

// recordResponse stores the result for a key whose entry is a fresh value or a denial.
func (r *Reader) recordResponse(key *Key, e *entry) Result[any] {
	result := e.toResult()
	if e.value != nil {
		result.Expiry = r.toExpiry(e.fetchedMonotonic + key.maxAge)
	}
	r.validUntil = min(r.validUntil, key.partition.getExpiry(e, key.freshnessPolicy))
	r.results[key.readKey] = result
	return result
}

// recordFailure stores the result for a key whose fetch has failed or timed out.
func (r *Reader) recordFailure(key *Key, result Result[any]) Result[any] {
	if result.Err == nil { // Another request has stored a fresh value in the meantime.
		return r.recordResponse(key, result.entry)
	}
	r.results[key.readKey] = result
	retries := r.getRetrySet()
	retries.reads[key.partition] = append(retries.reads[key.partition], failedRead{key.clone(), result.FetchedAt(), result.Err})
	r.validity.addAwaited(key, result.FetchedAt())
	if result.Stale() {
		r.TrackExpiry(Expired, nil)
		r.validUntil = min(r.validUntil, r.cache.toMonotonic(result.FetchedAt())+key.maxAge+monotonicTime(r.cache.options.StaleIfError))
	}
	return result
}

// getRetrySet returns the Validity's retrySet, for the caller to add to. It limits sharing of the response to one retry interval.
func (r *Reader) getRetrySet() *retrySet {
	if r.validity.retries == nil {
		r.validity.retries = &retrySet{cache: r.cache, client: r.flowKey.Client, timeout: r.deadline.Sub(r.startTime), reads: map[*Partition][]failedRead{}}
	}
	r.shareUntil = min(r.shareUntil, r.now+monotonicTime(r.cache.getRetryInterval()))
	return r.validity.retries
}
