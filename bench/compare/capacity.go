package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

const (
	coverageQuery = "{ organization { pluginSurvey { coverage { checked done } } } }"
	// capacityTimeout limits one workload, so that a survey that never completes fails the run.
	capacityTimeout = 6 * time.Minute
	// defaultMemoryBound is the documented bound at the default settings, without the memory for connections.
	defaultMemoryBound = (512 + 256 + 64 + 64) << 20
)

var surveyDone, cacheSizeFlag = []byte(`"done":true`), []byte("--cache-size")

func (h *harness) measureCapacity() error {
	results.PrintTable("At and past the cache's capacity", "Each caller has its own key.", "Workload", "Result", "Target", "Verdict")
	for _, workload := range []struct {
		name    string
		measure func(ctx context.Context, name string) error
	}{
		{"a live survey of 1,800 pairs beside 60 callers of one full catalog", func(ctx context.Context, name string) error { return h.countSurveyCalls(ctx, name, false) }},
		{"a live survey of 1,800 pairs beside 60 callers of distinct catalogs", func(ctx context.Context, name string) error { return h.countSurveyCalls(ctx, name, true) }},
		{"ten surveys of 1,800 pairs in 16 MiB, as queries", func(ctx context.Context, name string) error {
			return h.countSurveyOutcomes(ctx, name, repeatSurveyQuery)
		}},
		{"ten surveys of 1,800 pairs in 16 MiB, live", func(ctx context.Context, name string) error {
			return h.countSurveyOutcomes(ctx, name, subscribeToSurvey)
		}},
		{"50 callers with connectionUpdates on 6,000 connected services", h.measureSubscriberMemory},
	} {
		if !h.isRowSelected(workload.name) {
			continue
		}
		ctx, cancel := context.WithTimeout(context.Background(), capacityTimeout)
		err := workload.measure(ctx, workload.name)
		cancel()
		if err != nil {
			return fmt.Errorf("%s: %w", workload.name, err)
		}
	}
	return nil
}

func subscribeToSurvey(ctx context.Context, s *server, caller string) (stream, error) {
	return subscribeOverSSE(ctx, s, withReasonKey(gatewaytest.Request{Query: coverageSubscription}, caller))
}

func repeatSurveyQuery(ctx context.Context, s *server, caller string) (stream, error) {
	return func() ([]byte, error) {
		result, err := s.sendRequest(withReasonKey(gatewaytest.Request{Query: coverageQuery}, caller))
		return result.body, errors.Join(err, ctx.Err())
	}, nil
}

// readUntil returns the first result of next that contains one of texts.
func readUntil(next stream, texts ...[]byte) ([]byte, error) {
	for {
		result, err := next()
		if err != nil {
			return nil, err
		}
		for _, text := range texts {
			if bytes.Contains(result, text) {
				return result, nil
			}
		}
	}
}

// countSurveyCalls has the other callers query in turn until the survey is done, and then once more each.
func (h *harness) countSurveyCalls(ctx context.Context, name string, hasDistinctCatalogs bool) error {
	const pairCount, otherCallerCount = 1800, 60
	config := simulator.FullCatalogConfig()
	config.Services, config.Reasons, config.DistinctCatalogs, config.Latency = 30, 60, hasDistinctCatalogs, 100*time.Millisecond
	s, p, err := h.startWithProviders(executed, config)
	if err != nil {
		return err
	}
	defer s.stop()
	queryAsOthers := func() error {
		_, err := s.queryOncePerCaller(connectedQuery, getCallerNames(otherCallerCount))
		return err
	}
	if err := queryAsOthers(); err != nil {
		return err
	}
	start := time.Now()
	next, err := subscribeToSurvey(ctx, s, "surveyor")
	if err != nil {
		return err
	}
	var polling errgroup.Group
	var isDone atomic.Bool
	polling.Go(func() error {
		for !isDone.Load() {
			if err := queryAsOthers(); err != nil {
				return err
			}
			time.Sleep(time.Second)
		}
		return queryAsOthers()
	})
	_, err = readUntil(next, surveyDone)
	isDone.Store(true)
	err = errors.Join(err, polling.Wait())
	metrics, metricsErr := s.client.ReadMetrics(ctx)
	if err := errors.Join(err, metricsErr); err != nil {
		return err
	}
	callCount, revalidationCount := p.Calls(settingsCalls), int(time.Since(start)/renewalPeriod)
	results.PrintRow(name, fmt.Sprintf("%s settings calls; %s evictions", formatInteger(float64(callCount)), formatInteger(metrics.Sum("switchboard_cache_evictions_total"))),
		"1,800, and one for each TTL", formatVerdict(callCount <= pairCount+revalidationCount))
	return nil
}

func (h *harness) countSurveyOutcomes(ctx context.Context, name string, startSurvey func(context.Context, *server, string) (stream, error)) error {
	const callerCount, pairCount = 10, 1800
	s, p, err := h.startWithProviders(cached, simulator.Config{Services: 30, ConnectionsPerService: 1, Reasons: 60, Latency: 20 * time.Millisecond}, "--cache-size=16MiB")
	if err != nil {
		return err
	}
	defer s.stop()
	var group errgroup.Group
	var completedCount atomic.Int64
	for _, caller := range getCallerNames(callerCount) {
		group.Go(func() error {
			next, err := startSurvey(ctx, s, caller)
			if err != nil {
				return err
			}
			last, err := readUntil(next, surveyDone, cacheSizeFlag)
			if bytes.Contains(last, surveyDone) {
				completedCount.Add(1)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	completed, callCount := int(completedCount.Load()), p.Calls(settingsCalls)
	results.PrintRow(name, fmt.Sprintf("%d complete, with %s calls; %d get the error", completed, formatInteger(float64(callCount)), callerCount-completed),
		"each completes, or gets an error that names `--cache-size`", formatVerdict(completed > 0 && callCount == completed*pairCount))
	return nil
}

// measureSubscriberMemory ends when every subscriber has received the removal of a connection.
func (h *harness) measureSubscriberMemory(ctx context.Context, name string) error {
	const query = `subscription { connectionUpdates { changes { kind connection { name status } } } }`
	config := simulator.DefaultConfig()
	config.Services = 6000
	s, p, err := h.startWithProviders(cached, config)
	if err != nil {
		return err
	}
	defer s.stop()
	var streams []stream
	for _, caller := range getCallerNames(50) {
		next, err := subscribeOverSSE(ctx, s, withReasonKey(gatewaytest.Request{Query: query}, caller))
		if err == nil {
			_, err = readUntil(next, []byte(`"changes":[]`))
		}
		if err != nil {
			return err
		}
		streams = append(streams, next)
	}
	p.RemoveConnection(p.Connections()[0].ID)
	for _, next := range streams {
		if _, err := readUntil(next, []byte(`"REMOVED"`)); err != nil {
			return err
		}
	}
	peak, err := s.readPeakMemory()
	results.PrintRow(name, "peak memory "+results.FormatMiB(peak), "at most "+results.FormatMiB(defaultMemoryBound), formatVerdict(peak <= defaultMemoryBound))
	return err
}
