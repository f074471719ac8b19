package main

import (
	"fmt"
	"strconv"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

const (
	providerLatency = 50 * time.Millisecond
	maxColdRatio    = 1.2
)

// coldMinimums is the minimum work for each query: one round trip for /self, one for a list, and 7 for the matrix's 200
// settings, 32 at a time.
var coldMinimums = map[string]struct{ calls, roundTrips int }{
	"status":    {2, 2},
	"dashboard": {2, 2},
	"matrix":    {202, 9},
}

func (h *harness) timeColdQueries() error {
	s, p, err := h.startWithLatency()
	if err != nil {
		return err
	}
	defer s.stop()
	results.PrintTable("Cold, with "+providerLatency.String()+" of provider latency", "Each request comes from a caller that the gateway has not seen.",
		"Query", "Provider calls", "Minimum round trips", "Minimum latency", "Latency", "Ratio", "Target", "Verdict")
	for _, query := range h.Queries {
		minimums, isDefined := coldMinimums[query]
		if !isDefined {
			continue
		}
		var samples []float64
		for n := range h.Rounds {
			p.ResetCalls()
			latency, err := s.timeQuery(h.queries[query], fmt.Sprint(query, n))
			if err != nil {
				return err
			}
			if p.callCount() != minimums.calls {
				return fmt.Errorf("%s made %d provider calls, expected %d", query, p.callCount(), minimums.calls)
			}
			samples = append(samples, latency)
		}
		minimum := float64(minimums.roundTrips) * providerLatency.Seconds()
		ratio := results.Median(samples) / minimum
		results.PrintRow(query, strconv.Itoa(minimums.calls), strconv.Itoa(minimums.roundTrips), formatMilliseconds(minimum), formatMilliseconds(results.Median(samples)),
			formatRatio(ratio), fmt.Sprint(maxColdRatio, "x"), formatVerdict(ratio <= maxColdRatio))
	}
	return nil
}

// startWithLatency starts a gateway whose providers respond after providerLatency.
func (h *harness) startWithLatency() (*server, providers, error) {
	config := simulator.DefaultConfig()
	config.Latency = providerLatency
	return h.startWithProviders(cached, config)
}

// timeQuery returns the latency of query in seconds, and checks the response with checkCallerData.
func (s *server) timeQuery(query, caller string) (float64, error) {
	r, err := s.sendRequest(withReasonKey(gatewaytest.Request{Query: query}, caller))
	if err != nil {
		return 0, err
	}
	return r.latency.Seconds(), checkCallerData(r.body, caller)
}
