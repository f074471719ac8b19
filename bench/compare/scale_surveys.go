package main

import (
	"bytes"
	"errors"
	"fmt"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

// warmSurveyCount is the number of requests that one run averages in the large workspace. The small one gets ten times as many.
const warmSurveyCount = 20

func (h *harness) compareSurveySizes() error {
	results.PrintTable("Ten times the survey pairs",
		"One caller, 10 Reasons, and executed responses. Time is the gateway's CPU time, from new processes in each run. The verdict is on the worst run.",
		"Metric", "200 services", "2,000 services", "Ratio", "Worst run", "At most", "Verdict")
	for _, workload := range [][2]string{
		{"pluginSurvey", fullSurveyQuery},
		{"dependents of every connection", `{ connections { nodes { ... on ServiceConnection { dependents { own { reasonId } possible { reasonId mode } coverage { done } } } } } }`},
	} {
		name, query := workload[0], workload[1]
		if !h.isRowSelected(name) {
			continue
		}
		var cold, warm, memory bySize[[]float64]
		for range h.halfRoundCount() {
			for i, size := range []struct{ serviceCount, requestCount int }{{200, 10 * warmSurveyCount}, {2000, warmSurveyCount}} {
				cost, err := h.measureSurveyCost(query, size.serviceCount, size.requestCount)
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				cold[i], warm[i], memory[i] = append(cold[i], cost.coldSeconds), append(warm[i], cost.warmSeconds), append(memory[i], cost.peakBytes)
			}
		}
		printGrowth(name+", cold: time", cold, formatMilliseconds, maxFullListGrowth)
		printGrowth(name+", warm: time", warm, formatMilliseconds, maxFullListGrowth)
		printGrowth(name+": memory", memory, results.FormatMiB, maxFullListGrowth)
	}
	return nil
}

type surveyCost struct{ coldSeconds, warmSeconds, peakBytes float64 }

func (h *harness) measureSurveyCost(query string, serviceCount, requestCount int) (surveyCost, error) {
	config := simulator.DefaultConfig()
	config.Services, config.NonPlugins = serviceCount, 0
	s, _, err := h.startWithProviders(executed, config, "--timeout=1m", "--cache-ttl=5m")
	if err != nil {
		return surveyCost{}, err
	}
	defer s.stop()
	measureRequests := func(count int) (meanSeconds float64, _ error) {
		before, beforeErr := s.readCPUSeconds()
		for range count {
			result, err := s.sendRequest(withReasonKey(gatewaytest.Request{Query: query}, getCallerName(0)))
			if err != nil {
				return 0, err
			}
			if !bytes.Contains(result.body, surveyDone) || bytes.Contains(result.body, []byte(`"errors":`)) {
				return 0, fmt.Errorf("expected a complete survey, got %.300s", result.body)
			}
		}
		after, afterErr := s.readCPUSeconds()
		return (after - before) / float64(count), errors.Join(beforeErr, afterErr)
	}
	coldSeconds, coldErr := measureRequests(1)
	warmSeconds, warmErr := measureRequests(requestCount)
	peakBytes, memoryErr := s.readPeakMemory()
	return surveyCost{coldSeconds, warmSeconds, peakBytes}, errors.Join(coldErr, warmErr, memoryErr)
}
