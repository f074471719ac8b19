package cache

import (
	"math"
	"slices"
	"time"

	"switchboard/internal/times"
	"switchboard/upstream/apierror"
)

// Expiry is the time at which a value that a request has read becomes stale.
// It is 0 if that is after the request's deadline, and Expired if the value was already stale.
type Expiry monotonicTime

// Expired is the Expiry of a stale value.
const Expired = Expiry(distantPast)

// ErrExpired is the cause for a value that was fresh when its request read it, and is stale when the response is written.
var ErrExpired = &apierror.Error{Kind: apierror.Unavailable, Cause: "responded, but its data expired while this request waited for other data"}

// Min returns the earlier of e and other.
func (e Expiry) Min(other Expiry) Expiry {
	if e == 0 || other != 0 && other < e {
		return other
	}
	return e
}

func (e Expiry) hasPassed(now monotonicTime) bool { return e != 0 && now >= monotonicTime(e) }

// StaleCallback updates the part of a response that shows a value's freshness.
type StaleCallback interface {
	// MarkStale reports whether the response is now stale.
	MarkStale() bool
}

// expiryTracker decides whether a response is stale. Every value in the response is passed to track.
//
// A fresh value can expire while its request waits for a slow provider. That counts only once the request has
// run for fallbackTimeout: until then, a value that was fresh when the request started is treated as fresh.
type expiryTracker struct {
	isStale       bool
	first         Expiry // the earliest that has no callback
	firstInPart   Expiry // the earliest since the last Reader.StaleAt
	callbacks     []timedCallback
	firstCallback Expiry // no later than any of callbacks

	unused    map[readKey]*trackedValue // in Reader.results, but not yet in the response
	hasReread bool                      // Reader.ReadTogether has discarded results
}

type timedCallback struct {
	expiry Expiry
	StaleCallback
}

// TrackExpiry records that the response includes a value with this expiry. The first Wait to return after a future expiry
// calls callback, so that the response and its fields agree. If callback is nil, that Wait marks the response as stale.
func (r *Reader) TrackExpiry(expiry Expiry, callback StaleCallback) {
	if expiry != 0 {
		r.expiries.track(expiry, callback)
	}
}

func (t *expiryTracker) track(expiry Expiry, callback StaleCallback) {
	t.firstInPart = t.firstInPart.Min(expiry)
	switch {
	case expiry == Expired:
		t.isStale = true
	case callback == nil:
		t.first = t.first.Min(expiry)
	default:
		t.callbacks, t.firstCallback = append(t.callbacks, timedCallback{expiry, callback}), t.firstCallback.Min(expiry)
	}
}

// trackRepeatedRead is track for a key in Reader.results. Unless its value is unused, it has been tracked already.
func (t *expiryTracker) trackRepeatedRead(key *Key, expiry Expiry) {
	t.firstInPart = t.firstInPart.Min(expiry)
	if value := t.takeUnused(key); value != nil {
		t.track(expiry, value)
	}
}

// markExpired handles the tracked values that have expired by now.
func (t *expiryTracker) markExpired(now monotonicTime) {
	t.isStale = t.isStale || t.first.hasPassed(now)
	if !t.firstCallback.hasPassed(now) {
		return
	}
	t.firstCallback = 0
	t.callbacks = slices.DeleteFunc(t.callbacks, func(callback timedCallback) bool {
		if !callback.expiry.hasPassed(now) {
			t.firstCallback = t.firstCallback.Min(callback.expiry)
			return false
		}
		t.isStale = callback.MarkStale() || t.isStale
		return true
	})
}

func (t *expiryTracker) addUnused(value *trackedValue) {
	if t.unused == nil {
		t.unused = map[readKey]*trackedValue{}
	}
	t.unused[value.key.readKey] = value
}

// takeUnused removes and returns key's unused value, or nil if there is none.
func (t *expiryTracker) takeUnused(key *Key) *trackedValue {
	value := t.unused[key.readKey]
	if value != nil {
		delete(t.unused, key.readKey)
		value.cancelRenewal()
	}
	return value
}

