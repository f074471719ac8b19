package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"switchboard/internal/testutil/results"
	"switchboard/internal/wait"
)

const (
	usageSampleCount = 15
	// The tolerances for a replica that has no leak.
	maxHeapGrowth      = 1.25
	heapTolerance      = 2 << 20
	goroutineTolerance = 5
)

// usage is one sample of replica 0's resource usage.
type usage struct{ requests, liveHeap, resident, goroutines float64 }

var usageColumns = []string{"Time", "Requests", "Live heap", "Resident", "Goroutines"}

func (s *soak) readUsage(ctx context.Context) (usage, error) {
	replica := s.replicas[0]
	metrics, err := replica.ReadMetricsAfterGC(ctx)
	if err != nil {
		return usage{}, fmt.Errorf("%w; its log ends:\n%s", err, replica.LogTail())
	}
	return usage{
		requests:   metrics.Sum("switchboard_requests_total"),
		liveHeap:   metrics.Sum("go_memstats_heap_alloc_bytes"),
		resident:   metrics.Sum("process_resident_memory_bytes"),
		goroutines: metrics.Sum("go_goroutines"),
	}, nil
}

func (s *soak) sampleUsage(ctx context.Context, duration time.Duration) ([]usage, error) {
	var samples []usage
	for start := time.Now(); len(samples) < usageSampleCount; {
		elapsed := duration / usageSampleCount * time.Duration(len(samples)+1)
		if !wait.Sleep(ctx, time.Until(start.Add(elapsed))) {
			return nil, ctx.Err()
		}
		u, err := s.readUsage(ctx)
		if err != nil {
			return nil, err
		}
		samples = append(samples, u)
		results.PrintRow(elapsed.Round(time.Second).String(), fmt.Sprintf("%.0f", u.requests), results.FormatFractionalMiB(u.liveHeap), results.FormatFractionalMiB(u.resident), fmt.Sprint(u.goroutines))
	}
	return samples, nil
}

// countIdleGoroutines first closes the idle connections, each of which holds goroutines.
func (s *soak) countIdleGoroutines(ctx context.Context) (int, error) {
	s.replicas[0].Client.CloseIdleConnections()
	s.server.CloseClientConnections()
	wait.Sleep(ctx, 500*time.Millisecond)
	u, err := s.readUsage(ctx)
	return int(u.goroutines), err
}

// checkUsage ignores the first third of the samples, during which the cache fills. It compares minimums, which a leak
// raises and a burst of calls in flight does not.
func (b *runner) checkUsage(samples []usage, goroutinesBefore, goroutinesAfter int) {
	heaps := make([]float64, len(samples))
	for i, sample := range samples {
		heaps[i] = sample.liveHeap
	}
	const third = usageSampleCount / 3
	middle, last := slices.Min(heaps[third:2*third]), slices.Min(heaps[2*third:])
	limit := middle*maxHeapGrowth + heapTolerance
	b.addResult(fmt.Sprintf("Lowest live heap in the last third (%s in the middle third)", results.FormatFractionalMiB(middle)), results.FormatFractionalMiB(limit), results.FormatFractionalMiB(last), last <= limit, nil)
	b.addCount(fmt.Sprintf("Goroutines when idle afterwards (%d before)", goroutinesBefore), goroutinesBefore+goroutineTolerance, goroutinesAfter, nil)
}
