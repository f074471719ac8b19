package main

import "switchboard/internal/testutil/results"

func computeMedian[T any](items []T, metric func(T) float64) float64 {
	return results.Median(mapValues(items, metric))
}

func mapValues[T any](items []T, metric func(T) float64) []float64 {
	values := make([]float64, len(items))
	for i, item := range items {
		values[i] = metric(item)
	}
	return values
}

// summarizeLatencies returns the round for operations that took totalSeconds together.
func summarizeLatencies(latencies []float64, totalSeconds float64) round {
	return round{rate: float64(len(latencies)) / totalSeconds, p50: results.Median(latencies), p99: results.Percentile(latencies, 0.99)}
}
