package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

// The functions in this file return a candidate's measureRound, for the interfaces that wrk cannot drive.
// Each round starts its own gateway and providers.

const (
	coldMatrixCallerCount = 3
	matrixSettingCount    = 200
)

// timeSequentially calls operation count times. Each call returns its own latency in seconds, which excludes its checks.
func timeSequentially(count int, operation func(index int) (float64, error)) (round, error) {
	latencies, totalSeconds := make([]float64, count), 0.0
	for i := range latencies {
		var err error
		if latencies[i], err = operation(i); err != nil {
			return round{}, err
		}
		totalSeconds += latencies[i]
	}
	return summarizeLatencies(latencies, totalSeconds), nil
}

// newColdMatrixRound times the matrix query for new callers. If accept is set, the query uses @defer,
// and the latency is that of the first or the last part.
func (h *harness) newColdMatrixRound(accept string, timesFirstPart bool) func() (round, error) {
	matrix := h.queries["matrix"]
	deferred := gatewaytest.Request{Query: strings.Replace(matrix, "p0:", "... @defer { p0:", 1) + "}"}
	return func() (round, error) {
		s, _, err := h.startWithLatency()
		if err != nil {
			return round{}, err
		}
		defer s.stop()
		return timeSequentially(coldMatrixCallerCount, func(i int) (float64, error) {
			if accept == "" {
				return s.timeQuery(matrix, getCallerName(i))
			}
			first, last, err := s.timeParts(withReasonKey(deferred, getCallerName(i)), accept)
			if timesFirstPart {
				return first, err
			}
			return last, err
		})
	}
}

// timeParts returns the seconds until the first and the last part. The parts must contain matrixSettingCount settings and no errors.
func (s *server) timeParts(request gatewaytest.Request, accept string) (first, last float64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), gatewaytest.Timeout)
	defer cancel()
	start := time.Now()
	parts, err := s.client.OpenMultipart(ctx, request, accept)
	if err != nil {
		return 0, 0, err
	}
	var body, part []byte
	for !bytes.Contains(part, []byte(`"hasNext":false`)) {
		if part, err = parts.Next(); err != nil {
			return 0, 0, err
		}
		last = time.Since(start).Seconds()
		first, body = cmp.Or(first, last), append(body, part...)
	}
	if got := bytes.Count(body, []byte(`"slug":`)); got != matrixSettingCount || bytes.Contains(body, []byte(`"errors":`)) {
		return 0, 0, fmt.Errorf("expected %d settings and no errors, got %d settings; last part: %.300s", matrixSettingCount, got, part)
	}
	return first, last, nil
}

// newFirstEventRound times each of --subscribers subscriptions from the start of its connection to its first event.
func (h *harness) newFirstEventRound(subscribe transport) func() (round, error) {
	return func() (round, error) {
		s, _, err := h.startWithProviders(cached, simulator.DefaultConfig())
		if err != nil {
			return round{}, err
		}
		defer s.stop()
		ctx, cancel := context.WithTimeout(context.Background(), gatewaytest.Timeout)
		defer cancel()
		return timeSequentially(h.Subscribers, func(int) (float64, error) {
			start := time.Now()
			next, err := subscribe(ctx, s, withReasonKey(gatewaytest.Request{Query: updatesQuery}, getCallerName(0)))
			if err != nil {
				return 0, err
			}
			event, err := next()
			latency := time.Since(start).Seconds()
			if err == nil {
				_, err = checkComplete(event)
			}
			return latency, err
		})
	}
}

// newChangeRound times the delivery of one change to --subscribers subscriptions.
func (h *harness) newChangeRound(subscribe transport) func() (round, error) {
	return func() (round, error) {
		// The short TTL only shortens the wait for the gateway's next poll, which is not timed.
		s, p, err := h.startWithProviders(cached, simulator.DefaultConfig(), "--cache-ttl=2s")
		if err != nil {
			return round{}, err
		}
		defer s.stop()
		ctx, cancel := context.WithTimeout(context.Background(), gatewaytest.Timeout)
		defer cancel()
		group := subscribers{make([]stream, h.Subscribers), 1}
		if _, err := group.subscribe(ctx, s, subscribe, 1); err != nil {
			return round{}, err
		}
		latencies, err := group.timeChange(ctx, p, func() {})
		if err != nil {
			return round{}, err
		}
		return summarizeLatencies(latencies, slices.Max(latencies)), nil
	}
}

// newRedisRound times one request from each of callerCount callers on a new gateway. If isPopulated is set,
// another gateway first fills Redis, and the timed one must make no provider call.
func (h *harness) newRedisRound(queryName string, callerCount int, isPopulated bool) func() (round, error) {
	return func() (round, error) {
		redis, err := redistest.Launch(redistest.Options{})
		if err != nil {
			return round{}, err
		}
		defer redis.Close()
		p := startProviders(simulator.DefaultConfig())
		defer p.Close()
		timeNewGateway := func() (round, error) {
			s, err := h.startGateway(cached, p, "--redis-url", redis.URL())
			if err != nil {
				return round{}, err
			}
			defer s.stop()
			result, err := timeSequentially(callerCount, func(i int) (float64, error) { return s.timeQuery(h.queries[queryName], getCallerName(i)) })
			return result, errors.Join(err, s.waitUntilIdle()) // The last writes to Redis finish in the background.
		}
		result, err := timeNewGateway()
		if err != nil || !isPopulated {
			return result, err
		}
		p.ResetCalls()
		if result, err = timeNewGateway(); err == nil && p.callCount() > 0 {
			err = fmt.Errorf("expected no provider calls for data in Redis, got %d", p.callCount())
		}
		return result, err
	}
}
