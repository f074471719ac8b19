package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

const (
	defaultCacheSize = 256 << 20
	smallCacheSize   = 16 << 20
	baseMemoryBytes  = 64 << 20
)

func (h *harness) measureManyCallers() error {
	p := startProviders(simulator.DefaultConfig())
	defer p.Close()
	results.PrintTable(formatInteger(float64(h.Callers))+" callers, one request each",
		"Each caller requests the dashboard. "+
			"Every response is checked against its caller, which limits the rate. The limit is twice `--cache-size` and 64 MiB.",
		"Cache size", "Dashboards/s", "Peak memory", "Limit", "Verdict")
	if err := h.measureCacheSize(p, defaultCacheSize); err != nil {
		return err
	}
	return h.measureCacheSize(p, smallCacheSize, fmt.Sprintf("--cache-size=%dMiB", smallCacheSize>>20))
}

func (h *harness) measureCacheSize(p providers, cacheSize float64, flags ...string) error {
	s, err := h.startGateway(cached, p, flags...)
	if err != nil {
		return err
	}
	defer s.stop()
	rate, err := s.queryOncePerCaller(h.queries["dashboard"], getCallerNames(h.Callers))
	if err != nil {
		return err
	}
	peak, err := s.readPeakMemory()
	if err != nil {
		return err
	}
	limit := 2*cacheSize + baseMemoryBytes
	results.PrintRow(results.FormatMiB(cacheSize), formatInteger(rate), results.FormatMiB(peak), results.FormatMiB(limit), formatVerdict(peak <= limit))
	return nil
}

// queryOncePerCaller sends query once for each caller, checks each response, and returns the requests per second.
func (s *server) queryOncePerCaller(query string, callers []string) (float64, error) {
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(defaultConnectionCount)
	start := time.Now()
	for i := 0; i < len(callers) && ctx.Err() == nil; i++ {
		group.Go(func() error {
			_, err := s.timeQuery(query, callers[i])
			return err
		})
	}
	err := group.Wait()
	return float64(len(callers)) / time.Since(start).Seconds(), err
}
