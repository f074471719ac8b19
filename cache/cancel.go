package cache

import (
	"context"
	"sync"
)

// fetchOwner identifies the requests of one WithFetchCancel.
type fetchOwner struct {
	groups sync.Map // the set of *fetchGroup in which they have created a fetch
}

type fetchOwnerKey struct{}

// WithFetchCancel returns a context for a series of requests, and a function to call after the last has returned. That
// cancels the detached fetches which only those requests have asked for. Otherwise a survey continues for detachedTimeout.
func WithFetchCancel(parent context.Context) (_ context.Context, cancelFetches func()) {
	owner := new(fetchOwner)
	return context.WithValue(parent, fetchOwnerKey{}, owner), func() {
		for group := range owner.groups.Range {
			group.(*fetchGroup).cancelFetchesOf(owner)
		}
	}
}

// registerOwner returns the fetchOwner of ctx, or nil if it has none.
func (g *fetchGroup) registerOwner(ctx context.Context) *fetchOwner {
	owner, _ := ctx.Value(fetchOwnerKey{}).(*fetchOwner)
	if owner != nil {
		owner.groups.Store(g, nil)
	}
	return owner
}

func (g *fetchGroup) cancelFetchesOf(owner *fetchOwner) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range g.byKey {
		if f.soleOwner == owner {
			f.detached = false
			f.cancelIfUnneeded()
		}
	}
}
