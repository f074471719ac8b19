package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/results"
	"switchboard/internal/wait"
	"switchboard/upstream/simulator"
)

const (
	catalogCallerCount = 1000
	// previousCallerCount is lower, since a build that shares no catalog would take minutes to load catalogCallerCount.
	previousCallerCount   = 100
	catalogPollInterval   = 5 * time.Second
	defaultTTL            = 30 * time.Second
	maxCatalogCallsPerTTL = 1.15

	// connectedQuery reads the caller's connections, so the catalog's connection list is built too.
	connectedQuery = `{ organization { services(first: 20) { totalCount nodes { id name status } } } connections(filter: {providers: [REASON]}) { nodes { name status ... on ServiceConnection { accountName } } } }`
)

var catalogCalls = simulator.Match{Resource: simulator.Connections}

func (h *harness) measureCatalogs() error {
	if err := h.compareFetchCosts(); err != nil {
		return err
	}
	results.PrintTable("Callers of a full catalog", "The gateway has its default --cache-size. Each caller has its own key.",
		"Workload", "Result", "Target", "Verdict")
	if err := h.countCachedCallers(); err != nil {
		return err
	}
	if err := h.measureCatalogCalls(); err != nil {
		return err
	}
	return h.compareCatalogGrowth()
}

// countCachedCallers loads each caller's catalog, and then counts the callers for whom another query makes no call.
func (h *harness) countCachedCallers() error {
	const name = "callers whose catalogs fit"
	if !h.isRowSelected(name) {
		return nil
	}
	count := func(kind string, callerCount int) (cachedCount int, _ error) {
		s, p, err := h.startWithProviders(kind, simulator.FullCatalogConfig(), "--cache-ttl=10m")
		if err != nil {
			return 0, err
		}
		defer s.stop()
		if _, err := s.queryOncePerCaller(connectedQuery, getCallerNames(callerCount)); err != nil {
			return 0, err
		}
		p.ResetCalls()
		_, err = s.queryOncePerCaller("query Second "+connectedQuery, getCallerNames(callerCount))
		return callerCount - p.Calls(catalogCalls), err
	}
	cachedCount, err := count(cached, catalogCallerCount)
	if err != nil {
		return err
	}
	results.PrintRow(name, formatInteger(float64(cachedCount))+" of "+formatInteger(catalogCallerCount), "all", formatVerdict(cachedCount == catalogCallerCount))
	if h.PreviousBinary != "" {
		cachedCount, err = count(previousPrefix+cached, previousCallerCount)
		results.PrintRow("the same, previous build", fmt.Sprint(cachedCount, " of ", previousCallerCount), "", "")
	}
	return err
}

// callerLoad is catalogCallerCount callers that keep reading their catalogs.
type callerLoad struct {
	name string
	// start returns once every caller has had a response. The callers continue in running until the context ends.
	start   func(*callerLoad, context.Context, *server, providers) error
	running errgroup.Group

	callsPerTTL   float64
	degradedCount atomic.Int64 // responses in which Reason's data was stale or missing
}

