package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

const (
	floodDuration = 10 * time.Second
	// maxFloodCalls is the limit on unverified credentials' calls in floodDuration: a burst of 64, then 50 per second. The
	// last 50 are for the valid callers.
	maxFloodCalls     = 64 + 500 + 50
	throttledKeyCount = 34
	identityQuery     = `{ organization { id } }`

	invalidSubscriptionCount = 6000
)

func (h *harness) measureFloods() error {
	printLimitsTable("New credentials", "The gateway has Redis, and the provider takes 100 ms.")
	for _, test := range []struct {
		name string
		run  func(*loadRun, *redistest.Server) error
	}{
		{"1,000 connections send a new invalid key each time, for 10 s", (*loadRun).floodWithInvalidKeys},
		{formatInteger(invalidSubscriptionCount) + " SSE subscriptions, each with its own invalid key", (*loadRun).floodWithSubscriptions},
		{formatInteger(float64(h.Callers)) + " valid new callers at once", (*loadRun).sendFromNewCallers},
	} {
		redis, err := redistest.Launch(redistest.Options{})
		if err != nil {
			return err
		}
		err = h.runLoad(loadTest{test.name, simulator.DefaultConfig().Services, cached, func(r *loadRun) error {
			r.providers.SetLatency(100 * time.Millisecond)
			return errors.Join(test.run(r, redis), r.checkBreaker(), r.reportPeakMemory(maxMemoryBytes))
		}}, "--redis-url="+redis.URL())
		redis.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *loadRun) checkBreaker() error {
	text, err := os.ReadFile(r.gateway.logPath)
	r.reportLimit("times that Redis was marked unavailable", float64(bytes.Count(text, []byte("Redis is unavailable"))), 0, formatInteger)
	return err
}

// checkKeysAreThrottled requires RATE_LIMITED for each of the throttledKeyCount keys.
func checkKeysAreThrottled(s *server) error {
	var requests errgroup.Group
	for i := range throttledKeyCount {
		requests.Go(func() error {
			result, err := s.sendRequest(withReasonKey(gatewaytest.Request{Query: identityQuery}, fmt.Sprint("throttled-", i)))
			if err == nil && !bytes.Contains(result.body, []byte("RATE_LIMITED")) {
				err = fmt.Errorf("a throttled key got %s", result.body)
			}
			return err
		})
	}
	return requests.Wait()
}

// throttleOnOtherReplica makes the throttled keys receive Retry-After: 3600 on a second replica. The provider accepts their later calls.
func (r *loadRun) throttleOnOtherReplica(redis *redistest.Server) error {
	other, err := r.startGateway(cached, r.providers, "--redis-url="+redis.URL())
	if err != nil {
		return err
	}
	defer other.stop()
	defer r.providers.SetFault(simulator.Match{}, simulator.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3600"}}})()
	return checkKeysAreThrottled(other)
}

func (r *loadRun) floodWithInvalidKeys(redis *redistest.Server) error {
	if err := r.throttleOnOtherReplica(redis); err != nil {
		return err
	}
	report, err := r.probeOtherCaller()
	if err != nil {
		return err
	}
	r.providers.ResetCalls()
	keysBefore, socketsBefore := redis.Client().DBSize(r.ctx).Val(), r.providers.acceptedConnectionCount.Load()

	end, stop := time.After(floodDuration), r.gateway.client.StartFlood(r.ctx, 1000, gatewaytest.WithInvalidKeys(r.queries["status"]))
	defer stop()
	var validCallers errgroup.Group
	reportAttempts := r.startNewCallers(&validCallers)
	validCallers.Go(func() error {
		time.Sleep(floodDuration / 2)
		return checkKeysAreThrottled(r.gateway)
	})
	<-end
	stop()
	r.reportLimit("provider calls", float64(r.providers.callCount()), maxFloodCalls, formatInteger)
	r.reportLimit("sockets opened to the provider", float64(r.providers.acceptedConnectionCount.Load()-socketsBefore), 100, formatInteger)
	r.reportLimit("new keys in Redis", float64(redis.Client().DBSize(r.ctx).Val()-keysBefore), maxFloodCalls, formatInteger)
	if err := validCallers.Wait(); err != nil {
		return err
	}
	cooldownCallCount := 0
	for i := range throttledKeyCount {
		cooldownCallCount += r.providers.Calls(simulator.Match{Credential: simulator.ReasonKey(fmt.Sprint("throttled-", i))})
	}
	r.reportLimit(fmt.Sprintf("calls of %d keys inside another replica's `Retry-After`", throttledKeyCount), float64(cooldownCallCount), 0, formatInteger)
	reportAttempts()
	return report()
}

// startNewCallers starts 10 callers with valid keys in group, 1 to 4 s from now. Call report after group.Wait.
func (r *loadRun) startNewCallers(group *errgroup.Group) (report func()) {
	attemptCount := make([]float64, 10)
	for i := range attemptCount {
		group.Go(func() (err error) {
			time.Sleep(time.Second + time.Duration(i)*300*time.Millisecond)
			attemptCount[i], err = r.retryUntilAdmitted(fmt.Sprint("new-", i))
			return err
		})
	}
	return func() {
		r.reportLimit("maximum attempts of 10 valid new callers", slices.Max(attemptCount), 2, formatInteger)
	}
}

func (r *loadRun) floodWithSubscriptions(*redistest.Server) error {
	var callers errgroup.Group
	reportAttempts, nextRequest := r.startNewCallers(&callers), gatewaytest.WithInvalidKeys(updatesQuery)
	for range invalidSubscriptionCount {
		callers.Go(func() error {
			_, err := subscribeOverSSE(r.ctx, r.gateway, nextRequest())
			return err
		})
	}
	err := callers.Wait()
	reportAttempts()
	return err
}

// retryUntilAdmitted sends caller's query, and retries 1 s after each OVERLOADED.
func (r *loadRun) retryUntilAdmitted(caller string) (attemptCount float64, err error) {
	for ; ; time.Sleep(time.Second) {
		attemptCount++
		result, err := r.gateway.client.Do(r.ctx, withReasonKey(gatewaytest.Request{Query: identityQuery}, caller))
		if err != nil {
			return attemptCount, err
		}
		if !slices.Contains(result.Codes(), "OVERLOADED") {
			_, err = checkComplete(result.Body)
			return attemptCount, err
		}
	}
}

func (r *loadRun) sendFromNewCallers(*redistest.Server) error {
	var requests errgroup.Group
	var retries atomic.Int64
	start := time.Now()
	for _, caller := range getCallerNames(r.Callers) {
		requests.Go(func() error {
			attemptCount, err := r.retryUntilAdmitted(caller)
			retries.Add(int64(attemptCount) - 1)
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return err
	}
	r.reportLimit("all have their response", time.Since(start).Seconds(), 5, formatSeconds)
	r.reportLimit("rejections", float64(retries.Load()), 0, formatInteger)
	cpuSeconds, err := r.gateway.readCPUSeconds()
	r.reportLimit("CPU time", cpuSeconds, 5, formatSeconds)
	return err
}
