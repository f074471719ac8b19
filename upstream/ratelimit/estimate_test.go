package ratelimit_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/telemetry"
	"switchboard/upstream"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/simulator"
)

func newClient(transport http.RoundTripper) *upstream.Client {
	client, _ := upstream.NewClient("reason", "http://127.0.0.1", upstream.Options{Timeout: time.Hour, MaxBody: 1 << 20, Metrics: telemetry.NewMetrics(), Transport: transport})
	return client
}

// newSimulatorClient returns a client whose calls reach provider after a seeded delay of up to 10 ms,
// so that they arrive unevenly and out of order, as they do over a network.
func newSimulatorClient(t *testing.T, provider *simulator.Simulator) *upstream.Client {
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(1, 2))
	return newClient(httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		delay := time.Duration(rng.Int64N(int64(10 * time.Millisecond)))
		mu.Unlock()
		time.Sleep(delay)
		provider.ServeHTTP(w, r)
	})).Client().Transport)
}

// newRequest returns a request that calls path when it is started, enqueues itself again after ErrNoToken, and otherwise
// calls done.
func newRequest(t *testing.T, client *upstream.Client, limiter *ratelimit.Limiter, key, path string, done func()) (request *ratelimit.QueuedRequest) {
	request = limiter.NewRequest(key, func() {
		go func() {
			if _, err := client.Do[struct{}](t.Context(), request, upstream.Call{Path: path}); errors.Is(err, ratelimit.ErrNoToken) {
				limiter.Enqueue(request)
			} else {
				done()
			}
		}()
	})
	return request
}

// fillMatrix makes the calls of an uncached matrix query: two in sequence, and then cellCount concurrently.
func fillMatrix(t *testing.T, client *upstream.Client, limiter *ratelimit.Limiter, key string, cellCount int) {
	for _, count := range []int{1, 1, cellCount} {
		fetchCells(t, client, limiter, key, count)
	}
}

// fetchCells queues count calls at once, and waits for them.
func fetchCells(t *testing.T, client *upstream.Client, limiter *ratelimit.Limiter, key string, count int) {
	var calls sync.WaitGroup
	calls.Add(count)
	requests := make([]*ratelimit.QueuedRequest, count)
	for i := range requests {
		requests[i] = newRequest(t, client, limiter, key, "/v3/self", calls.Done)
	}
	limiter.SetPriority(requests, ratelimit.PriorityFanOut, ratelimit.FlowKey{})
	limiter.Enqueue(requests...)
	calls.Wait()
}

func TestFillTimeIsCloseToTheMinimumUnderAnUnknownQuota(t *testing.T) {
	for _, kind := range []simulator.QuotaKind{simulator.BySecond, simulator.ByMinute, simulator.TokenBucket} {
		for _, workload := range []struct {
			quota, cellCount, keys int
			perWorkspace           bool
		}{
			{1, 200, 1, false}, {2, 200, 1, false}, {5, 200, 1, false}, {10, 2000, 1, false}, {50, 3000, 1, false},
			{5, 200, 3, false}, {1, 200, 3, true}, {5, 400, 2, true}, {10, 700, 3, true},
		} {
			for _, latency := range []time.Duration{time.Millisecond, 100 * time.Millisecond} {
				t.Run(fmt.Sprintf("%s %+v %v", kind, workload, latency), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						provider := simulator.New(simulator.Config{Quota: workload.quota, QuotaKind: kind, QuotaPerWorkspace: workload.perWorkspace, Latency: latency})
						client, workspace, start := newSimulatorClient(t, provider), ratelimit.NewWorkspace(nil), time.Now()
						var keys sync.WaitGroup
						for key := range workload.keys {
							limiter := ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 32}, nil)
							limiter.JoinWorkspace(workspace)
							keys.Go(func() { fillMatrix(t, client, limiter, simulator.ReasonKey(fmt.Sprint(key)), workload.cellCount) })
						}
						keys.Wait()

						limit := float64(workload.cellCount+2) / float64(workload.quota)
						if workload.perWorkspace {
							limit *= float64(workload.keys)
						}
						ratio := time.Since(start).Seconds() / limit
						calls, rejectedCount := provider.Calls(simulator.Match{}), provider.CallsWithStatus(simulator.Match{}, http.StatusTooManyRequests)
						if t.Logf("%.2fx the limit, and %d of %d calls received a 429", ratio, rejectedCount, calls); ratio > 1.15 || rejectedCount*10 > calls {
							t.Fail()
						}
					})
				})
			}
		}
	}
}

func TestEstimateFollowsAQuotaThatChanges(t *testing.T) {
	for _, c := range []struct {
		from, to    int
		maxDuration time.Duration // for 600 calls
	}{{50, 5, 140 * time.Second}, {5, 50, 50 * time.Second}, {1, 0, 45 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			provider := simulator.New(simulator.Config{Quota: c.from, Latency: 50 * time.Millisecond})
			client, limiter := newSimulatorClient(t, provider), ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 32}, nil)
			fillMatrix(t, client, limiter, simulator.DemoReasonKey, 40*c.from)
			provider.SetQuota(c.to)
			start := time.Now()
			if fillMatrix(t, client, limiter, simulator.DemoReasonKey, 600); time.Since(start) > c.maxDuration {
				t.Errorf("from %d to %d a second: took %v", c.from, c.to, time.Since(start))
			}
		})
	}
}