// measureCatalogCalls runs its workloads at the same time, since each takes over a minute and leaves its gateway mostly idle.
func (h *harness) measureCatalogCalls() error {
	workloads := []*callerLoad{
		{name: "calls for each caller and TTL, polling every " + catalogPollInterval.String(), start: (*callerLoad).startPollers},
		{name: "calls for each caller and TTL, subscribed while TurnZero is down", start: (*callerLoad).startSubscribers},
	}
	var group errgroup.Group
	for _, w := range workloads {
		if !h.isRowSelected(w.name) {
			continue
		}
		s, p, err := h.startWithProviders(cached, simulator.FullCatalogConfig())
		if err != nil {
			return err
		}
		defer s.stop()
		group.Go(func() error {
			const period = 2 * renewalPeriod
			ctx, cancel := context.WithCancel(context.Background())
			err := w.start(w, ctx, s, p)
			if err == nil {
				p.ResetCalls()
				time.Sleep(period)
				w.callsPerTTL = float64(p.Calls(catalogCalls)) / catalogCallerCount / (float64(period) / float64(defaultTTL))
			}
			cancel()
			return errors.Join(err, w.running.Wait())
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, w := range workloads {
		if h.isRowSelected(w.name) {
			results.PrintRow(w.name, fmt.Sprintf("%.2f; %d responses were not fresh", w.callsPerTTL, w.degradedCount.Load()),
				fmt.Sprint("at most ", maxCatalogCallsPerTTL, ", and none"), formatVerdict(w.callsPerTTL <= maxCatalogCallsPerTTL && w.degradedCount.Load() == 0))
		}
	}
	return nil
}

// startEachCaller calls start for each caller, defaultConnectionCount at a time.
func startEachCaller(start func(caller string) error) error {
	var group errgroup.Group
	group.SetLimit(defaultConnectionCount)
	for _, caller := range getCallerNames(catalogCallerCount) {
		group.Go(func() error { return start(caller) })
	}
	return group.Wait()
}

func (l *callerLoad) startPollers(ctx context.Context, s *server, _ providers) error {
	poll := func(caller string) error {
		r, err := s.sendRequest(withReasonKey(gatewaytest.Request{Query: connectedQuery}, caller))
		if err != nil {
			return err
		}
		if _, err := checkComplete(r.body); err != nil {
			l.degradedCount.Add(1)
			return nil //nolint:nilerr // The table reports it.
		}
		return checkCallerData(r.body, caller)
	}
	return startEachCaller(func(caller string) error {
		err := poll(caller)
		l.running.Go(func() (err error) {
			for err == nil && wait.Sleep(ctx, catalogPollInterval) {
				err = poll(caller)
			}
			return err
		})
		return err
	})
}

func (l *callerLoad) startSubscribers(ctx context.Context, s *server, p providers) error {
	err := startEachCaller(func(caller string) error {
		request := gatewaytest.Request{Query: `subscription { connectionUpdates { sources { provider state } } }`, Credentials: gatewaytest.NewCaller(caller)}
		next, err := subscribeOverSSE(ctx, s, request)
		if err == nil {
			_, err = next()
		}
		if err != nil {
			return err
		}
		l.running.Go(func() error {
			for {
				event, err := next()
				switch {
				case ctx.Err() != nil:
					return nil //nolint:nilerr // The stream ends when ctx does.
				case err != nil:
					return err
				case !strings.Contains(string(event), `"REASON","state":"FRESH"`):
					l.degradedCount.Add(1)
				}
			}
		})
		return nil
	})
	p.SetFault(simulator.Match{Provider: simulator.TurnZero}, simulator.Fault{Kind: simulator.ServerError})
	return err
}

func (h *harness) compareCatalogGrowth() error {
	type size struct{ callerCount, scaleDivisor int }
	results.PrintTable("Ten times the callers or services of a catalog",
		"A new process serves each caller once. Memory is the peak of the whole process. The verdict is on the worst run.",
		"Metric", "Smaller", "Larger", "Ratio", "Worst run", "At most", "Verdict")
	for _, row := range []struct {
		name  string
		sizes bySize[size]
	}{
		{"100 and 1,000 callers of 5,000 services", bySize[size]{{catalogCallerCount / 10, 1}, {catalogCallerCount, 1}}},
		{"100 callers of 500 and 5,000 services", bySize[size]{{catalogCallerCount / 10, 10}, {catalogCallerCount / 10, 1}}},
	} {
		if !h.isRowSelected(row.name) {
			continue
		}
		var seconds, memory bySize[[]float64]
		for range h.halfRoundCount() {
			for i, size := range row.sizes {
				config := simulator.FullCatalogConfig()
				config.Services, config.UnconnectedServices = config.Services/size.scaleDivisor, (config.Services+config.UnconnectedServices)/size.scaleDivisor-config.Services/size.scaleDivisor
				s, _, err := h.startWithProviders(cached, config, "--cache-ttl=10m")
				if err != nil {
					return err
				}
				cpuSeconds, queryErr := s.measureCPUSeconds(func() error {
					_, err := s.queryOncePerCaller(connectedQuery, getCallerNames(size.callerCount))
					return err
				})
				peak, memoryErr := s.readPeakMemory()
				s.stop()
				if err := errors.Join(queryErr, memoryErr); err != nil {
					return err
				}
				seconds[i], memory[i] = append(seconds[i], cpuSeconds), append(memory[i], peak)
			}
		}
		printGrowth(row.name+": CPU time", seconds, formatMilliseconds, maxFullListGrowth)
		printGrowth(row.name+": memory", memory, results.FormatMiB, maxFullListGrowth)
	}
	return nil
}
