package upstream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/internal/wait"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

func TestWaitForMemoryDoesNotCountTowardTheTimeout(t *testing.T) {
	const memoryWait = 5 * time.Minute
	for bodyDelay, expectedErr := range map[time.Duration]error{59 * time.Second: nil, 61 * time.Second: apierror.ErrTimeout} {
		synctest.Test(t, func(t *testing.T) {
			client := newMockClient(t, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.WriteString(w, `{"name":`)
				w.(http.Flusher).Flush()
				wait.Sleep(r.Context(), memoryWait+bodyDelay)
				_, _ = io.WriteString(w, `"a"}`)
			})
			client.options.NoRetry = true
			queued := ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 1}, nil).NewRequest("key", nil)
			delay := memoryWait
			queued.ReserveMemory = func(ctx context.Context, _ int) error {
				wait.Sleep(ctx, delay)
				delay = 0
				return ctx.Err()
			}
			if _, err := client.Do[namedPayload](t.Context(), queued, Call{Path: "/"}); !errors.Is(err, expectedErr) {
				t.Errorf("with a body delay of %v, got the error %v, expected %v", bodyDelay, err, expectedErr)
			}
		})
	}
}
