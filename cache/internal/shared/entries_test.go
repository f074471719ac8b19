package shared

import (
	"errors"
	"testing"
	"time"

	"switchboard/internal/testutil/poll"
	"switchboard/internal/testutil/redistest"
	"switchboard/telemetry"
)

func TestLeasesThatAFaultInterruptedAreReleasedAfterRecovery(t *testing.T) {
	redis := redistest.StartReal(t, redistest.Options{})
	client := must(Open(redis.URL(), 500*time.Millisecond, telemetry.NewMetrics()))
	t.Cleanup(client.Close)
	client.leaseTTL = time.Hour // so that only a release ends a lease
	p := client.NewPartition("provider", "key")
	queries := []Query{{Key: p.FormatKey("before", nil)}, {Key: p.FormatKey("during", nil)}}
	waitUntil := func(what string, isDone func() bool) {
		t.Helper()
		if err := poll.Until(t.Context(), what, 10*time.Millisecond, func() (bool, error) { return isDone(), nil }); err != nil {
			t.Fatal(err)
		}
	}
	var before Result
	waitUntil("a lease", func() bool {
		if before, _ = p.Acquire(verified, queries[0], 0); before.Lease != nil && !before.Lease.IsHeld() {
			p.Store(verified, before.Lease, nil, 0)
		}
		return before.Lease != nil && before.Lease.IsHeld()
	})

	pauseErr := redis.Pause()
	during, _ := p.Acquire(verified, queries[1], 0) // It times out, and Redis runs it after Resume.
	p.Store(verified, before.Lease, nil, 0)
	p.Store(verified, during.Lease, nil, 0)
	if err := errors.Join(pauseErr, redis.Resume()); err != nil {
		t.Fatal(err)
	}
	waitUntil("both leases to be released", func() bool {
		results, update := p.Lookup(verified, queries, 0)
		return !update.SyncedAt.IsZero() && results[0].Status == Missing && results[1].Status == Missing
	})
}
