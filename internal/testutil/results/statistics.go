package results

import (
	"math"
	"slices"
	"time"
)

// Percentile interpolates between the two nearest values. quantile is from 0 to 1.
func Percentile[T float64 | time.Duration](values []T, quantile float64) T {
	sorted := slices.Sorted(slices.Values(values))
	below, fraction := math.Modf(quantile * float64(len(sorted)-1))
	low, high := sorted[int(below)], sorted[min(int(below)+1, len(sorted)-1)]
	return low + T(fraction*float64(high-low))
}

// Median returns the Percentile at 0.5.
func Median[T float64 | time.Duration](values []T) T { return Percentile(values, 0.5) }
