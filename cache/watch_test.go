package cache

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/telemetry"
)

// subscribe reads again whenever Wait returns, and returns "<value> at <time>" for each read.
func (o *fakeProvider) subscribe(duration time.Duration) (reads []string) {
	ctx, cancel := context.WithTimeout(o.t.Context(), duration)
	defer cancel()
	for startTime := time.Now(); ; {
		result, validity := o.readNote(ctx)
		reads = append(reads, fmt.Sprint(result.Value, " at ", time.Since(startTime)))
		if validity.Wait(ctx) != nil {
			return reads
		}
	}
}

func TestWaitEndsOnlyToRenewAndWhenAnInputChanges(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.setResponse(500*time.Millisecond, nil)
		time.AfterFunc(25*time.Second, func() {
			reader := o.cache.NewReader(o.t.Context(), time.Second, "")
			defer reader.Close()
			o.readWithReader(reader, Args{"unrelated"})
		})
		time.AfterFunc(30*time.Second, o.partition.Invalidate)
		expected := []string{"1 at 500ms", "1 at 15s", "3 at 28s", "4 at 30.5s"}
		if got := o.subscribe(44 * time.Second); !slices.Equal(got, expected) {
			o.t.Errorf("got %q, expected %q", got, expected)
		}
	})
}

func TestWaitDoesNotSpinOnAFailingProvider(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		time.AfterFunc(time.Second, func() { o.setResponse(0, errDown) })
		time.AfterFunc(70*time.Second, func() { o.setResponse(0, nil) })
		reads := o.subscribe(80 * time.Second)
		if len(reads) > 6 || reads[len(reads)-1][:2] == "1 " {
			o.t.Errorf("expected at most 6 reads, the last with new data; got %q", reads)
		}
	})
}

func TestOutageCostsManySubscribersNoMoreCallsThanRenewalsAndAllSeeTheRecovery(t *testing.T) {
	const subscriberCount, period = 1500, 2 * time.Minute
	withFakeProvider(t, func(o *fakeProvider) {
		o.cache.Close()
		o.cache = New(Options{TTL: 30 * time.Second, StaleIfError: time.Hour, Size: 64 << 20, Concurrency: 4, Metrics: telemetry.NewMetrics()})
		defer o.cache.Close()
		ctx, cancel := context.WithCancel(o.t.Context())
		defer cancel()
		var staleCount atomic.Int64
		for i := range subscriberCount {
			subscriber := &fakeProvider{cache: o.cache, notes: o.notes, partition: o.cache.GetPartition("provider", fmt.Sprint(i))}
			go func() {
				for isDone := false; !isDone; {
					result, validity := subscriber.readNote(WithAutomaticRetry(ctx))
					if result.Err != nil {
						staleCount.Add(1)
					}
					if isDone = validity.Wait(ctx) != nil; result.Err != nil {
						staleCount.Add(-1)
					}
				}
			}()
		}
		countCalls := func() int {
			synctest.Sleep(time.Minute)
			countBefore := o.getCallCount()
			synctest.Sleep(period)
			return o.getCallCount() - countBefore
		}
		healthyCount := countCalls()
		o.setResponse(0, errDown)
		if outageCount := countCalls(); outageCount > healthyCount*3/2 || staleCount.Load() != subscriberCount {
			o.t.Errorf("got %d calls in the outage and %d before it, and %d stale subscribers", outageCount, healthyCount, staleCount.Load())
		}
		o.setResponse(0, nil)
		if synctest.Sleep(2*maxBackoff + time.Second); staleCount.Load() != 0 {
			o.t.Errorf("%d subscribers are still stale after the recovery", staleCount.Load())
		}
	})
}

func (o *fakeProvider) getCallCount() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.callCount
}

func TestReadThatTimesOutWithAFreshEntryIsValidUntilThatExpires(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		o.expectRead("1 fresh after 10ms")
		time.Sleep(29500 * time.Millisecond)
		o.setResponse(0, errDown)
		reader := o.cache.NewReader(o.t.Context(), 0, "")
		reader.StartFetch([]Key{o.notes.Key(o.partition, Args{})})
		reader.Wait()
		validity, _ := reader.Close()
		startTime := time.Now()
		if err := validity.Wait(o.t.Context()); err != nil || time.Since(startTime) != 490*time.Millisecond {
			o.t.Errorf("Wait returned %v after %v, expected nil at the entry's expiry", err, time.Since(startTime))
		}
	})
}

func TestSubscriberOfAnEvictedListFetchesItOncePerTTL(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		time.AfterFunc(time.Second, func() {
			for i := 0; o.partition.listEvictionCount.Load() == 0; i++ {
				o.cache.GetPartition("provider", fmt.Sprint(i)).storeEntry(Digest{}, &entry{value: "", IsList: true, fetchedAt: time.Now()})
			}
		})
		expected := []string{"1 at 10ms", "2 at 30.01s"}
		if got := o.subscribe(40 * time.Second); !slices.Equal(got, expected) {
			o.t.Errorf("got %q, expected %q", got, expected)
		}
	})
}

func TestInvalidationCountIgnoresStores(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		countBefore, wasVerified := o.partition.InvalidationCount(), o.partition.IsVerified()
		o.expectRead("1 fresh after 10ms")
		if wasVerified || !o.partition.IsVerified() || o.partition.InvalidationCount() != countBefore {
			o.t.Error("a successful fetch must verify the credential, and leave InvalidationCount unchanged")
		}
		if o.partition.Invalidate(); o.partition.InvalidationCount() == countBefore {
			o.t.Error("Invalidate did not increment InvalidationCount")
		}
	})
}
