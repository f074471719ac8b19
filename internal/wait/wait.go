// Package wait provides a sleep that a context can cancel, and a signal that never blocks.
package wait

import (
	"context"
	"time"
)

// Sleep sleeps for d, and returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Notify sends on signal if that does not block. With a buffer of one, several calls before a receive count as one.
func Notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
