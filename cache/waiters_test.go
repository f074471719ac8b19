package cache

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"switchboard/telemetry"
	"switchboard/upstream"
	"switchboard/upstream/ratelimit"
)

// loggingProvider is a provider behind the real request path, at a set rate, that logs its calls.
type loggingProvider struct {
	t         *testing.T
	cache     *Cache
	partition *Partition
	items     *Resource[struct{}, bool]
	latency   time.Duration

	mu     sync.Mutex
	log    []string
	onCall func(name string) (status int) // may be nil
}

func withLoggingProvider(t *testing.T, perSecond float64, test func(c *loggingProvider)) {
	synctest.Test(t, func(t *testing.T) {
		c, metrics := &loggingProvider{t: t, latency: 10 * time.Millisecond}, telemetry.NewMetrics()
		c.cache = New(Options{TTL: 30 * time.Second, MaxAge: time.Hour, StaleIfError: 5 * time.Minute, Size: 1 << 27, Concurrency: 8, Rate: perSecond, Metrics: metrics})
		defer c.cache.Close()
		client := must(upstream.NewClient("provider", "http://127.0.0.1", upstream.Options{Timeout: time.Minute, MaxBody: 1 << 10, Metrics: metrics, Transport: c}))
		c.items = &Resource[struct{}, bool]{
			Name: "item", LongTTL: true, Build: func(*struct{}, time.Time) bool { return true },
			Fetch: func(ctx context.Context, request *ratelimit.QueuedRequest, args Args) (*struct{}, error) {
				return client.Do[struct{}](ctx, request, upstream.Call{Path: "/" + args[0]})
			},
		}
		c.partition = c.cache.GetPartition("provider", "key")
		c.partition.MarkVerified()
		test(c)
		time.Sleep(5 * time.Minute)
		if remaining := c.cache.fetchCount.Load(); remaining != 0 || c.partition.limiter.Stats().Queued != [ratelimit.PriorityCount]int{} {
			t.Errorf("%d fetches are left", remaining)
		}
	})
}

func (c *loggingProvider) RoundTrip(request *http.Request) (*http.Response, error) {
	name, status := request.URL.Path[1:], http.StatusOK
	c.mu.Lock()
	if c.log = append(c.log, name); c.onCall != nil {
		status = c.onCall(name)
	}
	c.mu.Unlock()
	time.Sleep(c.latency)
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(`{"error": "code"}`))}, nil
}

func (c *loggingProvider) setStatusFunc(onCall func(name string) int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onCall = onCall
}

// takeCallLog returns the first letters of the calls since it was last called.
func (c *loggingProvider) takeCallLog() (letters string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range c.log {
		letters += name[:1]
	}
	c.log = nil
	return letters
}

func (c *loggingProvider) makeKeys(prefix string, from, to int) (keys []Key) {
	for i := from; i < to; i++ {
		keys = append(keys, c.items.Key(c.partition, Args{fmt.Sprint(prefix, i), "", fmt.Sprint(i)}))
	}
	return keys
}

// readAll reads all the keys, as one request of a client.
func (c *loggingProvider) readAll(ctx context.Context, client string, keys []Key) {
	reader := c.cache.NewReader(ctx, 10*time.Second, client)
	defer reader.Close()
	keys = slices.DeleteFunc(slices.Clone(keys), func(key Key) bool { _, ok := c.items.Get(reader, &key); return ok })
	remaining := len(keys)
	for _, read := range reader.StartFetch(keys) {
		read.OnDone(func() { remaining-- })
	}
	for remaining > 0 {
		reader.Wait()
	}
}

// runSurvey counts the keys that have a value and those that have only an error, and prefetches the missing ones.
func (c *loggingProvider) runSurvey(keys []Key, wait bool) (values, failures int) {
	keys = append([]Key(nil), keys...)
	for i := range keys {
		keys[i].SetMaxAge(15 * time.Minute)
	}
	reader := c.cache.NewReader(c.t.Context(), 10*time.Second, "")
	defer reader.Close()
	for {
		var missingKeys []Key
		values, failures = 0, 0
		c.items.GetMany(reader, keys, func(i int, result Result[bool], needsFetch bool) {
			if needsFetch {
				missingKeys = append(missingKeys, keys[i])
			}
			if !result.Failed() {
				values++
			} else if result.Err != nil {
				failures++
			}
		})
		if !wait {
			reader.Prefetch(missingKeys)
		} else if reader.Prefetch(missingKeys) != nil {
			reader.Wait()
			continue
		}
		return values, failures
	}
}