func TestSlowStartCostsOneRoundTripWithoutAQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const latency = 500 * time.Millisecond
		client, limiter := newSimulatorClient(t, simulator.New(simulator.Config{Latency: latency})), ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 32}, nil)
		for _, expected := range []time.Duration{10, 9} {
			start := time.Now()
			if fillMatrix(t, client, limiter, simulator.DemoReasonKey, 200); time.Since(start)/latency != expected {
				t.Errorf("took %v, expected %d round trips", time.Since(start), expected)
			}
		}
	})
}

func TestIsolated429sSetNoRateLimit(t *testing.T) {
	for _, c := range []struct {
		priorCells    int // fetched before each episode of 429s, after two other calls
		rejectedCalls int // in each episode
		episodes      int // 30 s apart
		retryAfter    time.Duration
	}{
		{0, 1, 1, time.Second}, {0, 1, 1, 5 * time.Second}, {0, 1, 1, time.Minute},
		{20, 1, 1, 5 * time.Second}, {200, 1, 1, 30 * time.Second},
		{0, 40, 1, time.Second}, {0, 1, 4, 5 * time.Second}, {20, 1, 4, 10 * time.Second},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				provider := simulator.New(simulator.Config{Latency: 100 * time.Millisecond})
				provider.SetRetryAfter(fmt.Sprint(c.retryAfter.Seconds()))
				client, limiter := newSimulatorClient(t, provider), ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 32}, nil)
				for episode := 1; episode <= c.episodes; episode++ {
					time.Sleep(30 * time.Second)
					fillMatrix(t, client, limiter, simulator.DemoReasonKey, c.priorCells)
					provider.SetFault(simulator.Match{}, simulator.Fault{Status: http.StatusTooManyRequests, Times: c.rejectedCalls})
					if episode < c.episodes {
						fillMatrix(t, client, limiter, simulator.DemoReasonKey, 0)
					}
				}
				fetchCells(t, client, limiter, simulator.DemoReasonKey, 200)
				if elapsed := time.Since(limiter.BackoffState().CooldownUntil); elapsed > 4*time.Second || limiter.Stats().RateLimited {
					t.Errorf("200 calls ended %v after the cooldown, with RateLimited %t; expected at most 4s and false", elapsed, limiter.Stats().RateLimited)
				}
			})
		})
	}
}

func TestConsecutive429sReduceAnEstimateByLessThanHalf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := simulator.New(simulator.Config{Quota: 10, Latency: 50 * time.Millisecond})
		client, limiter := newSimulatorClient(t, provider), ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 32}, nil)
		fillMatrix(t, client, limiter, simulator.DemoReasonKey, 300)
		provider.SetFault(simulator.Match{}, simulator.Fault{Status: http.StatusTooManyRequests, Times: 8})
		fetchCells(t, client, limiter, simulator.DemoReasonKey, 20)
		if rate := limiter.Stats().PerSecond; rate < 5 {
			t.Errorf("the rate is %.1f calls a second under a quota of 10; expected at least 5", rate)
		}
	})
}

func TestUnrelated429sInSuccessiveRecoveriesDelayAFillOnlyBriefly(t *testing.T) {
	for _, c := range []struct {
		rejectedCount, acceptedBetween int
		retryAfter                     string
		maxDuration                    time.Duration // for 200 calls, from the end of the last cooldown
	}{
		{2, 1, "5", 4 * time.Second}, {2, 3, "5", 4 * time.Second}, {3, 1, "5", 4 * time.Second}, {3, 10, "60", 4 * time.Second},
		// These cannot be distinguished from a quota, so they set a rate, which the first probe must remove.
		{2, 1, "1", 20 * time.Second}, {2, 30, "5", 20 * time.Second}, {2, 30, "60", 20 * time.Second}, {4, 1, "5", 30 * time.Second},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				provider := simulator.New(simulator.Config{Latency: 100 * time.Millisecond})
				provider.SetRetryAfter(c.retryAfter)
				client, limiter := newSimulatorClient(t, provider), ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 32}, nil)
				fillMatrix(t, client, limiter, simulator.DemoReasonKey, 0)
				for i := range c.rejectedCount {
					provider.SetFault(simulator.Match{}, simulator.Fault{Status: http.StatusTooManyRequests, Times: 1})
					if i < c.rejectedCount-1 {
						fetchCells(t, client, limiter, simulator.DemoReasonKey, c.acceptedBetween)
					}
				}
				fetchCells(t, client, limiter, simulator.DemoReasonKey, 200)
				elapsed := time.Since(limiter.BackoffState().CooldownUntil)
				if t.Logf("200 calls ended %v after the cooldown", elapsed); elapsed > c.maxDuration {
					t.Errorf("expected at most %v", c.maxDuration)
				}
			})
		})
	}
}
