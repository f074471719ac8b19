package main

import (
	"fmt"
	"time"

	"switchboard/internal/testutil/results"
)

// report prints Markdown tables row by row, and records whether a guarantee was violated.
type report struct{ hasFailure bool }

func (r *report) startTable(title string) {
	results.PrintSubtable(title, "Guarantee", "Limit", "Measured", "Verdict")
}

// addResult prints a row. A non-nil failure violates the guarantee even if isWithinLimit is true.
func (r *report) addResult(guarantee, limit, measured string, isWithinLimit bool, failure error) {
	verdict := "met"
	if !isWithinLimit || failure != nil {
		verdict, r.hasFailure = "**violated**", true
	}
	if failure != nil {
		verdict += fmt.Sprintf(": %.400v", failure)
	}
	results.PrintRow(guarantee, limit, measured, verdict)
}

func (r *report) addDuration(guarantee string, limit, measured time.Duration, failure error) {
	r.addResult(guarantee, formatDuration(limit), formatDuration(measured), measured <= limit, failure)
}

func (r *report) addCount(guarantee string, limit, measured int, failure error) {
	r.addResult(guarantee, fmt.Sprint(limit), fmt.Sprint(measured), measured <= limit, failure)
}

func formatDuration(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%d ms", d.Round(time.Millisecond).Milliseconds())
	}
	return fmt.Sprintf("%.3g s", d.Seconds())
}
