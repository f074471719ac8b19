package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize"
)

func formatInteger(n float64) string       { return humanize.Comma(int64(math.Round(n))) }
func formatRatio(ratio float64) string     { return fmt.Sprintf("%.2fx", ratio) }
func formatPercent(share float64) string   { return fmt.Sprintf("%.0f%%", 100*share) }
func formatSeconds(seconds float64) string { return fmt.Sprintf("%.1f s", seconds) }

func formatMilliseconds(seconds float64) string {
	if seconds < 0.001 {
		return fmt.Sprintf("%.3f ms", 1000*seconds)
	}
	return fmt.Sprintf("%.1f ms", 1000*seconds)
}

// formatRange formats the minimum and maximum of values.
func formatRange(values []float64, format func(float64) string) string {
	return format(slices.Min(values)) + " to " + format(slices.Max(values))
}

func formatVerdict(isMet bool) string {
	if isMet {
		return "met"
	}
	return "**missed**"
}
