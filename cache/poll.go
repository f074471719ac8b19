package cache

import (
	"context"
	"time"

	"switchboard/internal/times"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

// pollFlowKey is the flow of every Poll. Its Operation is 0, so no Reader has it.
var pollFlowKey = ratelimit.FlowKey{Client: "(poll)"}

// Poll returns the provider's response for key, which is a value or a denial, and the time of its call. It uses an entry in
// memory or Redis that was fetched after newerThan. Otherwise it fetches one at the lowest priority, which rises if a Reader
// joins the fetch. It never returns a stale value, and plans no renewal.
func (r *Resource[P, V]) Poll(ctx context.Context, key Key, newerThan time.Time) (_ V, fetchedAt time.Time, _ *apierror.Error) {
	p, now := key.partition, time.Now()
	p.SyncWatermarks(now)
	read := &Read{key: key, pending: &pendingReads{wake: make(chan struct{}, 1)}, isSurvey: true}
	p.fetches.join(ctx, []Key{key}, pollFlowKey, func(_ int, f *fetch) {
		f.isStartedByPoll = f.lastRequestedAt.IsZero()
		f.detached, f.mustBeNewerThan, read.fetch = true, times.Latest(f.mustBeNewerThan, newerThan), f
		f.recordRequestTime(now, now)
		f.addRead(read)
	})
	defer read.leaveFetch(false)
	var zero V
	for {
		switch state := read.fetch.getState(); {
		case state.result != nil:
			return convertResult[V](state.result.toResult()).Value, state.result.fetchedAt, state.result.denial
		case state.failure != nil:
			return zero, time.Time{}, state.failure
		case state.stage == stageComplete || ctx.Err() != nil: // It was queued for longer than detachedTimeout, or replaced.
			return zero, time.Time{}, apierror.ErrTimeout
		}
		select {
		case <-read.pending.wake:
		case <-ctx.Done():
		}
	}
}

// TTL returns the age at which a list is no longer fresh.
func (c *Cache) TTL() time.Duration { return c.options.TTL }
