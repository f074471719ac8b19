package ratelimit_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/upstream"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/simulator"
)

// memoryCoordinator is a Coordinator for limiters in one process, so that several replicas can run on a fake clock.
type memoryCoordinator struct {
	limiters []*ratelimit.Limiter

	mu       sync.Mutex
	tokens   ratelimit.LocalTokenStore
	estimate ratelimit.RateEstimate
}

func (f *memoryCoordinator) TakeTokens(request ratelimit.TokenRequest) (ratelimit.TokenResponse, bool) {
	time.Sleep(time.Millisecond) // the round trip
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.estimate.Supersedes(request.Estimate) {
		return ratelimit.TokenResponse{Estimate: f.estimate}, true
	}
	if request.Estimate.Supersedes(f.estimate) {
		f.estimate = request.Estimate
	}
	response := f.tokens.TakeTokens(request, ratelimit.TokenTime(time.Now().UnixMicro()))
	f.estimate.Used += time.Duration(response.Count) * request.Interval
	response.Estimate = f.estimate
	return response, true
}

func (f *memoryCoordinator) ReturnToken(token ratelimit.TokenTime) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tokens.ReturnToken(token)
}

func (f *memoryCoordinator) RemoveThrottledToken(token ratelimit.TokenTime) ([]ratelimit.TokenTime, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.tokens.RemoveThrottledToken(token), true
}

func (f *memoryCoordinator) PublishBackoff(backoff ratelimit.BackoffState) {
	for _, limiter := range f.limiters {
		limiter.MergeBackoff(backoff)
	}
}

func (f *memoryCoordinator) SyncBackoff() {}

// pollCells queues a request for each cell, and calls for those that no other replica has claimed. As with a polling
// client, the requests have PriorityFanOut until a timeout of 10 s, and then PriorityBackground for 1 s.
func pollCells(t *testing.T, client *upstream.Client, limiter *ratelimit.Limiter, owners *sync.Map, cellCount int) {
	var pending sync.WaitGroup
	pending.Add(cellCount)
	requests := make([]*ratelimit.QueuedRequest, cellCount)
	for cell := range requests {
		requests[cell] = limiter.NewRequest(simulator.DemoReasonKey, func() {
			go func() {
				if owner, _ := owners.LoadOrStore(cell, limiter); owner != limiter {
					requests[cell].ReleaseToken()
				} else if _, err := client.Do[struct{}](t.Context(), requests[cell], upstream.Call{Path: "/v3/self"}); errors.Is(err, ratelimit.ErrNoToken) {
					limiter.Enqueue(requests[cell])
					return
				}
				pending.Done()
			}()
		})
	}
	done := make(chan struct{})
	go func() { pending.Wait(); close(done) }()
	limiter.SetPriority(requests, ratelimit.PriorityFanOut, ratelimit.FlowKey{})
	limiter.Enqueue(requests...)
	for {
		for _, phase := range []struct {
			duration     time.Duration
			nextPriority ratelimit.Priority
		}{{10 * time.Second, ratelimit.PriorityBackground}, {time.Second, ratelimit.PriorityFanOut}} {
			select {
			case <-done:
				return
			case <-time.After(phase.duration):
				limiter.SetPriority(requests, phase.nextPriority, ratelimit.FlowKey{})
			}
		}
	}
}

func TestThreePolledReplicasFillAtTheQuota(t *testing.T) {
	const cellCount = 200
	for _, quota := range []int{1, 5} {
		t.Run(fmt.Sprint(quota), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				provider := simulator.New(simulator.Config{Quota: quota, Latency: 50 * time.Millisecond})
				client, coordinator, start := newSimulatorClient(t, provider), new(memoryCoordinator), time.Now()
				for range 3 {
					coordinator.limiters = append(coordinator.limiters, ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 32}, coordinator))
				}
				var owners sync.Map
				var replicas sync.WaitGroup
				for _, limiter := range coordinator.limiters {
					replicas.Go(func() { pollCells(t, client, limiter, &owners, cellCount) })
				}
				replicas.Wait()
				ratio := time.Since(start).Seconds() * float64(quota) / cellCount
				callCount, rejectedCount := provider.Calls(simulator.Match{}), provider.CallsWithStatus(simulator.Match{}, http.StatusTooManyRequests)
				if t.Logf("%.2fx the limit, and %d of %d calls received a 429", ratio, rejectedCount, callCount); ratio > 1.1 || rejectedCount*10 > callCount {
					t.Fail()
				}
				synctest.Sleep(time.Minute) // The dispatchers return their unused tokens.
			})
		})
	}
}
