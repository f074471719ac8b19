package resolvers

import (
	"cmp"
	"context"
	"errors"
	"time"

	"switchboard/graph"
	"switchboard/history"
)

const (
	// historyRetryDelay is when a subscription repeats a failed read of history.
	historyRetryDelay = time.Second
	// One response may read maxHistoryWeight events. A read counts as at least minReadWeight, which limits their number.
	maxHistoryWeight, minReadWeight = 10_000, 100
)

var (
	errHistoryDisabled = graph.Errorf(graph.CodeHistoryDisabled,
		"This caller has no history. Use a gateway key or an OIDC token of an account that has `history: true` in the clients file.")
	errHistoryUnavailable = graph.Errorf(graph.CodeHistoryUnavailable,
		"The history database is unavailable. Try again shortly; the gateway's log has the cause.")
	errCursorExpired = graph.Errorf(graph.CodeCursorExpired,
		"The events after this cursor were pruned, or the cursor is from another account or database. Start again without `after`.")
)

// historyReads are one response's reads of its account's history. They are never cached, so no response is older than the log.
type historyReads struct {
	byKey  map[any]any // Each value is a *historyRead[V].
	weight int
}

type historyRead[V any] struct {
	externalRead
	value V
	err   error
}

// requireHistory returns an error unless the caller has history. It must precede each read, so that no change is missed.
func (s *Session) requireHistory() error {
	switch {
	case s.caller.HistoryAccount == "":
		return cmp.Or[error](s.caller.getAuthError(), errHistoryDisabled)
	case s.historyReads == nil:
		s.historyReads = &historyReads{byKey: map[any]any{}}
		s.reader.WatchExternal(s.root.History.Watch(s.caller.HistoryAccount))
	}
	return nil
}

// readHistory returns the result of load, which runs in the background, once for each key. Until then it returns graph.ErrPending.
// eventCount is the most events that load returns.
func (s *Session) readHistory[V any](key any, eventCount int, load func(ctx context.Context, store *history.Store, account string) (V, error)) (zero V, _ error) {
	if err := s.requireHistory(); err != nil {
		return zero, err
	}
	read, exists := s.historyReads.byKey[key].(*historyRead[V])
	if !exists {
		weight := max(eventCount, minReadWeight)
		s.historyReads.weight += weight
		if err := checkLimit(s.historyReads.weight, maxHistoryWeight, "events in one response, where each read of history counts as at least 100", ""); err != nil {
			return zero, err
		}
		store, account := s.root.History, s.caller.HistoryAccount          // load may outlive the Session.
		read = &historyRead[V]{weight: weight, err: errHistoryUnavailable} // err remains if load panics.
		read.load = func(ctx context.Context) { read.value, read.err = load(ctx, store, account) }
		s.historyReads.byKey[key] = read
	}
	switch {
	case !read.isDone():
		return zero, s.enqueueExternal(&read.externalRead)
	case errors.Is(read.err, history.ErrCursorExpired):
		return zero, errCursorExpired
	case read.err != nil:
		s.reader.RecheckAfter(historyRetryDelay)
		return zero, errHistoryUnavailable
	}
	return read.value, nil
}

func (serviceConnectionResolver) StatusSince(ctx context.Context, connection *graph.ServiceConnection) (*graph.DateTime, error) {
	return getSession(ctx).readStatusSince(connection.Key, connection.Status)
}

func (turnZeroConnectionResolver) StatusSince(ctx context.Context, connection *graph.TurnZeroConnection) (*graph.DateTime, error) {
	return getSession(ctx).readStatusSince(connection.Key, connection.Status)
}

type statusesKey struct{}

// readStatusSince returns nil until the change to status is recorded. All the connections of a response share one read.
func (s *Session) readStatusSince(connectionKey string, status graph.ConnectionStatus) (*graph.DateTime, error) {
	if s.caller.HistoryAccount == "" {
		return nil, nil
	}
	subjects, err := s.readHistory(statusesKey{}, 0, func(ctx context.Context, store *history.Store, account string) (map[string]history.Subject, error) {
		return store.ReadStatuses(ctx, account)
	})
	if subject := subjects[connectionKey]; subject.Status == status {
		return newOptionalDateTime(subject.StatusSince), nil
	}
	return nil, err
}

func newOptionalDateTime(t time.Time) *graph.DateTime {
	if t.IsZero() {
		return nil
	}
	return new(graph.NewDateTime(t))
}
