package upstream

import (
	"context"
	"time"
)

// pausableTimeout cancels a context with the cause context.DeadlineExceeded. Only cancel is safe for concurrent use.
type pausableTimeout struct {
	timer       *time.Timer
	deadline    time.Time
	cancelCause context.CancelCauseFunc
}

// withPausableTimeout is like context.WithTimeout. The caller must call cancel.
func withPausableTimeout(ctx context.Context, duration time.Duration) (context.Context, *pausableTimeout) {
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, &pausableTimeout{time.AfterFunc(duration, func() { cancel(context.DeadlineExceeded) }), time.Now().Add(duration), cancel}
}

// pause stops the timeout's clock until resume is called.
func (t *pausableTimeout) pause() (resume func()) {
	t.timer.Stop()
	remaining := time.Until(t.deadline)
	return func() {
		t.deadline = time.Now().Add(remaining)
		t.timer.Reset(remaining)
	}
}

func (t *pausableTimeout) cancel() {
	t.timer.Stop()
	t.cancelCause(context.Canceled)
}
