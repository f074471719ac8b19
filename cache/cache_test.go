package cache

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/telemetry"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

type note struct {
	Text string `json:"text"`
}

// fakeProvider is a provider whose response is the number of its call, behind a cache with the default times.
type fakeProvider struct {
	t         *testing.T
	cache     *Cache
	partition *Partition
	notes     *Resource[note, string]

	mu        sync.Mutex
	callCount int
	latency   time.Duration
	failure   *apierror.Error
}

func withFakeProvider(t *testing.T, test func(o *fakeProvider)) {
	synctest.Test(t, func(t *testing.T) {
		o := &fakeProvider{t: t, latency: 10 * time.Millisecond}
		o.cache = New(Options{TTL: 30 * time.Second, StaleIfError: 5 * time.Minute, Size: 1 << 20, Concurrency: 4, Metrics: telemetry.NewMetrics()})
		defer o.cache.Close()
		o.partition = o.cache.GetPartition("provider", "key")
		o.notes = &Resource[note, string]{Name: "note", IsList: true, Fetch: o.fetch, Build: func(n *note, _ time.Time) string { return n.Text }}
		test(o)
		time.Sleep(time.Hour) // Let running fetches complete.
	})
}

func (o *fakeProvider) fetch(_ context.Context, request *ratelimit.QueuedRequest, _ Args) (*note, error) {
	o.mu.Lock()
	o.callCount++
	payload, latency, failure := &note{fmt.Sprint(o.callCount)}, o.latency, o.failure
	o.mu.Unlock()
	request.SentAt = time.Now()
	if time.Sleep(latency); failure != nil {
		return nil, failure
	}
	return payload, nil
}

func (o *fakeProvider) setResponse(latency time.Duration, failure *apierror.Error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.latency, o.failure = latency, failure
}

func (o *fakeProvider) readNote(ctx context.Context) (Result[string], Validity) {
	reader := o.cache.NewReader(ctx, 10*time.Second, "")
	result := o.readWithReader(reader, Args{})
	validity, _ := reader.Close()
	return result, validity
}

func (o *fakeProvider) readWithReader(reader *Reader, args Args) Result[string] {
	key := o.notes.Key(o.partition, args)
	result, ok := o.notes.Get(reader, &key)
	if !ok {
		reader.StartFetch([]Key{key})
		reader.Wait()
		result, _ = o.notes.Get(reader, &key)
	}
	return result
}

// expectRead reads, and compares "<value> <fresh, stale or the error> after <wait>".
func (o *fakeProvider) expectRead(expected string) {
	o.t.Helper()
	startTime := time.Now()
	result, _ := o.readNote(o.t.Context())
	got := result.Value + " fresh"
	if result.Stale() {
		got = result.Value + " stale"
	} else if result.Failed() {
		got = result.Err.Cause
	}
	if got = fmt.Sprint(got, " after ", time.Since(startTime)); got != expected {
		o.t.Errorf("got %q, expected %q", got, expected)
	}
}

func (o *fakeProvider) expectCallCount(expected int) {
	o.t.Helper()
	synctest.Wait()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.callCount != expected {
		o.t.Errorf("%d calls, expected %d", o.callCount, expected)
	}
}

var (
	errDown   = &apierror.Error{Kind: apierror.Unavailable, Cause: "down"}
	errDenied = &apierror.Error{Kind: apierror.Forbidden, Cause: "denied"}
)

func TestReadDependsOnEntryAge(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.expectRead("1 fresh after 10ms")
		time.Sleep(16 * time.Second)
		o.expectRead("1 fresh after 0s")
		time.Sleep(12 * time.Second)
		o.expectRead("1 fresh after 0s")
		o.expectCallCount(1)
		time.Sleep(time.Second)
		o.expectRead("2 fresh after 0s")

		time.Sleep(time.Minute)
		o.expectCallCount(2)
		o.setResponse(10*time.Millisecond, errDown)
		o.expectRead("2 stale after 10ms")
		time.Sleep(5 * time.Minute)
		o.expectRead("down after 10ms")
	})
}

func TestSlowProviderCausesStaleValueAfterASecond(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.expectRead("1 fresh after 10ms")
		time.Sleep(time.Minute)
		o.setResponse(3*time.Second, nil)
		o.expectRead("1 stale after 1s")
		o.expectRead("1 stale after 0s")
		time.Sleep(3 * time.Second)
		o.expectRead("2 fresh after 0s")
	})
}

func TestFailingEntryIsRetriedWithBackoff(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.setResponse(0, errDown)
		for range 300 {
			o.expectRead("down after 0s")
			time.Sleep(100 * time.Millisecond)
		}
		o.expectCallCount(11)
		o.setResponse(0, nil)
		time.Sleep(maxBackoff)
		o.expectRead("12 fresh after 0s")
	})
}

