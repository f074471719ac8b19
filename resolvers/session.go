package resolvers

import (
	"context"
	"sync"
	"time"

	"switchboard/cache"
	"switchboard/graph"
)

// Request is the input to a Session.
type Request struct {
	Caller Caller
	Viewer Viewer
	Limits Limits
	State  SubscriptionState // in a subscription, the previous event's Summary.State
	// Plan reports which types the operation selects. If it is nil, every type counts as selected.
	Plan interface{ Selects(typeName string) bool }
}

func (r *Request) selects(typeName string) bool { return r.Plan == nil || r.Plan.Selects(typeName) }

// Session is the state of one response: a query, a mutation or one subscription event.
// The engine uses it both as the resolvers' context and as their Loader.
type Session struct {
	context.Context
	loader
	root         *Root
	caller       Caller
	viewer       Viewer
	budget       budget
	surveys      surveySet
	plugins      pluginsInUse
	subscription SubscriptionState
	historyReads *historyReads // nil until the first

	selectsFreshness, selectsPageInfo bool

	// These memoize what consecutive reads of plugin settings have in common.
	organization  *graph.Organization
	lastReasonKey reasonKey

	workspaceFetchedAt time.Time
}

// Summary is the metadata of a completed response.
type Summary struct {
	Validity cache.Validity
	Stale    bool
	State    SubscriptionState // for the next event
}

var sessionPool = sync.Pool{New: func() any { return new(Session) }}

// Begin returns a Session from a pool. The caller must call End.
func (r *Root) Begin(ctx context.Context, request Request) *Session {
	s := sessionPool.Get().(*Session)
	s.Context, s.root, s.caller, s.subscription, s.budget.limits = ctx, r, request.Caller, request.State, request.Limits
	s.viewer = request.Viewer
	s.selectsFreshness, s.selectsPageInfo = request.selects("Freshness"), request.selects("PageInfo")
	s.reader = r.cache.NewReader(ctx, request.Limits.Timeout, request.Viewer.Client)
	return s
}

// End must be called after the last resolver. It returns the Session to the pool.
func (s *Session) End() Summary {
	if s.budget.isWithinPairLimit() { // This is known only now, and an operation that exceeds the limit must cost no call.
		for _, keys := range s.surveys.unawaitedKeys {
			s.reader.Prefetch(keys)
		}
	}
	validity, isStale := s.reader.Close()
	summary := Summary{validity, isStale, s.subscription}
	*s = Session{budget: budget{settings: s.budget.settings[:0]}}
	sessionPool.Put(s)
	return summary
}

// StaleAt implements engine.Loader, so that each part of a deferred or batched response has its own stale extension.
func (s *Session) StaleAt() int64 { return s.reader.StaleAt() }

type sessionKey struct{}

// Value lets getSession find the Session through contexts that are derived from it.
func (s *Session) Value(key any) any {
	if key == (sessionKey{}) {
		return s
	}
	return s.Context.Value(key)
}

func getSession(ctx context.Context) *Session {
	if s, ok := ctx.(*Session); ok {
		return s
	}
	return ctx.Value(sessionKey{}).(*Session)
}

// readResource reads the caller's entry for args, with the TTL as its maximum age.
func (s *Session) readResource[P, V any](providerEnum graph.Provider, resource *cache.Resource[P, V], args cache.Args) (cache.Result[V], error) {
	partition, err := s.caller.getPartition(providerEnum)
	if err != nil {
		return cache.Result[V]{}, err
	}
	key := resource.Key(partition, args)
	return s.readKey(providerEnum, resource, &key)
}

// readKey returns an error exactly when there is no value. On a miss, it enqueues key and returns graph.ErrPending.
func (s *Session) readKey[P, V any](providerEnum graph.Provider, resource *cache.Resource[P, V], key *cache.Key) (cache.Result[V], error) {
	result, ok := resource.Get(s.reader, key)
	switch {
	case !ok:
		return result, s.enqueueKey(key)
	case result.Failed():
		return result, s.caller.translateError(providerEnum, result.Err)
	}
	return result, nil
}

// freshnessCallback sets Freshness.Stale if a value expires while its request waits for another read.
type freshnessCallback graph.Freshness

// MarkStale implements cache.StaleCallback.
func (c *freshnessCallback) MarkStale() bool {
	c.Stale = true
	return true
}

// setFreshness fills in freshness, which must not be part of a shared model, and tracks expiry.
func (s *Session) setFreshness(freshness *graph.Freshness, expiry cache.Expiry, fetchedAt graph.DateTime) {
	*freshness = graph.Freshness{FetchedAt: fetchedAt, Stale: expiry == cache.Expired}
	var callback cache.StaleCallback
	if s.selectsFreshness {
		callback = (*freshnessCallback)(freshness)
	}
	s.reader.TrackExpiry(expiry, callback)
}
