package cache

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"switchboard/cache/internal/admission"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

// authProvider is a provider that takes 100 ms, and accepts the keys that begin with "valid".
type authProvider struct {
	*fakeProvider
	invalidCallCount, inFlight, maxInFlight int
}

func withAuthProvider(t *testing.T, test func(d *authProvider)) {
	withFakeProvider(t, func(o *fakeProvider) {
		d := &authProvider{fakeProvider: o}
		o.cache.unverified.MaxBytes, o.cache.limits.Concurrency = 8<<20, 64
		o.notes.Fetch = func(_ context.Context, request *ratelimit.QueuedRequest, args Args) (*note, error) {
			valid := strings.HasPrefix(args[0], "valid")
			d.mu.Lock()
			d.inFlight++
			if d.maxInFlight = max(d.maxInFlight, d.inFlight); !valid {
				d.invalidCallCount++
			}
			d.mu.Unlock()
			request.SentAt = time.Now()
			time.Sleep(100 * time.Millisecond)
			d.mu.Lock()
			defer d.mu.Unlock()
			if d.inFlight--; !valid {
				return nil, errDenied
			}
			return &note{}, nil
		}
		test(d)
	})
}

// readEntries reads some entries at once, and returns the last one's error.
func (d *authProvider) readEntries(credential string, entries int) *apierror.Error {
	reader := d.cache.NewReader(d.t.Context(), 10*time.Second, "")
	defer reader.Close()
	keys, waiting := make([]Key, entries), entries
	for i := range keys {
		keys[i] = d.notes.Key(d.cache.GetPartition("provider", credential), Args{credential, fmt.Sprint(i)})
	}
	for _, read := range reader.StartFetch(keys) {
		read.OnDone(func() { waiting-- })
	}
	for waiting > 0 {
		reader.Wait()
	}
	result, _ := d.notes.Get(reader, &keys[entries-1])
	return result.Err
}

// startFlood has 1,000 callers send a new invalid key each time, for 10 s.
func (d *authProvider) startFlood(entries int) (wait func()) {
	var callers sync.WaitGroup
	end := time.Now().Add(10 * time.Second)
	for caller := range 1000 {
		callers.Go(func() {
			for i := 0; time.Now().Before(end); i++ {
				_ = d.readEntries(fmt.Sprint("invalid ", caller, " ", i), entries)
			}
		})
	}
	return callers.Wait
}

func TestFloodOfInvalidKeysIsRateLimitedRegardlessOfQuerySize(t *testing.T) {
	for _, entries := range []int{1, 10} {
		withAuthProvider(t, func(d *authProvider) {
			startTime := time.Now()
			d.startFlood(entries)()
			if limit := admission.MinPermits + int(time.Since(startTime)/admission.RejectionInterval); d.invalidCallCount > limit || d.maxInFlight > admission.MinPermits {
				d.t.Errorf("%d calls, %d at once; expected at most %d and %d", d.invalidCallCount, d.maxInFlight, limit, admission.MinPermits)
			}
			if size := d.cache.entries.getSize() + d.cache.active.WeightedSize(); size > 0 {
				d.t.Errorf("invalid keys took %d bytes from verified callers", size)
			}
		})
	}
}

func TestValidKeyIsAdmittedDuringAFloodByItsFirstRetry(t *testing.T) {
	withAuthProvider(t, func(d *authProvider) {
		_ = d.readEntries("valid and known", 1)
		defer d.startFlood(1)()
		time.Sleep(3 * time.Second)
		startTime := time.Now()
		if err := d.readEntries("valid and known", 50); err != nil || time.Since(startTime) > 100*time.Millisecond {
			d.t.Errorf("a verified caller got %v after %v", err, time.Since(startTime))
		}
		var callers sync.WaitGroup
		for i := range 20 {
			callers.Go(func() {
				time.Sleep(time.Duration(i) * 110 * time.Millisecond)
				key := fmt.Sprint("valid and new ", i)
				if d.readEntries(key, 3) == nil {
					return
				}
				time.Sleep(time.Second)
				startTime := time.Now()
				if err := d.readEntries(key, 3); err != nil || time.Since(startTime) > 500*time.Millisecond {
					d.t.Errorf("the retry got %v after %v", err, time.Since(startTime))
				}
			})
		}
		callers.Wait()
	})
}

func TestFiveThousandNewValidKeysAreAdmittedQuickly(t *testing.T) {
	withAuthProvider(t, func(d *authProvider) {
		var callers sync.WaitGroup
		var failed atomic.Int64
		startTime := time.Now()
		for i := range 5000 {
			callers.Go(func() {
				if i%100 == 0 {
					_ = d.readEntries(fmt.Sprint("invalid ", i), 1)
				}
				if d.readEntries(fmt.Sprint("valid ", i), 3) != nil {
					failed.Add(1)
				}
			})
		}
		if callers.Wait(); failed.Load() > 0 || time.Since(startTime) > 1500*time.Millisecond {
			d.t.Errorf("%d failed, and the last took %v", failed.Load(), time.Since(startTime))
		}
	})
}
