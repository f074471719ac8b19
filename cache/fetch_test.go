package cache

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"switchboard/inflight"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/ratelimit"
)

func TestLargeValueInRedisWaitsForMemory(t *testing.T) {
	url := redistest.Start(t).URL()
	var text strings.Builder
	for text.Len() < 4*maxUnreservedBytes {
		text.WriteString(rand.Text())
	}
	writer, stop := newReplica(t, url)
	writer.notes.Fetch = func(_ context.Context, request *ratelimit.QueuedRequest, _ Args) (*note, error) {
		request.SentAt = time.Now()
		return &note{text.String()}, nil
	}
	writer.readNote(t.Context())
	stop()

	o, stop := newReplica(t, url)
	defer stop()
	memory := inflight.NewMemory(1 << 20)
	o.cache.options.Memory = memory
	otherReservation := memory.NewReservation(inflight.OwnerOf("another"))
	otherReservation.TryGrow(1 << 20)
	results := make(chan Result[string])
	go func() {
		result, _ := o.readNote(t.Context())
		results <- result
	}()
	for _, waiting := memory.Usage(); waiting == 0; _, waiting = memory.Usage() {
		select {
		case <-results:
			t.Fatal("the value was read without memory")
		case <-time.After(time.Millisecond):
		}
	}
	otherReservation.Release()
	if result := <-results; result.Value != text.String() {
		t.Errorf("got %.20q and %v, expected the stored value", result.Value, result.Err)
	}
}
