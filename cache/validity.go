package cache

import (
	"context"
	"slices"
	"time"

	"switchboard/internal/wait"
)

const (
	// minRecheck is the shortest timeout in Validity.Wait, however short the TTL.
	minRecheck = 100 * time.Millisecond
	// surveyInterval is the least time that Validity.Wait blocks after a survey, whose entries may change continuously.
	surveyInterval = time.Second
)

// Validity says how long a response that was built from a Reader's results may be reused: until one of them
// expires, is renewed or is invalidated, or must be read again so that it is renewed in time.
type Validity struct {
	Until time.Time
	Reads int // the number of entries that were read

	inputs []input

	// These are used only by Wait.
	awaited    []awaitedEntry
	retries    *retrySet // nil if every result was fresh
	recheckAt  time.Time // Until, without the limit of Reader.shareUntil
	expiresAt  time.Time // recheckAt, without the limit of Reader.refreshAheadAt
	sleepUntil time.Time // set after a survey; Wait does not return earlier

	externalChange <-chan struct{} // see Reader.WatchExternal
}

// input has a partition's counters from before the Reader's first lookup, so that a change during the request is detected.
type input struct {
	partition                            *Partition
	version, storeCount, itemChangeCount uint64
	listEvictionCount                    uint64
	endsOnStore                          bool // An entry that was read is missing or due for renewal, so any store may change it.
}

func newInput(p *Partition) input {
	return input{
		partition: p, version: p.version.Load(), storeCount: p.storeCount.Load(),
		itemChangeCount: p.table.items.changeCount.Load(), listEvictionCount: p.listEvictionCount.Load(),
	}
}

// awaitedEntry is an entry that a Reader could not get, or a list that it found due for renewal.
type awaitedEntry struct {
	readKey
	fetchedAt time.Time // of the value that the Reader had; zero if it had none
}

func (a awaitedEntry) hasArrived() bool {
	e := a.partition.getEntry(a.digest)
	return e != nil && e.fetchedAt.After(a.fetchedAt) && a.partition.isFresh(e, a.freshnessPolicy)
}

func (v *Validity) addAwaited(key *Key, fetchedAt time.Time) {
	v.awaited = append(v.awaited, awaitedEntry{key.readKey, fetchedAt})
}

func (v *Validity) getInput(partition *Partition) *input {
	for i := range v.inputs {
		if v.inputs[i].partition == partition {
			return &v.inputs[i]
		}
	}
	return nil
}

// IsConstant reports that nothing was read, so there is no change to wait for.
func (v *Validity) IsConstant() bool { return len(v.inputs) == 0 && v.externalChange == nil }

// ValidAt reports whether the results may be reused at now. It may block briefly on Redis, to learn of another replica's invalidation.
func (v *Validity) ValidAt(now time.Time) bool {
	if !now.Before(v.Until) {
		return false
	}
	for _, input := range v.inputs {
		p := input.partition
		p.SyncWatermarks(now)
		if p.version.Load() != input.version || input.endsOnStore && p.storeCount.Load() != input.storeCount {
			return false
		}
	}
	return true
}

// Wait blocks until reading again might give other results, or would plan a renewal. Its only error is ctx.Err(). It returns when
//
//   - a partition is invalidated, on this replica or another;
//   - an awaitedEntry arrives, or external data changes;
//   - a retry of a failed read has a different result, or a survey's missing or stale entries change; or
//   - a result expires or enters its refresh-ahead window.
//
// After a survey, it blocks for at least surveyInterval.
func (v Validity) Wait(ctx context.Context) error {
	recheck := time.After(max(time.Until(v.recheckAt), time.Until(v.sleepUntil), minRecheck))
	if delay := time.Until(v.sleepUntil); delay > 0 && !wait.Sleep(ctx, delay) {
		return ctx.Err()
	}
	wake := make(chan struct{}, 1)
	for _, input := range v.inputs {
		defer input.partition.watchers.add(anyInvalidation, wake)()
	}
	for _, entry := range v.awaited {
		defer entry.partition.watchers.add(entry.digest, wake)()
	}
	var retryChanged chan struct{}
	var poll <-chan time.Time
	if v.retries != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(WithAutomaticRetry(ctx))
		defer cancel()
		retryChanged = make(chan struct{}, 1)
		for p := range v.retries.reads {
			go v.retries.retryUntilChanged(ctx, p, retryChanged)
		}
		if len(v.retries.columns) > 0 {
			poll = time.After(0)
		}
	}
	isInvalidated := func(input input) bool { return input.partition.version.Load() != input.version }
	hasEvictedList := func(input input) bool { return input.partition.listEvictionCount.Load() != input.listEvictionCount }
	for !slices.ContainsFunc(v.inputs, isInvalidated) && !slices.ContainsFunc(v.awaited, awaitedEntry.hasArrived) {
		select {
		case <-wake:
		case <-poll:
			if v.retries.pollColumns(ctx, &v) {
				return nil
			}
			poll = time.After(surveyInterval)
		case <-retryChanged:
			return nil
		case <-v.externalChange:
			return nil
		case <-recheck:
			// Reading an evicted list again would fetch it immediately, and so twice per TTL, instead of planning its renewal.
			if !time.Now().Before(v.expiresAt) || !slices.ContainsFunc(v.inputs, hasEvictedList) {
				return nil
			}
			recheck = time.After(time.Until(v.expiresAt))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
