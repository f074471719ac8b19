package resolvers

import (
	"context"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/resolvers/internal/catalog"
)

// SubscriptionState is what a subscriber received in its previous event. Subscribers with equal states get the same next event.
//
// A subscription is executed again, in a new Session, whenever its inputs may have changed.
// Each execution yields at most one event, so every event has its own batches, limits and timeout.
type SubscriptionState struct {
	// Live is true for a `live` subscription. The server then sets Fingerprint to a hash of its last response.
	Live        bool
	Fingerprint uint64

	isStarted    bool
	sources      provider.Array[sourceSnapshot]
	filterErrors string // the messages of collectFilterErrors
	events       eventPosition
}

type sourceSnapshot struct {
	state   graph.SourceState
	failure graph.Code
	list    *catalog.Snapshot
}

var errSubscriptionExceedsCache = graph.Errorf(graph.CodeTooCostly,
	"The gateway's cache has no room for another subscription's list of connections. Try again later, or have the operator raise --cache-size.")

// RetainState counts the memory of state in the cache's size until ReleaseState, which must follow even after an error.
// The error means that subscriptions retain more than their share of the cache.
func (r *Root) RetainState(state *SubscriptionState) (err *graph.Error) {
	for _, source := range state.sources {
		if source.list != nil && !r.cache.RetainBlock(source.list) {
			err = errSubscriptionExceedsCache
		}
	}
	return err
}

// ReleaseState undoes one RetainState.
func (r *Root) ReleaseState(state *SubscriptionState) {
	for _, source := range state.sources {
		if source.list != nil {
			r.cache.ReleaseBlock(source.list)
		}
	}
}

func (subscriptionResolver) ConnectionUpdates(ctx context.Context, input *graph.ConnectionFilter) (<-chan *graph.ConnectionUpdate, error) {
	filter, providers, err := catalog.NewConnectionFilter(input)
	if err != nil {
		return nil, err
	}
	if len(providers) == 0 { // No provider would ever check this stream's credential.
		return nil, graph.Errorf(graph.CodeBadUserInput,
			"The filter leaves no provider to watch. Name one in `providers`, and give only conditions that its connections can meet.")
	}
	s := getSession(ctx)
	sources, err := s.readSources(providers)
	if err != nil {
		return nil, err
	}
	for _, source := range sources {
		if source.state != graph.SourceStateFailed {
			continue
		}
		if code := source.err.Code; code == graph.CodeUnauthenticated || code == graph.CodeCredentialRejected || s.caller.getAccess(source.provider).AuthError != nil {
			return nil, source.err // An authentication failure ends the stream.
		}
	}

	changes, hasChanged := s.advanceSubscription(sources, filter)
	s.subscription.restoreLists(sources, filter.CanBeUndecided)
	filterErrors, err := s.collectFilterErrors(sources, filter)
	if err != nil {
		return nil, err
	}
	if haveErrorsChanged := s.subscription.recordFilterErrors(filterErrors); !hasChanged && !haveErrorsChanged {
		return newEventChannel[*graph.ConnectionUpdate](), nil
	}
	s.subscription.restoreLists(sources, func(graph.Provider) bool { return true })
	page, err := s.buildConnectionPage(sources, filter, catalog.PageArgs{})
	if err != nil {
		return nil, err
	}
	return newEventChannel(&graph.ConnectionUpdate{Connections: page.Nodes, Changes: changes, Sources: page.Sources}), append(collectSourceFailures(sources), filterErrors...).OrNil()
}

// newEventChannel returns a closed channel with at most one event, in the type that gqlgen's subscription resolvers return.
func newEventChannel[T any](values ...T) <-chan T {
	channel := make(chan T, len(values))
	for _, value := range values {
		channel <- value
	}
	close(channel)
	return channel
}

// recordFilterErrors reports whether the errors from collectFilterErrors have changed, which causes an event even if the list has not.
func (s *SubscriptionState) recordFilterErrors(filterErrors graph.Partial) (hasChanged bool) {
	previous := s.filterErrors
	s.filterErrors = ""
	for _, failure := range filterErrors {
		s.filterErrors += failure.Err.Message
	}
	return s.filterErrors != previous
}

// advanceSubscription compares sources with the previous snapshots, and replaces those. A failed source keeps its previous snapshot.
func (s *Session) advanceSubscription(sources []source, filter catalog.Filter) (changes []*graph.ConnectionChange, hasChanged bool) {
	hasChanged, s.subscription.isStarted = !s.subscription.isStarted, true
	for i := range sources {
		source, previous := &sources[i], s.subscription.sources[i]
		current := sourceSnapshot{state: source.state}
		if source.list != nil {
			current.list = source.list.Snapshot
		}
		if source.state == graph.SourceStateFailed {
			current.failure = source.err.Code
		}
		switch {
		case previous.list == nil:
		case current.list != nil:
			changes = append(changes, source.list.DiffSnapshot(previous.list, filter)...)
		case current.failure != graph.CodeForbidden: // An outage must not look like a removal, but a 403 is never served from old data.
			current.list = previous.list
			s.reader.TrackExpiry(cache.Expired, nil)
		}
		hasChanged = hasChanged || current.state != previous.state || current.failure != previous.failure
		s.subscription.sources[i] = current
	}
	return changes, hasChanged || len(changes) > 0
}

// restoreLists gives each failed source for which isNeeded is true its previous list. That is costly if the list has been evicted.
func (s *SubscriptionState) restoreLists(sources []source, isNeeded func(graph.Provider) bool) {
	for i := range sources {
		if snapshot := s.sources[i].list; sources[i].list == nil && snapshot != nil && isNeeded(sources[i].provider) {
			sources[i].list = snapshot.RestoreList()
		}
	}
}

// Live always yields the Query. The server suppresses a response that equals the previous one.
func (subscriptionResolver) Live(ctx context.Context) (<-chan *graph.Query, error) {
	s := getSession(ctx)
	s.subscription.Live = false // An error here must end the stream, not become one of its events.
	if err := s.caller.requireAnyCredential(graph.AllProvider); err != nil {
		return nil, err
	}
	if err := s.caller.getAuthError(); err != nil {
		return nil, err
	}
	s.subscription.Live = true
	return newEventChannel(&graph.Query{}), nil
}
