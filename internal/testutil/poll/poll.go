// Package poll waits for a condition in tests and benchmarks.
package poll

import (
	"context"
	"fmt"
	"time"

	"switchboard/internal/wait"
)

// Timeout limits Until. It is long, because it expires only when something is broken.
const Timeout = 30 * time.Second

// Until calls done repeatedly, with a pause between calls, until it returns true or an error, ctx ends or Timeout expires.
func Until(ctx context.Context, what string, pause time.Duration, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if !wait.Sleep(ctx, pause) {
			return fmt.Errorf("timed out waiting for %s", what)
		}
	}
}
