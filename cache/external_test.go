package cache

import (
	"context"
	"testing"
	"time"
)

func TestExternalReadCompletesIfItsLoadPanics(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		reader := o.cache.NewReader(o.t.Context(), time.Second, "")
		defer reader.Close()
		isDone := false
		reader.StartExternal(func(context.Context) { panic("the load failed") }).OnDone(func() { isDone = true })
		if reader.Wait(); !isDone {
			o.t.Error("the read is pending after Wait, expected it to be complete")
		}
	})
}