func (c *loggingProvider) startCooldown(length time.Duration) {
	c.partition.limiter.MergeBackoff(ratelimit.BackoffState{CooldownUntil: time.Now().Add(length)})
}

func TestCallsAreOrderedByPriorityThenClientThenOperation(t *testing.T) {
	withLoggingProvider(t, 10, func(c *loggingProvider) {
		c.readAll(c.t.Context(), "", c.makeKeys("x", 0, 1))
		c.readAll(c.t.Context(), "", c.makeKeys("w", 0, 1))
		time.Sleep(time.Minute)
		c.takeCallLog()

		c.startCooldown(time.Second)
		var requests sync.WaitGroup
		startRequest := func(client string, keys ...[]Key) {
			requests.Go(func() { c.readAll(c.t.Context(), client, slices.Concat(keys...)) })
			synctest.Wait()
		}
		startRequest("", c.makeKeys("w", 0, 1), c.makeKeys("x", 0, 1)) // expired entries, of which x is the older
		c.runSurvey(c.makeKeys("s", 0, 2), false)
		startRequest("one", c.makeKeys("a", 0, 2))
		startRequest("one", c.makeKeys("b", 0, 2))
		startRequest("two", c.makeKeys("c", 0, 4))
		startRequest("one", c.makeKeys("1", 0, 1))
		requests.Wait()
		time.Sleep(time.Second)
		if got := c.takeCallLog(); got != "1acbcacbcssxw" {
			c.t.Errorf("sent %s", got)
		}
	})
}

func TestDetachedFetchIsSentOnlyWithinDetachedTimeout(t *testing.T) {
	for seed := range uint64(25) {
		rng := rand.New(rand.NewPCG(seed, 0))
		withLoggingProvider(t, float64(1+rng.IntN(3)), func(c *loggingProvider) {
			requestedAt, faultRNG := map[string]time.Time{}, rand.New(rand.NewPCG(seed, 1))
			c.setStatusFunc(func(name string) int {
				if since := time.Since(requestedAt[name]); since > detachedTimeout {
					c.t.Errorf("seed %d: %s was sent %v after it was last requested", seed, name, since)
				}
				if faultRNG.IntN(40) == 0 {
					return http.StatusTooManyRequests
				}
				return http.StatusOK
			})
			recordRequest := func(keys []Key) []Key {
				c.mu.Lock()
				defer c.mu.Unlock()
				for _, key := range keys {
					requestedAt[key.args[0]] = time.Now()
				}
				return keys
			}
			var requests sync.WaitGroup
			for range 20 {
				from := rng.IntN(400)
				keys, timeout := recordRequest(c.makeKeys("k", from, from+1+rng.IntN(150))), time.Duration(rng.IntN(20))*time.Second
				switch rng.IntN(8) {
				case 0:
					c.partition.Invalidate()
				case 1, 2, 3:
					wait := rng.IntN(2) == 0
					requests.Go(func() { c.runSurvey(keys, wait) })
				default:
					ctx, cancel := context.WithCancel(c.t.Context())
					time.AfterFunc(timeout, cancel)
					requests.Go(func() { c.readAll(ctx, fmt.Sprint(from%3), keys) })
				}
				time.Sleep(time.Duration(rng.IntN(40_000)) * time.Millisecond)
			}
			requests.Wait()

			time.Sleep(detachedTimeout)
			last := recordRequest(c.makeKeys("z", 0, 25))
			c.readAll(c.t.Context(), "", last)
			time.Sleep(detachedTimeout)
			if missing := slices.DeleteFunc(last, func(key Key) bool { return c.partition.getEntry(key.digest) != nil }); len(missing) > 0 {
				c.t.Errorf("seed %d: %d entries of a request that timed out were never fetched", seed, len(missing))
			}
		})
	}
}

