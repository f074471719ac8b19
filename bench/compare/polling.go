package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const (
	// pollInterval is the delay between a response and a client's next request.
	pollInterval = time.Second
	// timeMatrixCompletion times out at timeoutFactor times the duration that the quota requires.
	timeoutFactor = 1.25
)

// pollingSetup is a set of providers and the servers that clients poll, with one client for each server.
type pollingSetup struct {
	providers providers
	servers   []*server
}

func (t pollingSetup) close() {
	for _, s := range t.servers {
		s.stop()
	}
	t.providers.Close()
}

// poll repeats query until onResponse returns true or ctx ends.
func (s *server) poll(ctx context.Context, query, caller string, onResponse func(_ *gatewaytest.Response, latency time.Duration) (isDone bool)) error {
	for {
		start := time.Now()
		response, err := s.client.Do(ctx, withReasonKey(gatewaytest.Request{Query: query}, caller))
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Most polls end when ctx does.
		case err != nil:
			return err
		case onResponse(response, time.Since(start)):
			return nil
		}
		time.Sleep(pollInterval)
	}
}

// timeMatrixCompletion measures the time until each of keyCount keys has received all cellCount cells from every server.
func (t pollingSetup) timeMatrixCompletion(query string, cellCount, keyCount int, limit time.Duration) (summary string, isMet bool, err error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(timeoutFactor*float64(limit)))
	defer cancel()
	var polls errgroup.Group
	maxCellCounts := make([]int, keyCount*len(t.servers))
	for i := range maxCellCounts {
		polls.Go(func() error {
			return t.servers[i/keyCount].poll(ctx, query, getCallerName(i%keyCount), func(response *gatewaytest.Response, _ time.Duration) bool {
				maxCellCounts[i] = max(maxCellCounts[i], response.CountSettings())
				return maxCellCounts[i] == cellCount
			})
		})
	}
	err = polls.Wait()
	latency, calls := time.Since(start), t.providers.callCount()
	rateLimitedFraction := float64(t.providers.CallsWithStatus(simulator.Match{}, http.StatusTooManyRequests)) / float64(calls)
	summary = fmt.Sprintf("%s, %s", formatDuration(latency), formatRatio(latency.Seconds()/limit.Seconds()))
	if minCellCount := slices.Min(maxCellCounts); minCellCount < cellCount {
		summary = fmt.Sprintf("at most %s cells in %s", formatInteger(float64(minCellCount)), formatDuration(latency))
	}
	return fmt.Sprintf("%s; %s calls, %s rate limited", summary, formatInteger(float64(calls)), formatPercent(rateLimitedFraction)), latency.Seconds() <= 1.15*limit.Seconds() && rateLimitedFraction <= 0.1, err
}

// timeColdQueryUnderLoad measures the maximum time for coldQuery to succeed, over three keys that send it at different
// times while their polledQuery is incomplete.
func (t pollingSetup) timeColdQueryUnderLoad(polledQuery, coldQuery string) (summary string, isMet bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	var polls, coldQueries errgroup.Group
	delays := []time.Duration{2 * time.Second, 11 * time.Second, 33 * time.Second}
	latency := make([]time.Duration, len(delays))
	for key, delay := range delays {
		for client := range 3 {
			polls.Go(func() error {
				return t.servers[client%len(t.servers)].poll(ctx, polledQuery, getCallerName(key), func(*gatewaytest.Response, time.Duration) bool { return false })
			})
		}
		coldQueries.Go(func() error {
			time.Sleep(delay)
			defer func(start time.Time) { latency[key] = time.Since(start) }(time.Now())
			return t.servers[key%len(t.servers)].poll(ctx, coldQuery, getCallerName(key), func(response *gatewaytest.Response, _ time.Duration) bool {
				return len(response.Errors) == 0
			})
		})
	}
	err = coldQueries.Wait()
	if ctx.Err() != nil {
		return "no response in " + formatDuration(slices.Max(latency)), false, err
	}
	cancel()
	if err == nil {
		err = polls.Wait()
	}
	return formatDuration(slices.Max(latency)), slices.Max(latency) <= 2*time.Second, err
}

// measureCallsPerTTL counts the provider calls of steady polling, after the first response. No response may be stale or partial.
func (t pollingSetup) measureCallsPerTTL(query string, target float64) (summary string, isMet bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), shortTTL/2+measuredTTLCount*shortTTL)
	defer cancel()
	time.AfterFunc(shortTTL/2, t.providers.ResetCalls)
	var polls errgroup.Group
	var mu sync.Mutex
	var latencies []float64
	degradedCount := 0
	for _, s := range t.servers {
		polls.Go(func() error {
			return s.poll(ctx, query, getCallerName(0), func(response *gatewaytest.Response, latency time.Duration) bool {
				mu.Lock()
				defer mu.Unlock()
				latencies = append(latencies, latency.Seconds())
				if response.Extensions.Stale || len(response.Errors) > 0 {
					degradedCount++
				}
				return false
			})
		})
	}
	if err = polls.Wait(); err != nil {
		return "", false, err
	}
	perTTL := float64(t.providers.callCount()) / measuredTTLCount
	slowPolls := slices.DeleteFunc(latencies[len(t.servers):], func(latency float64) bool { return latency < providerLatency.Seconds() })
	summary = fmt.Sprintf("%.3g; %d of %d polls took over %s", perTTL, len(slowPolls), len(latencies)-len(t.servers), providerLatency)
	if degradedCount > 0 {
		summary += fmt.Sprintf(", %d were stale or partial", degradedCount)
	}
	return summary, perTTL <= target && degradedCount == 0, nil
}
