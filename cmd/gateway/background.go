package main

import (
	"cmp"
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/wait"
)

// taskGroup runs all of a command's background work: listeners, the file watcher, the monitor and the GC tuner.
type taskGroup struct {
	group *errgroup.Group
	// ctx is canceled when the command returns or a task fails. SIGTERM does not cancel it, so that tasks run during the drain.
	ctx context.Context
}

// runWithTasks calls command, then cancels the tasks that it started and waits for them.
// A task's error cancels command's context, and takes precedence over command's error.
func runWithTasks(ctx context.Context, command func(context.Context, *taskGroup) error) error {
	tasksCtx, cancelTasks := context.WithCancel(context.WithoutCancel(ctx))
	group, tasksCtx := errgroup.WithContext(tasksCtx)
	ctx, cancelCommand := context.WithCancel(ctx)
	context.AfterFunc(tasksCtx, cancelCommand)
	err := command(ctx, &taskGroup{group, tasksCtx})
	cancelTasks()
	return cmp.Or(group.Wait(), err)
}

// startTask calls run in a new goroutine, with g.ctx.
func (g *taskGroup) startTask(run func(context.Context) error) {
	g.group.Go(func() error { return run(g.ctx) })
}

// runGCTuner raises the GC target to save CPU, and updates the soft memory limit until ctx is canceled. The limit is
// 1.75 times cacheSize plus 32 MiB, or more if the live heap needs it. GOGC and GOMEMLIMIT override the two settings.
func runGCTuner(ctx context.Context, cacheSize int64) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
	}
	if os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	// Streams and large responses use memory in addition to the cache. Under a fixed limit, they would make the GC run continuously.
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for {
		metrics.Read(samples)
		neededBytes := int64(samples[0].Value.Uint64()*5/4 + samples[1].Value.Uint64())
		debug.SetMemoryLimit(max(cacheSize*7/4, neededBytes) + 32<<20)
		if !wait.Sleep(ctx, 250*time.Millisecond) {
			return nil
		}
	}
}