func TestSurveyFillsWithNoGoroutinesAndOneCallForEachPair(t *testing.T) {
	withLoggingProvider(t, 50, func(c *loggingProvider) {
		c.setStatusFunc(func(name string) int {
			if strings.HasSuffix(name, "7") {
				return http.StatusNotFound
			}
			return http.StatusOK
		})
		keys, before, storeCount, startTime := c.makeKeys("s", 0, 8000), runtime.NumGoroutine(), c.partition.storeCount.Load(), time.Now()
		values, failures := c.runSurvey(keys, true)
		remaining, ok := c.partition.EstimateFetchTime(len(keys) - values - failures)
		if addedCount := runtime.NumGoroutine() - before; addedCount > 10 || c.partition.storeCount.Load() == storeCount || !ok || (remaining-150*time.Second).Abs() > time.Second {
			c.t.Errorf("%d more goroutines, and an estimate of %v", addedCount, remaining)
		}
		for values+failures < len(keys) {
			values, failures = c.runSurvey(keys, true)
		}
		if calls := len(c.takeCallLog()); values != 7200 || calls != len(keys) || time.Since(startTime) > 161*time.Second {
			c.t.Errorf("%d values from %d calls in %v", values, calls, time.Since(startTime))
		}
	})
}

func TestSurveyOfAFailingProviderIsRateLimitedAndEnds(t *testing.T) {
	withLoggingProvider(t, 0, func(c *loggingProvider) {
		c.setStatusFunc(func(string) int { return http.StatusInternalServerError })
		if _, failures := c.runSurvey(c.makeKeys("few", 0, 3), true); failures != 3 {
			c.t.Errorf("%d failures, expected 3", failures)
		}
		for range 6 {
			c.runSurvey(c.makeKeys("s", 0, 2000), true)
		}
		if calls := len(c.takeCallLog()); calls > 650 {
			c.t.Errorf("%d calls in a minute", calls)
		}
	})
}

func TestBackgroundWorkIsBoundedAndOnlyForVerifiedCredentials(t *testing.T) {
	withLoggingProvider(t, 0, func(c *loggingProvider) {
		c.cache.options.Size = 2000 * fetchWeight
		c.startCooldown(time.Hour)
		for i := range 5 {
			c.runSurvey(c.makeKeys(fmt.Sprint(i, "s"), 0, 800), false)
			c.readAll(c.t.Context(), "", c.makeKeys(fmt.Sprint(i, "w"), 0, 800))
		}
		verified := c.cache.fetchCount.Load()
		c.partition = c.cache.GetPartition("provider", "unverified")
		c.startCooldown(time.Hour)
		c.runSurvey(c.makeKeys("s", 0, 10), false)
		c.readAll(c.t.Context(), "", c.makeKeys("w", 0, 10))
		if all := c.cache.fetchCount.Load(); verified > 1000 || verified < 990 || all != verified {
			c.t.Errorf("%d fetches, and then %d; expected 1000", verified, all)
		}
	})
}

func TestBackgroundWorkOfManyCallersIsBoundedAndLeavesCapacityForAnother(t *testing.T) {
	withLoggingProvider(t, 0, func(c *loggingProvider) {
		const capacity = 4000
		c.cache.options.Size = capacity * fetchWeight
		runSurvey := func(caller, pairs int) (queued int) {
			c.partition = c.cache.GetPartition("provider", fmt.Sprint("key", caller))
			c.partition.MarkVerified()
			c.startCooldown(time.Hour)
			before := c.cache.fetchCount.Load()
			c.runSurvey(c.makeKeys("s", 0, pairs), false)
			return int(c.cache.fetchCount.Load() - before)
		}
		for caller := range 4 {
			if queued := runSurvey(caller, 2500); queued < minDetachedFetches-1 {
				c.t.Errorf("caller %d could queue only %d fetches", caller, queued)
			}
		}
		for caller := range 10 {
			runSurvey(4+caller, 300)
		}
		if all := c.cache.fetchCount.Load(); all > capacity {
			c.t.Errorf("%d fetches, expected at most %d", all, capacity)
		}
	})
}

func TestBackgroundWorkDoesNotKeepItsRequestInMemory(t *testing.T) {
	withLoggingProvider(t, 0, func(c *loggingProvider) {
		type connectionKey struct{}
		c.startCooldown(time.Hour)
		connection := new([1 << 16]byte)
		weakConnection := weak.Make(connection)
		c.readAll(context.WithValue(c.t.Context(), connectionKey{}, connection), "", c.makeKeys("w", 0, 1))
		if runtime.GC(); c.cache.fetchCount.Load() != 1 || weakConnection.Value() != nil {
			c.t.Errorf("%d fetches; the request is kept: %t", c.cache.fetchCount.Load(), weakConnection.Value() != nil)
		}
	})
}

