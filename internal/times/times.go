// Package times provides max for time.Time.
package times

import "time"

// Latest is max for two times.
func Latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
