package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/results"
)

const stalledReaderCount = 210

func (h *harness) measureBursts() error {
	printLimitsTable("Bursts", "Each load gets a new gateway at the default settings, and comes from one caller unless it says otherwise. The last two have `--no-response-cache`, so that every query is executed.")
	for _, test := range []loadTest{
		{"150 identical cold dashboards at once, 6,000 services", 6000, cached, (*loadRun).sendIdenticalDashboards},
		{"210 stalled readers of one response with an error", 6000, cached, func(r *loadRun) error { return r.openStalledReaders(1) }},
		{"210 stalled readers, each of a different response", 6000, cached, func(r *loadRun) error { return r.openStalledReaders(stalledReaderCount) }},
		{"1,000 subscribers at once, 600 services", 600, cached, func(r *loadRun) error { return r.subscribeConcurrently(1000, 2, 150<<20) }},
		{"200 subscribers at once, 6,000 services", 6000, cached, func(r *loadRun) error { return r.subscribeConcurrently(200, 3, maxMemoryBytes) }},
		{"100 connections send a new valid key in each request, 6,000 services", 6000, cached, (*loadRun).floodWithColdCatalogs},
		{formatInteger(outageSubscriberCount) + " subscribers with their own credentials, and Reason returns 503", 4, cached, (*loadRun).measureOutage},
		{"30 SSE streams, each opened after a large response", 2000, executed, (*loadRun).openStreamsAfterLargeResponses},
		{"Fairness: 200 connections send a different dashboard query in each request, 600 services", 600, executed, (*loadRun).floodFromOneCaller},
	} {
		if err := h.runLoad(test); err != nil {
			return err
		}
	}
	return nil
}

// buildDashboardQuery returns the dashboard query with an alias unique to index, so that its response is not shared, and
// with extraFields.
func (r *loadRun) buildDashboardQuery(index int, extraFields string) string {
	return strings.Replace(r.queries["dashboard"], "{", fmt.Sprintf("{ n%d: __typename %s", index, extraFields), 1)
}

// hashResponse returns the hash of request's response body, without buffering it.
func (r *loadRun) hashResponse(request gatewaytest.Request) (uint64, error) {
	httpRequest, err := r.gateway.client.NewRequest(r.ctx, request)
	if err != nil {
		return 0, err
	}
	httpResponse, err := r.gateway.client.Client.Do(httpRequest)
	if err != nil {
		return 0, err
	}
	defer httpResponse.Body.Close()
	digest := xxhash.New()
	_, err = io.Copy(digest, httpResponse.Body)
	return digest.Sum64(), err
}

