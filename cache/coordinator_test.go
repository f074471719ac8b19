package cache

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/cache/internal/shared"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/telemetry"
	"switchboard/upstream/ratelimit"
)

// newReplica returns a fakeProvider behind a cache on Redis, and the function that stops it.
func newReplica(t *testing.T, url string) (o *fakeProvider, stop func()) {
	metrics := telemetry.NewMetrics()
	redis := must(OpenRedis(url, 10*time.Second, metrics))
	o = &fakeProvider{t: t, cache: New(Options{TTL: time.Minute, StaleIfError: time.Hour, Size: 1 << 20, Concurrency: 4, Redis: redis, Metrics: metrics})}
	o.partition = o.cache.GetPartition("provider", "key")
	o.notes = &Resource[note, string]{Name: "note", Fetch: o.fetch, Build: func(n *note, _ time.Time) string { return n.Text }}
	return o, func() {
		redis.Close()
		o.cache.Close()
	}
}

// runInYear2000 runs a replica in a bubble, whose clock is decades behind this machine's and Redis's.
func runInYear2000(t *testing.T, url string, use func(*fakeProvider)) {
	synctest.Test(t, func(t *testing.T) {
		o, stop := newReplica(t, url)
		use(o)
		stop()
		time.Sleep(time.Second)
	})
}

func (o *fakeProvider) expectAgeUnder(limit time.Duration) {
	o.t.Helper()
	if result, _ := o.readNote(o.t.Context()); result.Err != nil || time.Since(result.FetchedAt()) < 0 || time.Since(result.FetchedAt()) > limit {
		o.t.Errorf("got %+v at %v", result, time.Now())
	}
}

func TestReplicasWhoseClocksAreDecadesApartAgree(t *testing.T) {
	url := redistest.Start(t).URL()
	today, stop := newReplica(t, url)
	defer stop()
	today.expectAgeUnder(30 * time.Second)

	runInYear2000(t, url, func(past *fakeProvider) {
		past.expectAgeUnder(30 * time.Second)
		if past.callCount != 0 {
			t.Error("an entry from the other replica was not used")
		}
		past.partition.Invalidate()
		past.callCount = 100
		past.expectAgeUnder(time.Second)
		past.partition.limiter.MergeBackoff(ratelimit.BackoffState{CooldownUntil: time.Now().Add(time.Hour)})
		past.partition.coordinator.publish()
	})

	today.partition.coordinator.sync()
	if remaining := time.Until(today.partition.limiter.BackoffState().CooldownUntil); (remaining - time.Hour).Abs() > 30*time.Second {
		t.Errorf("the cooldown has %v left, expected an hour", remaining)
	}
	if result, _ := today.readNote(t.Context()); result.Value != "101" {
		t.Errorf("got %+v, expected what the other replica fetched after its refresh", result)
	}
	today.expectAgeUnder(30 * time.Second)
}

func TestRepublishingNeverChangesAWatermark(t *testing.T) {
	redis := redistest.Start(t)
	first, stopFirst := newReplica(t, redis.URL())
	defer stopFirst()
	second, stopSecond := newReplica(t, redistest.StartLatencyProxy(t, redis, 5*time.Millisecond))
	defer stopSecond()
	first.partition.limiter.MergeBackoff(ratelimit.BackoffState{CooldownUntil: time.Now().Add(time.Hour)})
	first.partition.Invalidate()
	second.partition.coordinator.sync()

	getWatermarks := func() [4]int64 {
		return [4]int64{
			first.partition.invalidatedAt.Load(), first.partition.limiter.BackoffState().CooldownUntil.UnixNano(),
			second.partition.invalidatedAt.Load(), second.partition.limiter.BackoffState().CooldownUntil.UnixNano(),
		}
	}
	before := getWatermarks()
	for range 10 {
		for _, replica := range []*fakeProvider{second, first} {
			redis.Client().FlushAll(t.Context())
			replica.partition.coordinator.sync()
			first.partition.coordinator.sync()
			second.partition.coordinator.sync()
		}
	}
	if after := getWatermarks(); after != before {
		t.Errorf("the watermarks changed from %v to %v", before, after)
	}
}

func TestEntryKeepsItsAgeWhenRedisClockGoesBack(t *testing.T) {
	const age = 300 * time.Millisecond
	redis := redistest.StartMini(t)
	writer, stopWriter := newReplica(t, redis.URL())
	defer stopWriter()
	fetched, _ := writer.readNote(t.Context())
	time.Sleep(age)

	redis.SetSkew(-time.Hour)
	writer.partition.coordinator.sync() // as on the new connection of a failover
	second, stopSecond := newReplica(t, redis.URL())
	defer stopSecond()
	if result, _ := second.readNote(t.Context()); second.callCount != 0 || result.FetchedAt().Sub(fetched.FetchedAt()) > age/2 {
		t.Errorf("got %+v after %d calls, expected the entry fetched at %v", result, second.callCount, fetched.FetchedAt())
	}
}

func TestSharedTokenLogIncludesTheCallThatVerifiedTheCredential(t *testing.T) {
	o, stop := newReplica(t, redistest.Start(t).URL())
	defer stop()
	o.readNote(t.Context())
	gatewaytest.WaitUntil(t, "the token log has one token", func() bool {
		tokenLog, _ := o.partition.coordinator.RemoveThrottledToken(1)
		return len(tokenLog) == 1
	})
}

func TestQueuedFetchThatFindsAStaleValueInRedisYieldsToMissingEntries(t *testing.T) {
	redis := redistest.StartMini(t)
	writer, stopWriter := newReplica(t, redis.URL())
	defer stopWriter()
	o, stop := newReplica(t, redis.URL())
	defer stop()
	o.cache.limits.Concurrency = 1
	o.partition, writer.partition = o.cache.GetPartition("provider", "other"), writer.cache.GetPartition("provider", "other")
	o.partition.MarkVerified()
	calls := make(chan string)
	o.notes.Fetch = func(ctx context.Context, request *ratelimit.QueuedRequest, args Args) (*note, error) {
		calls <- args[0]
		<-calls
		return o.fetch(ctx, request, args)
	}
	reader := o.cache.NewReader(t.Context(), time.Minute, "")
	defer reader.Close()
	reader.StartFetch([]Key{o.notes.Key(o.partition, Args{"first"}), o.notes.Key(o.partition, Args{}), o.notes.Key(o.partition, Args{"missing"})})

	order := []string{<-calls}
	writer.readNote(t.Context())
	gatewaytest.WaitUntil(t, "the writer has stored its entry", func() bool {
		key := writer.partition.coordinator.redis.FormatKey("note", make([]string, len(Args{})))
		results, _ := writer.partition.coordinator.redis.Lookup(writer.partition.coordinator.getState(), []shared.Query{{Key: key}}, maxUnreservedBytes)
		return results[0].Status == shared.Found
	})
	redis.SetSkew(2 * time.Minute)
	o.partition.coordinator.sync()
	for range 2 {
		calls <- ""
		order = append(order, <-calls)
	}
	calls <- ""
	if expected := []string{"first", "missing", ""}; !slices.Equal(order, expected) {
		t.Errorf("got calls for %q, expected %q", order, expected)
	}
}