func TestDenialPermanentlyReplacesTheCachedValue(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.expectRead("1 fresh after 10ms")
		time.Sleep(31 * time.Second)
		o.setResponse(0, errDenied)
		o.expectRead("denied after 0s")
		o.setResponse(0, errDown)
		time.Sleep(9 * time.Second)
		o.expectRead("denied after 0s")
		o.expectCallCount(2)
		time.Sleep(2 * time.Second)
		o.expectRead("down after 0s")
	})
}

func TestCanceledReadDoesNotCancelASharedFetch(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.setResponse(2*time.Second, nil)
		shortCtx, cancel := context.WithTimeout(o.t.Context(), time.Second)
		defer cancel()
		go o.readNote(shortCtx)
		synctest.Wait()
		o.expectRead("1 fresh after 2s")
		o.expectCallCount(1)
	})
}

func TestSlowFetchCannotUndoAnInvalidation(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.setResponse(5*time.Second, nil)
		go o.readNote(o.t.Context())
		time.Sleep(time.Second)
		o.partition.Invalidate()
		o.setResponse(0, nil)
		o.expectRead("2 fresh after 0s")
		time.Sleep(10 * time.Second)
		o.expectRead("2 fresh after 0s")
	})
}

func TestValidityEndsAtRenewalOrInvalidation(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		startTime := time.Now()
		_, validity := o.readNote(o.t.Context())
		if !validity.ValidAt(startTime.Add(14*time.Second)) || validity.ValidAt(startTime.Add(15*time.Second)) {
			o.t.Errorf("Validity lasts %v, expected 15s", validity.Until.Sub(startTime))
		}
		if o.partition.Invalidate(); validity.ValidAt(time.Now()) {
			o.t.Error("Validity is still valid after an invalidation")
		}
	})
}

func TestReferencedPartitionSurvivesEviction(t *testing.T) {
	cache := New(Options{TTL: time.Minute, Size: 1 << 20, Metrics: telemetry.NewMetrics()})
	inUse := cache.GetPartition("provider", "key")
	for i := range 20_000 {
		cache.GetPartition("provider", fmt.Sprint(i))
	}
	cache.active.InvalidateAll()
	countLive := func() int {
		runtime.GC()
		cache.mu.Lock()
		defer cache.mu.Unlock()
		return len(cache.live)
	}
	for deadline := time.Now().Add(10 * time.Second); countLive() > 100; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d idle partitions are still kept", countLive())
		}
	}
	if cache.GetPartition("provider", "key") != inUse {
		t.Error("one credential has two partitions")
	}
}

func TestValueThatExpiresDuringASlowRequestMarksItStale(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.expectRead("1 fresh after 10ms")
		time.Sleep(28 * time.Second)
		o.setResponse(5*time.Second, nil)
		reader := o.cache.NewReader(o.t.Context(), 10*time.Second, "")
		if result := o.readWithReader(reader, Args{}); result.Value != "1" || result.Stale() {
			o.t.Fatalf("got %+v", result)
		}
		o.readWithReader(reader, Args{"another"})
		if _, stale := reader.Close(); !stale {
			o.t.Error("a response with data 33 s old is not marked stale")
		}
	})
}

func TestValueThatExpiresDuringItsFetchIsStaleOnlyAfterALongWait(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.setResponse(30200*time.Millisecond, nil)
		read := func(expected bool) {
			reader := o.cache.NewReader(o.t.Context(), time.Minute, "")
			defer reader.Close()
			if result := o.readWithReader(reader, Args{}); result.Value != "1" || result.Stale() != expected {
				o.t.Errorf("got %+v, expected Stale() to be %v", result, expected)
			}
		}
		go read(true)
		time.Sleep(29900 * time.Millisecond)
		go read(false) // The value is within the TTL when it is requested, and the wait is short.
		time.Sleep(200 * time.Millisecond)
		read(true) // It is past the TTL already.
	})
}

func TestStaleResponseIsNotSharedPastStaleIfError(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.expectRead("1 fresh after 10ms")
		o.setResponse(0, errDown)
		lifetime := o.cache.options.TTL + o.cache.options.StaleIfError
		time.Sleep(lifetime - 200*time.Millisecond)
		result, validity := o.readNote(o.t.Context())
		if !result.Stale() || validity.Until.After(result.FetchedAt().Add(lifetime)) {
			o.t.Errorf("got %+v, until %s", result, validity.Until)
		}
	})
}

func TestPanicInBuildingAStoredValueIsAMiss(t *testing.T) {
	broken := &Resource[note, string]{Build: func(*note, time.Time) string { panic("a bug") }}
	if value, err := decodeValue(broken, []byte(`{"text": ""}`), time.Now()); err == nil || value != nil {
		t.Errorf("got %+v and %v, expected only an error", value, err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
