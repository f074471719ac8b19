package reload

import (
	"context"
	"sync/atomic"
)

// Active holds the active version of a value that is replaced at run time. It is safe for concurrent use.
type Active[T any] struct{ version atomic.Pointer[Version[T]] }

// Version is a value that was passed to Active.Set.
type Version[T any] struct {
	Value     T
	ActiveCtx context.Context // canceled after the next Version has become active
	cancel    context.CancelFunc
}

// Set makes value active, and then cancels the previous version's ActiveCtx.
func (a *Active[T]) Set(value T) {
	activeCtx, cancel := context.WithCancel(context.Background())
	if previous := a.version.Swap(&Version[T]{value, activeCtx, cancel}); previous != nil {
		previous.cancel()
	}
}

// Load returns the active version. It returns nil if a is nil or Set has not been called.
func (a *Active[T]) Load() *Version[T] {
	if a == nil {
		return nil
	}
	return a.version.Load()
}

// Current returns the active version's Value and ActiveCtx. Without a version, it returns the zero value and context.Background().
func (a *Active[T]) Current() (value T, activeCtx context.Context) {
	if version := a.Load(); version != nil {
		return version.Value, version.ActiveCtx
	}
	return value, context.Background()
}
