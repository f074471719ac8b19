// Soak checks the gateway's guarantees on real processes and real Redis, and prints the results as Markdown.
//
// It has two phases. The first (-only promises) times, at the default settings, the guarantees that tests can check only
// by counting. The second (-only soak) runs three replicas under load and random faults, and checks every response. It
// requires redis-server, and exits with status 1 if a guarantee is violated. The timings are unreliable on a busy machine.
//
// A regular caller sends requests throughout the soak; a one-time caller sends one. Each injected fault opens a fault
// window, in which the checker accepts the errors and stale responses that the fault can cause.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

// maxOverhead is the timeout for everything except the soak phase's -duration.
const maxOverhead = 10 * time.Minute

func main() {
	only := flag.String("only", "", `run one phase: "promises" or "soak"`)
	duration := flag.Duration("duration", 5*time.Minute, "duration of the soak phase")
	seed := flag.Uint64("seed", 1, "seed of the soak's requests and faults")
	flag.Parse()
	if err := run(*only, *duration, *seed); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func run(only string, duration time.Duration, seed uint64) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case only != "" && only != "promises" && only != "soak":
		return fmt.Errorf(`-only must be "promises" or "soak", not %q`, only)
	case duration < minDuration:
		return fmt.Errorf("-duration must be at least %s, not %s", minDuration, duration)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, duration+maxOverhead)
	defer cancel()

	directory, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	binary, err := gatewaytest.Build(directory)
	if err != nil {
		return err
	}

	b := &runner{binary: binary}
	if only != "soak" {
		if err := b.timeGuarantees(ctx); err != nil {
			return err
		}
	}
	if only != "promises" {
		if err := b.runSoak(ctx, duration, seed); err != nil {
			return err
		}
	}
	if b.hasFailure {
		return errors.New("a guarantee is violated")
	}
	return nil
}

// runner holds the gateway binary and the report for both phases.
type runner struct {
	binary string
	report
}

func (b *runner) timeGuarantees(ctx context.Context) error {
	b.startTable("Timed guarantees, at the default settings")
	for _, measure := range []func(context.Context) error{
		b.countBurstCalls, b.timeRedisAbsent, b.timeRedisFaults, b.timeLeaseTakeover,
		b.timeHungProvider, b.timeStray429, b.timeHangingPlugin, b.timeHostileInputs,
	} {
		if err := errors.Join(measure(ctx), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}