func (r *loadRun) sendIdenticalDashboards() error {
	r.providers.SetLatency(200 * time.Millisecond)
	query, digests := r.queries["dashboard"], make([]uint64, 150)
	var requests errgroup.Group
	for i := range digests {
		requests.Go(func() (err error) {
			digests[i], err = r.hashResponse(withReasonKey(gatewaytest.Request{Query: query}, getCallerName(0)))
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return err
	}
	executions, err := r.readMetric("switchboard_executions_total")
	r.reportLimit("executions", executions, 1, formatInteger)
	if err := errors.Join(err, r.reportPeakMemory(400<<20)); err != nil {
		return err
	}
	expected, err := r.sendQuery(getCallerName(0), query, 0)
	if err == nil && !slices.Equal(slices.Compact(digests), []uint64{xxhash.Sum64(expected.body)}) {
		err = errors.New("not every request received the complete dashboard")
	}
	return err
}

func (r *loadRun) openStalledReaders(distinctResponseCount int) error {
	const failingField = "turnZero { connections { id } }" // The caller has no token.
	sample, err := r.sendQuery(getCallerName(0), r.buildDashboardQuery(0, failingField), 1)
	if err != nil {
		return err
	}
	r.name += " (" + humanize.Bytes(uint64(len(sample.body))) + ")"
	before, err := r.readMetric("switchboard_requests_total")
	if err != nil {
		return err
	}
	start := time.Now()
	for i := range stalledReaderCount {
		if err := r.gateway.client.SendWithoutReading(r.ctx, withReasonKey(gatewaytest.Request{Query: r.buildDashboardQuery(i%distinctResponseCount, failingField)}, getCallerName(0))); err != nil {
			return err
		}
	}
	for ended := before; ended < before+stalledReaderCount; time.Sleep(100 * time.Millisecond) {
		if ended, err = r.readMetric("switchboard_requests_total"); err != nil {
			return err
		}
	}
	r.reportLimit("all are dropped or rejected", time.Since(start).Seconds(), 30, formatSeconds)
	return r.reportPeakMemory(maxMemoryBytes)
}

func (r *loadRun) subscribeConcurrently(subscriberCount int, seconds, memory float64) error {
	stop, err := r.gateway.startHealthProbe(r.ctx)
	if err != nil {
		return err
	}
	a := subscribers{make([]stream, subscriberCount), 1}
	latencies, joinErr := a.subscribe(r.ctx, r.gateway, subscribeOverWebSocket, subscriberCount)
	maxHealthSeconds, err := stop()
	if err := errors.Join(joinErr, err); err != nil {
		return err
	}
	r.reportLimit("all have their first event", slices.Max(latencies), seconds, formatSeconds)
	r.reportLimit("slowest `/healthz`", maxHealthSeconds, 0.25, formatMilliseconds)
	return r.reportPeakMemory(memory)
}

// floodWithColdCatalogs makes the gateway fetch far more provider data than fits in --cache-size.
func (r *loadRun) floodWithColdCatalogs() error {
	var callers atomic.Int64
	defer r.gateway.client.StartFlood(r.ctx, 100, func() gatewaytest.Request {
		return withReasonKey(gatewaytest.Request{Query: smallQuery}, getCallerName(int(callers.Add(1))))
	})()
	time.Sleep(floodDuration)
	return r.reportPeakMemory(maxMemoryBytes)
}

func (r *loadRun) openStreamsAfterLargeResponses() error {
	var heaps []float64
	var size int
	for i := range 31 {
		result, err := r.sendQuery(getCallerName(0), r.queries["dashboard"], 0)
		if err != nil {
			return err
		}
		size = len(result.body)
		next, err := subscribeOverSSE(r.ctx, r.gateway, withReasonKey(gatewaytest.Request{Query: `subscription { connectionUpdates { changes { kind } } }`}, getCallerName(0)))
		if err == nil {
			_, err = next()
		}
		if err != nil {
			return err
		}
		if i%30 == 0 { // The first stream allocates the shared state.
			metrics, err := r.gateway.client.ReadMetricsAfterGC(r.ctx)
			if err != nil {
				return err
			}
			heaps = append(heaps, metrics.Sum("go_memstats_heap_alloc_bytes"))
		}
	}
	r.name += " (" + humanize.Bytes(uint64(size)) + ")"
	r.reportLimit("growth of the live heap", heaps[1]-heaps[0], float64(size)/2, results.FormatMiB)
	return nil
}

func (r *loadRun) floodFromOneCaller() error {
	if _, err := r.sendQuery(getCallerName(0), smallQuery, 0); err != nil {
		return err
	}
	report, err := r.probeOtherCaller()
	if err != nil {
		return err
	}
	var sent atomic.Int64
	defer r.gateway.client.StartFlood(r.ctx, 200, func() gatewaytest.Request {
		// gzip adds work on the gateway's core, and leaves the load generator's core free to time the other caller.
		return withReasonKey(gatewaytest.Request{Query: r.buildDashboardQuery(int(sent.Add(1)), ""), Header: http.Header{"Accept-Encoding": {"gzip"}}}, getCallerName(0))
	})()
	time.Sleep(floodDuration)
	return errors.Join(report(), r.reportPeakMemory(maxMemoryBytes))
}