func TestEntriesThatKeepFailingDoNotStallAFanOut(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusForbidden, http.StatusInternalServerError} {
		withLoggingProvider(t, 1, func(c *loggingProvider) {
			c.setStatusFunc(func(name string) int {
				if strings.HasSuffix(name, "7") {
					return status
				}
				return http.StatusOK
			})
			keys := c.makeKeys("k", 0, 200)
			for startTime := time.Now(); time.Since(startTime) < 280*time.Second; time.Sleep(time.Second) {
				c.readAll(c.t.Context(), "", keys)
			}
			if missing := slices.DeleteFunc(keys, func(key Key) bool { return c.partition.getEntry(key.digest) != nil }); len(missing) > 0 {
				c.t.Errorf("with status %d for other entries, %d entries were never fetched", status, len(missing))
			}
		})
	}
}

func TestListIsRenewedAlthoughItsRevalidationIsNoLongerNeeded(t *testing.T) {
	withLoggingProvider(t, 0, func(c *loggingProvider) {
		c.items.IsList = true
		shown := c.makeKeys("self", 0, 1)
		revalidated := slices.Clone(shown)
		revalidated[0].SetMaxAge(time.Hour)
		c.readAll(c.t.Context(), "", shown)
		time.Sleep(20 * time.Second)
		c.readAll(c.t.Context(), "", slices.Concat(revalidated, shown))
		c.readAll(c.t.Context(), "", c.makeKeys("other", 0, 1))
		time.Sleep(11 * time.Second)
		startTime := time.Now()
		if c.readAll(c.t.Context(), "", shown); time.Since(startTime) > 0 {
			c.t.Errorf("a steady poller waited %v", time.Since(startTime))
		}
	})
}

func TestSlowPollerNeverWaitsBesideOneWithALongerMaxAge(t *testing.T) {
	withLoggingProvider(t, 0, func(c *loggingProvider) {
		keys := c.makeKeys("k", 0, 1)
		c.readAll(c.t.Context(), "", keys)
		for range 20 {
			for range 6 {
				time.Sleep(3 * time.Second)
				c.runSurvey(keys, true)
			}
			startTime := time.Now()
			if c.readAll(c.t.Context(), "", keys); time.Since(startTime) > 0 {
				c.t.Fatalf("waited %v", time.Since(startTime))
			}
		}
	})
}

func TestPolledSurveyNeverWaitsForAPairThatIsNotFound(t *testing.T) {
	withLoggingProvider(t, 0, func(c *loggingProvider) {
		c.setStatusFunc(func(name string) int {
			if name == "s0" {
				return http.StatusNotFound
			}
			return http.StatusOK
		})
		keys := c.makeKeys("s", 0, 2)
		c.runSurvey(keys, true)
		for i := range 100 {
			time.Sleep(20 * time.Second)
			c.readAll(c.t.Context(), "", c.makeKeys("proof", i+2, i+3))
			startTime := time.Now()
			if c.runSurvey(keys, true); time.Since(startTime) > 0 {
				c.t.Fatalf("waited %v", time.Since(startTime))
			}
		}
		if calls := strings.Count(c.takeCallLog(), "s"); calls != 6 {
			c.t.Errorf("%d calls for two pairs in three times their maxAge", calls)
		}
	})
}

func TestSurveyDoesNotDelayAPollerWithoutARateLimit(t *testing.T) {
	withLoggingProvider(t, 0, func(c *loggingProvider) {
		c.latency = 200 * time.Millisecond
		polled := c.makeKeys("p", 0, 40)
		c.readAll(c.t.Context(), "", polled)
		c.runSurvey(c.makeKeys("s", 0, 2000), false)
		for range 20 {
			time.Sleep(4 * time.Second)
			startTime := time.Now()
			if c.readAll(c.t.Context(), "", polled); time.Since(startTime) > 0 {
				c.t.Errorf("waited %v", time.Since(startTime))
			}
		}
		if calls := strings.Count(c.takeCallLog(), "p"); calls > 4*len(polled) {
			c.t.Errorf("%d calls for %d entries in under three TTLs", calls, len(polled))
		}
	})
}
