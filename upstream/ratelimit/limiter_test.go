package ratelimit_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/internal/times"
	"switchboard/upstream"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

// scriptedTransport is a mock provider with no network delay. It returns a status, and a Retry-After or "".
type scriptedTransport func(path string) (status int, retryAfter string)

func (s scriptedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	status, retryAfter := s(request.URL.Path)
	return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {retryAfter}}, Body: io.NopCloser(strings.NewReader("{}"))}, nil
}

func TestLimiterInvariantsHoldUnderSeededLoadAndCooldowns(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			limits := ratelimit.Limits{Concurrency: 1 + rng.IntN(8), Rate: float64(rng.IntN(2) * 20), Backlog: new(ratelimit.Backlog)}
			limiter := ratelimit.NewLimiter(limits, nil)

			var mu sync.Mutex
			var cooldownFrom, cooldownUntil time.Time
			inFlight, priorities, queuedAt, successCounts := 0, map[string]ratelimit.Priority{}, map[string]time.Time{}, map[string]int{}
			client := newClient(scriptedTransport(func(path string) (int, string) {
				mu.Lock()
				defer mu.Unlock()
				now := time.Now()
				if now.After(cooldownFrom) && now.Before(cooldownUntil) {
					t.Errorf("seed %d: a call was sent inside a cooldown", seed)
				}
				if inFlight++; inFlight > limits.Concurrency {
					t.Errorf("seed %d: %d calls in flight", seed, inFlight)
				}
				delete(queuedAt, path)
				latency, throttled, seconds := time.Duration(1+rng.IntN(300_000))*time.Microsecond, rng.IntN(15) == 0, 1+rng.IntN(5)
				mu.Unlock()
				time.Sleep(time.Nanosecond) // Calls granted together have all been sent.
				mu.Lock()
				for other, since := range queuedAt {
					if priorities[other] < priorities[path] && since.Before(now) {
						t.Errorf("seed %d: a call of priority %v was sent before one of priority %v", seed, priorities[path], priorities[other])
					}
				}
				mu.Unlock()
				time.Sleep(latency)
				mu.Lock()
				if inFlight--; !throttled {
					successCounts[path]++
					return http.StatusOK, ""
				}
				if now = time.Now(); now.After(cooldownUntil) {
					cooldownFrom = now
				}
				cooldownUntil, queuedAt[path] = times.Latest(cooldownUntil, now.Add(time.Duration(seconds)*time.Second)), now
				return http.StatusTooManyRequests, fmt.Sprint(seconds)
			}))

			var calls sync.WaitGroup
			for operation := range uint64(12) {
				mu.Lock()
				priority, requests, gap := ratelimit.Priority(rng.IntN(ratelimit.PriorityCount)), make([]*ratelimit.QueuedRequest, 1+rng.IntN(20)), time.Duration(rng.IntN(3e9))
				for i := range requests {
					path := fmt.Sprintf("/%d/%d", operation, i)
					requests[i], priorities[path], queuedAt[path] = newRequest(t, client, limiter, "key", path, calls.Done), priority, time.Now()
				}
				mu.Unlock()
				calls.Add(len(requests))
				limiter.SetPriority(requests, priority, ratelimit.FlowKey{Operation: operation})
				limiter.Enqueue(requests...)
				time.Sleep(gap)
			}
			calls.Wait() // A starved call would be reported as a deadlock.
			for path := range priorities {
				if successCounts[path] != 1 {
					t.Errorf("seed %d: %s succeeded %d times", seed, path, successCounts[path])
				}
			}
			for priority := range limits.Backlog {
				if backlog := limits.Backlog[priority].Load(); backlog != 0 {
					t.Errorf("seed %d: the backlog is %d, expected 0", seed, backlog)
				}
			}
		})
	}
}

func TestSmallOperationMovesItsRequestsOutOfALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, sent := ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 1}, nil), ""
		client := newClient(scriptedTransport(func(path string) (int, string) { sent += path[1:]; return http.StatusOK, "" }))
		var calls sync.WaitGroup
		var requests []*ratelimit.QueuedRequest
		for _, name := range "abcdefgh" {
			calls.Add(1)
			requests = append(requests, newRequest(t, client, limiter, "key", "/"+string(name), calls.Done))
		}
		limiter.MergeBackoff(ratelimit.BackoffState{CooldownUntil: time.Now().Add(time.Second)})
		limiter.SetPriority(requests, ratelimit.PriorityFanOut, ratelimit.FlowKey{Operation: 1})
		limiter.Enqueue(requests...)
		limiter.SetPriority(requests[6:], ratelimit.PriorityFanOut, ratelimit.FlowKey{Operation: 2})
		limiter.SetPriority(requests, ratelimit.PriorityFanOut, ratelimit.FlowKey{Operation: 3}) // The large operation repeats its read.
		if calls.Wait(); sent != "agbhcdef" {
			t.Errorf("sent %s", sent)
		}
	})
}

func TestQueuedRequestsHoldNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, before := ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 32}, nil), runtime.NumGoroutine()
		limiter.MergeBackoff(ratelimit.BackoffState{CooldownUntil: time.Now().Add(time.Hour)})
		requests := make([]*ratelimit.QueuedRequest, 50_000)
		for i := range requests {
			requests[i] = limiter.NewRequest("key", func() { t.Error("a request was started") })
		}
		limiter.Enqueue(requests...)
		if synctest.Wait(); runtime.NumGoroutine() > before+5 {
			t.Errorf("%d more goroutines", runtime.NumGoroutine()-before)
		}
		for _, request := range requests {
			request.Dequeue()
		}
	})
}

func TestCooldownDoublesWithoutRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var sent []time.Duration
		client := newClient(scriptedTransport(func(string) (int, string) {
			if sent = append(sent, time.Since(start)); len(sent) < 4 {
				return http.StatusTooManyRequests, ""
			}
			return http.StatusOK, ""
		}))
		_, _ = client.Do[struct{}](t.Context(), ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 1}, nil).NewRequest("key", nil), upstream.Call{})
		if expected := []time.Duration{0, time.Second, 3 * time.Second, 7 * time.Second}; !slices.Equal(sent, expected) {
			t.Errorf("sent at %v, expected %v", sent, expected)
		}
	})
}

func TestDeadlineErrorIsThrottledOnlyIfTheRateLimitDelaysTheRequest(t *testing.T) {
	for perSecond, expected := range map[float64]apierror.Kind{1000: apierror.Unavailable, 0.1: apierror.Throttled} {
		synctest.Test(t, func(t *testing.T) {
			limiter := ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 2, Rate: perSecond}, nil)
			client := newClient(scriptedTransport(func(string) (int, string) { time.Sleep(time.Minute); return http.StatusOK, "" }))
			var calls sync.WaitGroup
			defer calls.Wait()
			var last *ratelimit.QueuedRequest
			for range 4 {
				calls.Add(1)
				last = newRequest(t, client, limiter, "key", "", calls.Done)
				limiter.SetPriority([]*ratelimit.QueuedRequest{last}, ratelimit.PrioritySingle, ratelimit.FlowKey{})
				limiter.Enqueue(last)
			}
			time.Sleep(5 * time.Second)
			if got := last.DeadlineError().Kind; got != expected {
				t.Errorf("at %v a second: kind %d, expected %d", perSecond, got, expected)
			}
		})
	}
}

func TestOverdueCallsDoNotBlockALaterBackgroundOperation(t *testing.T) {
	for _, laterPriority := range []ratelimit.Priority{ratelimit.PriorityBackground, ratelimit.PriorityRenewal} {
		t.Run(laterPriority.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var hangingCalls, healthyCalls atomic.Int64
				release := make(chan struct{})
				client := newClient(scriptedTransport(func(path string) (int, string) {
					if path == "/hanging" {
						hangingCalls.Add(1)
						<-release
					} else {
						time.Sleep(100 * time.Millisecond)
						healthyCalls.Add(1)
					}
					return http.StatusOK, ""
				}))
				limiter := ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 32}, nil)
				var pending sync.WaitGroup
				startOperation := func(path string, plugin uint64, count int, priority ratelimit.Priority) {
					pending.Add(count)
					requests := make([]*ratelimit.QueuedRequest, count)
					for i := range requests {
						requests[i] = newRequest(t, client, limiter, "key", path, pending.Done)
						requests[i].Targets = ratelimit.Targets{plugin, uint64(100 + i)}
					}
					limiter.SetPriority(requests, priority, ratelimit.FlowKey{Operation: plugin})
					limiter.Enqueue(requests...)
				}

				startOperation("/healthy", 1, 60, ratelimit.PriorityBackground) // ends slow start
				pending.Wait()
				startOperation("/hanging", 2, 60, ratelimit.PriorityBackground)
				synctest.Sleep(2 * time.Second)
				startOperation("/healthy", 3, 60, laterPriority)
				synctest.Sleep(2 * time.Second)
				// Calls become overdue one at a time, and the plugin is stalled only from the fourth. So it may take 3 overflow slots.
				if healthyCalls.Load() != 120 || hangingCalls.Load() < 16 || hangingCalls.Load() > 19 {
					t.Errorf("got %d healthy and %d hanging calls, expected 120 and 16 to 19", healthyCalls.Load(), hangingCalls.Load())
				}
				close(release)
				pending.Wait()
			})
		})
	}
}
