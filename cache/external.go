package cache

import (
	"context"
	"time"
)

// This file lets a response include data that the cache does not hold, such as a database's, and wait for it with its other reads.

// StartExternal calls load in a new goroutine, with a context that ends at the Reader's deadline.
// The Read completes when load returns, which it must do promptly once that context has ended. A panic in load is logged, and completes it too.
func (r *Reader) StartExternal(load func(context.Context)) *Read {
	ctx, cancel := context.WithDeadline(r.ctx, r.deadline)
	finished := make(chan struct{})
	read := &Read{pending: r.getPendingReads(), external: finished}
	r.pending.all = append(r.pending.all, read)
	go func() {
		defer cancel()
		defer read.notify()
		defer close(finished)
		defer recoverPanic("panic in an external read", new(error))
		load(ctx)
	}()
	return read
}

// checkExternal completes read if its load has returned. After the deadline it waits for that, since Reader.Wait would spin.
func (read *Read) checkExternal(r *Reader) {
	if r.checkDeadline() {
		<-read.external
	}
	select {
	case <-read.external:
		read.external = nil
		read.pending.done = append(read.pending.done, read)
	default:
	}
}

// PreventReuse makes the response invalid for every request that begins later.
func (r *Reader) PreventReuse() { r.shareUntil = min(r.shareUntil, r.now) }

// WatchExternal is PreventReuse, and makes Validity.Wait return once changed is closed. It replaces an earlier call's channel.
func (r *Reader) WatchExternal(changed <-chan struct{}) {
	r.PreventReuse()
	r.validity.externalChange = changed
}

// RecheckAfter makes Validity.Wait return after delay, at the latest.
func (r *Reader) RecheckAfter(delay time.Duration) {
	r.validUntil = min(r.validUntil, r.now+monotonicTime(delay))
}
