package pipeline

import (
	"context"
	"sync"
)

// executionGroup lets identical requests share one execution. The leader executes, and the followers wait for it.
// Unlike x/sync/singleflight, it gives each follower a reference to the response, and cancels a background
// execution that has no followers. The zero value is ready for use.
type executionGroup[K comparable] struct {
	mu      sync.Mutex
	running map[K]*sharedExecution
}

type sharedExecution struct {
	response Response // Followers may read it once done is closed.

	// These are written under executionGroup.mu.
	followerCount int
	done          chan struct{}      // nil until the first follower, so that an unshared execution allocates no channel
	cancel        context.CancelFunc // nil unless the execution runs in the background
}

// leadOrFollow makes the caller a follower of the execution for key. If none is running, the caller is the leader of a new
// one, and must fill in its response and call complete. The caller must release the response, or as a follower call leave.
func (g *executionGroup[K]) leadOrFollow(key K) (e *sharedExecution, isLeader bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if e = g.running[key]; e == nil {
		return g.add(key), true
	}
	e.addFollower()
	return e, false
}

// executeFunc fills in the response of a background execution.
type executeFunc func(context.Context, *Response)

// follow makes the caller a follower of the execution for key. If none is running, it calls newExecuteFunc, and runs the
// result in a new goroutine. The caller must release the response once done is closed, or call leave.
func (g *executionGroup[K]) follow(ctx context.Context, key K, newExecuteFunc func() executeFunc) *sharedExecution {
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.running[key]
	if e == nil {
		e = g.add(key)
		ctx, e.cancel = context.WithCancel(context.WithoutCancel(ctx))
		execute := newExecuteFunc()
		go func() {
			defer e.cancel()
			defer e.response.Release()
			defer g.complete(key, e)
			execute(ctx, &e.response)
		}()
	}
	e.addFollower()
	return e
}

// complete publishes e.response to the followers.
func (g *executionGroup[K]) complete(key K, e *sharedExecution) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.remove(key, e)
	if e.done != nil {
		close(e.done)
	}
}

// leave removes a follower that stops waiting, and releases its reference.
func (g *executionGroup[K]) leave(key K, e *sharedExecution) {
	defer e.response.Release()
	g.mu.Lock()
	defer g.mu.Unlock()
	if e.followerCount--; e.followerCount == 0 && e.cancel != nil {
		e.cancel()
		g.remove(key, e)
	}
}

// The methods below require executionGroup.mu.

func (g *executionGroup[K]) add(key K) *sharedExecution {
	if g.running == nil {
		g.running = map[K]*sharedExecution{}
	}
	e := &sharedExecution{response: Response{refCount: 1}}
	g.running[key] = e
	return e
}

func (g *executionGroup[K]) remove(key K, e *sharedExecution) {
	if g.running[key] == e {
		delete(g.running, key)
	}
}

func (e *sharedExecution) addFollower() {
	e.followerCount++
	e.response.retain()
	if e.done == nil {
		e.done = make(chan struct{})
	}
}
