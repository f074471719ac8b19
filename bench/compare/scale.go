package main

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

const (
	maxFullListGrowth = 12
	maxPageGrowth     = 2
	pageSize          = 50
)

const connectionsQuery = `query Connections($filter: ConnectionFilter, $first: Int, $after: String) {
  connections(filter: $filter, first: $first, after: $after) {
    totalCount
    counts { connected needsAttention notConnected }
    pageInfo { hasNextPage endCursor }
    nodes {
      __typename key provider name status
      ... on ServiceConnection { accountName service { name } }
      ... on TurnZeroConnection { expiresAt }
    }
  }
}`

const servicesQuery = `query Services($filter: ServiceFilter, $first: Int) {
  organization { services(filter: $filter, first: $first) { totalCount nodes { id name status } } }
}`

// broadFilter matches most services and connections.
var broadFilter = gatewaytest.Object{"statuses": []string{"CONNECTED", "NEEDS_ATTENTION"}, "search": "e"}

// bySize holds a value for the small workspace and one for the large workspace.
type bySize[T any] [2]T

func (h *harness) compareSizes() error {
	var workspaces bySize[providers]
	for i, services := range []int{600, 6000} {
		config := simulator.DefaultConfig()
		config.Services = services
		workspaces[i] = startProviders(config)
		defer workspaces[i].Close()
	}
	results.PrintTable("Ten times the services",
		"One caller, and executed responses. Dashboards are requested one at a time, from new processes in each run. "+
			"A page's time is the inverse of its request rate. Memory is the peak of the whole process. The verdict is on the worst run.",
		"Metric", "600 services", "6,000 services", "Ratio", "Worst run", "At most", "Verdict")
	if err := h.compareColdSizes(workspaces); err != nil {
		return err
	}
	if err := h.compareWarmSizes(workspaces); err != nil {
		return err
	}
	if err := h.comparePages(workspaces); err != nil {
		return err
	}
	return h.compareSurveySizes()
}

// compareWarmSizes starts new processes for each run, because the memory layout, and so the speed, varies between processes.
func (h *harness) compareWarmSizes(workspaces bySize[providers]) error {
	const name = "dashboard, warm"
	if !h.isRowSelected(name) {
		return nil
	}
	var seconds, memory bySize[[]float64]
	for range h.Rounds {
		// One connection, because 32 responses of this size would not all arrive within a round.
		both, err := h.runAtBothSizes(comparison{name: name, roundCount: 1, connectionCount: 1}, workspaces, newWorkload(gatewaytest.Request{Query: h.queries["dashboard"]}))
		if err != nil {
			return err
		}
		for i, c := range both {
			seconds[i], memory[i] = append(seconds[i], c.medianP50()), append(memory[i], c.peakMemory)
		}
	}
	printGrowth(name+": time", seconds, formatMilliseconds, maxFullListGrowth)
	printGrowth(name+": memory", memory, results.FormatMiB, maxFullListGrowth)
	return nil
}

func (h *harness) compareColdSizes(workspaces bySize[providers]) error {
	const name = "dashboard, cold"
	if !h.isRowSelected(name) {
		return nil
	}
	var seconds, memory bySize[[]float64]
	for range h.Rounds {
		for i, p := range workspaces {
			s, err := h.startGateway(executed, p)
			if err != nil {
				return err
			}
			latency, timeErr := s.timeQuery(h.queries["dashboard"], getCallerName(0))
			peak, memoryErr := s.readPeakMemory()
			s.stop()
			if err := errors.Join(timeErr, memoryErr); err != nil {
				return err
			}
			seconds[i], memory[i] = append(seconds[i], latency), append(memory[i], peak)
		}
	}
	printGrowth(name+": time", seconds, formatMilliseconds, maxFullListGrowth)
	printGrowth(name+": memory", memory, results.FormatMiB, maxFullListGrowth)
	return nil
}

func (h *harness) comparePages(workspaces bySize[providers]) error {
	filtered := gatewaytest.Object{"first": pageSize, "filter": broadFilter}
	for _, page := range []struct {
		name     string
		workload workload
	}{
		{name: "page of 50 services, filtered", workload: newWorkload(gatewaytest.Request{Query: servicesQuery, Variables: filtered})},
		{name: "page of 50 connections, filtered", workload: func(caller string) gatewaytest.Request {
			return gatewaytest.Request{Query: connectionsQuery, Variables: filtered, Credentials: gatewaytest.NewCaller(caller)}
		}},
	} {
		if !h.isRowSelected(page.name) {
			continue
		}
		both, err := h.runAtBothSizes(comparison{name: page.name, roundCount: h.halfRoundCount()}, workspaces, page.workload)
		if err != nil {
			return err
		}
		for _, c := range both {
			if nodes := bytes.Count(c.responses[0].body, []byte(`"status":`)); nodes != pageSize {
				return fmt.Errorf("%s: expected %d nodes, got %d", page.name, pageSize, nodes)
			}
		}
		interval := func(r round) float64 { return 1 / r.rate }
		printGrowth(page.name+": time", bySize[[]float64]{mapValues(both[0].rounds, interval), mapValues(both[1].rounds, interval)}, formatMilliseconds, maxPageGrowth)
	}
	return nil
}

func (h *harness) runAtBothSizes(r comparison, workspaces bySize[providers], workload workload) (bySize[*candidate], error) {
	both := bySize[*candidate]{
		{kind: executed, variant: "600", providers: workspaces[0], workload: workload},
		{kind: executed, variant: "6000", providers: workspaces[1], workload: workload},
	}
	r.candidates, r.callerCount = both[:], 1
	return both, h.runComparison(r)
}

// printGrowth prints the ratio of the large workspace's results to the small one's. runs has one value for each run.
func printGrowth(name string, runs bySize[[]float64], format func(float64) string, target float64) {
	growth := make([]float64, len(runs[0]))
	for i := range growth {
		growth[i] = runs[1][i] / runs[0][i]
	}
	worst := slices.Max(growth)
	results.PrintRow(name, format(results.Median(runs[0])), format(results.Median(runs[1])), formatRatio(results.Median(growth)), formatRatio(worst), fmt.Sprint(target, "x"), formatVerdict(worst <= target))
}
