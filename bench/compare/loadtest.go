package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

// maxMemoryBytes is the limit for every load: twice --cache-size, --max-in-flight and 64 MiB at the default settings.
// It is stricter than the documented bound, which adds uploads and connections.
const maxMemoryBytes = 2*defaultCacheSize + 256<<20 + baseMemoryBytes

// loadTest is one load on a new gateway, with limits on its effects.
type loadTest struct {
	name         string
	serviceCount int
	kind         string
	run          func(*loadRun) error
}

// loadRun is a running loadTest. ctx is canceled when the test returns.
type loadRun struct {
	*harness
	ctx       context.Context
	name      string
	providers providers
	gateway   *server
}

func printLimitsTable(title, note string) {
	results.PrintTable(title, note, "Load", "Metric", "Measured", "At most", "Verdict")
}

func (h *harness) runLoad(test loadTest, flags ...string) error {
	if !h.isRowSelected(test.name) {
		return nil
	}
	log.Print("  ", test.name)
	config := simulator.DefaultConfig()
	config.Services = test.serviceCount
	s, p, err := h.startWithProviders(test.kind, config, flags...)
	if err != nil {
		return err
	}
	defer s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), 3*gatewaytest.Timeout)
	defer cancel()
	if err := test.run(&loadRun{h, ctx, test.name, p, s}); err != nil {
		return fmt.Errorf("%s: %w", test.name, err)
	}
	return nil
}

// reportLimit prints a measurement and its limit. Only the first row of a load has the load's name.
func (r *loadRun) reportLimit(metric string, measured, limit float64, format func(float64) string) {
	results.PrintRow(r.name, metric, format(measured), format(limit), formatVerdict(measured <= limit))
	r.name = ""
}

func (r *loadRun) reportPeakMemory(limit float64) error {
	peak, err := r.gateway.readPeakMemory()
	r.reportLimit("peak memory", peak, limit, results.FormatMiB)
	return err
}

func (r *loadRun) readMetric(name string) (float64, error) {
	metrics, err := r.gateway.client.ReadMetrics(r.ctx)
	return metrics.Sum(name), err
}

// sendQuery requires a response with expectedErrorCount errors.
func (r *loadRun) sendQuery(caller, query string, expectedErrorCount int) (response, error) {
	result, err := r.gateway.sendRequest(withReasonKey(gatewaytest.Request{Query: query}, caller))
	if err == nil {
		_, err = checkErrorCount(result.body, expectedErrorCount)
	}
	return result, err
}

// startProbe times call every 10 ms, until stop is called or call fails.
func startProbe(call func() error) (stop func() (seconds []float64, err error)) {
	var (
		seconds []float64
		err     error
		running sync.WaitGroup
	)
	stopped := make(chan struct{})
	running.Go(func() {
		for err == nil {
			start := time.Now()
			err = call()
			seconds = append(seconds, time.Since(start).Seconds())
			select {
			case <-stopped:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
	return func() ([]float64, error) {
		close(stopped)
		running.Wait()
		return seconds, err
	}
}

const smallQuery = `{ organization { service(id: "linear") { status } } }`

// probeOtherCaller warms and then repeats a small query from a caller that is not part of the load. report stops it and prints its p99.
func (r *loadRun) probeOtherCaller() (report func() error, err error) {
	sendSmallQuery := func() error {
		_, err := r.sendQuery("other-caller", smallQuery, 0)
		return err
	}
	if err := sendSmallQuery(); err != nil {
		return nil, err
	}
	stop := startProbe(sendSmallQuery)
	return func() error {
		seconds, err := stop()
		r.reportLimit("p99 of another caller's small warm query", results.Percentile(seconds, 0.99), 0.1, formatMilliseconds)
		return err
	}, nil
}