// StaleAt returns the Unix time in microseconds at which the first value tracked since the previous call counts as stale.
// It lets each part of a deferred or batched response have its own stale extension.
func (r *Reader) StaleAt() int64 {
	expiry := r.expiries.firstInPart
	switch r.expiries.firstInPart = 0; expiry {
	case Expired:
		return 0
	case 0:
		return math.MaxInt64
	}
	return times.Latest(r.cache.toTime(monotonicTime(expiry)), r.startTime.Add(fallbackTimeout)).UnixMicro()
}

// GetExpiry returns the Expiry, under the TTL, of a value that was fetched at fetchedAt.
// It is for a value that records its own fetch time, where the Result is no longer available.
func (r *Reader) GetExpiry(fetchedAt time.Time) Expiry {
	expiry := r.cache.toMonotonic(fetchedAt) + r.cache.ttl
	if r.now >= expiry && (fetchedAt.Before(r.startTime) || r.isSlow()) {
		return Expired
	}
	return r.toExpiry(expiry)
}

func (r *Reader) toExpiry(expiry monotonicTime) Expiry {
	if expiry < r.monotonicDeadline {
		return Expiry(expiry)
	}
	return 0
}

// isSlow reports whether the request has run for longer than a healthy provider needs.
func (r *Reader) isSlow() bool { return time.Since(r.startTime) > fallbackTimeout }

// ReadTogether calls read, which calls Resource.Get for a field that needs several providers, and reports whether any Get missed.
// The field uses none of the values until it has all, so one slow provider need not make the others' values stale:
//
//   - After a miss, the values that read got first are not tracked. Any that are still unused shortly before
//     the deadline are renewed, because no read can wait after it.
//   - Otherwise, those that have expired are discarded and their keys returned, and the caller must read again.
//     That happens once per Reader, so that two slow providers cannot cause a loop.
func (r *Reader) ReadTogether(read func() (hasMissed bool)) (expired []Key) {
	t := &r.expiries
	callbackCount, firstInPart := len(t.callbacks), t.firstInPart
	hasMissed := read()
	added := t.callbacks[callbackCount:]
	for _, callback := range added {
		if !hasMissed && !t.hasReread && callback.expiry.hasPassed(r.now) && r.isSlow() {
			expired = append(expired, callback.StaleCallback.(*trackedValue).key)
		}
	}
	if !hasMissed && expired == nil {
		return nil
	}
	for _, callback := range added {
		value := callback.StaleCallback.(*trackedValue)
		t.addUnused(value)
		value.scheduleFinalRenewal(r)
	}
	clear(added)
	t.callbacks, t.firstInPart = t.callbacks[:callbackCount], firstInPart
	for _, key := range expired {
		t.hasReread = true
		t.takeUnused(&key)
		delete(r.results, key.readKey)
	}
	return expired
}

// trackedValue is the StaleCallback for a value in Reader.results.
type trackedValue struct {
	key     Key
	value   any
	renewal *time.Timer // set by scheduleFinalRenewal
}

// MarkStale returns false if a renewal has fetched an equal value.
func (v *trackedValue) MarkStale() bool {
	p := v.key.partition
	renewed := p.getEntry(v.key.digest)
	return !p.isFresh(renewed, v.key.freshnessPolicy) || renewed.value == nil || !v.key.resource.equal(renewed.value, v.value)
}

// scheduleFinalRenewal renews v's entry up to fallbackTimeout before r's deadline, unless it will be fresh until after the deadline.
func (v *trackedValue) scheduleFinalRenewal(r *Reader) {
	key, client, startTime := v.key, r.flowKey.Client, r.startTime
	leadTime := min(fallbackTimeout, r.cache.options.TTL/2)
	minExpiry := r.monotonicDeadline + monotonicTime(leadTime/2)
	startAt := times.Latest(r.deadline.Add(-leadTime), startTime.Add(fallbackTimeout))
	v.renewal = time.AfterFunc(time.Until(startAt), func() {
		if e := key.partition.getEntry(key.digest); e != nil && key.partition.getExpiry(e, key.freshnessPolicy) < minExpiry {
			key.partition.renewals.startRenewals([]*renewal{{key: key, entry: e, client: client, requestedAt: startTime}})
		}
	})
}

func (v *trackedValue) cancelRenewal() {
	if v.renewal != nil {
		v.renewal.Stop()
	}
}
