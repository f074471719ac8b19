package resolvers

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"strings"
	"time"

	"switchboard/graph"
	"switchboard/history"
)

const (
	maxEventsPerPage = 1000
	maxFilterIDs     = 1000
)

// pageKey and countKey identify a read of history in one response.
type (
	pageKey struct {
		query string // JSON
		after history.Cursor
	}
	countKey struct{ page pageKey }
)

func (queryResolver) Events(ctx context.Context, input *graph.EventFilter, first int, after *string, orderBy graph.EventOrder) (*graph.EventPage, error) {
	s := getSession(ctx)
	if first < 0 || first > maxEventsPerPage {
		return nil, graph.Errorf(graph.CodeBadUserInput, "`first` is %d, but must be between 0 and %d.", first, maxEventsPerPage)
	}
	filter, cursor, err := s.parseEventArguments(input, after)
	if err != nil {
		return nil, err
	}
	query := history.Query{Filter: filter, After: cursor, Limit: first, OldestFirst: orderBy == graph.EventOrderOldestFirst}
	text, err := json.Marshal([]any{filter, first, orderBy}, json.FormatNilSliceAsNull(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	key := pageKey{string(text), cursor}
	stored, err := s.readHistory(key, first, func(ctx context.Context, store *history.Store, account string) (history.Page, error) {
		return store.ReadPage(ctx, account, query)
	})
	if err == nil {
		err = s.budget.chargeScan(scansPerEdge * len(stored.Events))
	}
	if err != nil {
		return nil, err
	}

	page := &graph.EventPage{
		Nodes:         make([]*graph.Event, len(stored.Events)),
		PageInfo:      graph.PageInfo{HasNextPage: stored.HasNext, HasPreviousPage: cursor != history.Cursor{}},
		RecordedSince: newOptionalDateTime(stored.RecordedSince), LastObservedAt: newOptionalDateTime(stored.LastObservedAt),
		Count: func() (int, error) {
			return s.readHistory(countKey{key}, 0, func(ctx context.Context, store *history.Store, account string) (int, error) {
				return store.CountEvents(ctx, account, filter, stored.End)
			})
		},
	}
	for i := range stored.Events {
		page.Nodes[i] = newEvent(&stored.Events[i])
	}
	if len(page.Nodes) > 0 {
		s.setPageCursors(&page.PageInfo, newEventCursors(page), len(page.Nodes))
	} else if query.OldestFirst && !stored.HasNext && stored.End != (history.Cursor{}) {
		page.PageInfo.EndCursor = new(stored.End.String()) // A client can continue from here even if the log is empty.
	}
	return page, nil
}

func newEventCursors(page *graph.EventPage) graph.Cursors {
	return func(i int) string { return page.Nodes[i].ID }
}

func (eventPageResolver) Edges(ctx context.Context, page *graph.EventPage) ([]*graph.EventEdge, error) {
	return buildEdges(ctx, page.Nodes, newEventCursors(page), func(cursor string, node *graph.Event) graph.EventEdge {
		return graph.EventEdge{Cursor: cursor, Node: node}
	})
}

// TotalCount has a resolver so that only an operation that selects it pays for the count.
func (eventPageResolver) TotalCount(_ context.Context, page *graph.EventPage) (int, error) {
	return page.Count()
}

// parseEventArguments validates the arguments that the query and the subscription share. A blank after is the zero Cursor.
// The filter excludes each provider for which the account no longer has a credential.
func (s *Session) parseEventArguments(input *graph.EventFilter, after *string) (filter history.Filter, cursor history.Cursor, _ error) {
	if err := s.requireHistory(); err != nil {
		return filter, cursor, err
	}
	if after != nil && strings.TrimSpace(*after) != "" {
		var ok bool
		if cursor, ok = history.ParseCursor(strings.TrimSpace(*after)); !ok {
			return filter, cursor, graph.NewInputError("cursor", *after, "is not an event's id", "Pass the `id` of an event, or a page's `endCursor`")
		}
	}
	if input == nil {
		input = &graph.EventFilter{}
	}
	if count := len(input.SubjectKeys) + len(input.ServiceIds) + len(input.ReasonIds); count > maxFilterIDs {
		return filter, cursor, graph.Errorf(graph.CodeBadUserInput, "The filter has %d keys and ids, but may have at most %d.", count, maxFilterIDs)
	}
	filter = history.Filter{
		Kinds: input.Kinds, Providers: []graph.Provider{}, Since: parseTimeBound(input.Since), Until: parseTimeBound(input.Until),
		SubjectKeys: input.SubjectKeys, ServiceIDs: input.ServiceIds, ReasonIDs: input.ReasonIds,
	}
	for _, providerEnum := range graph.AllProvider {
		if s.caller.getAccess(providerEnum).Partition != nil && (input.Providers == nil || slices.Contains(input.Providers, providerEnum)) {
			filter.Providers = append(filter.Providers, providerEnum)
		}
	}
	return filter, cursor, nil
}

func parseTimeBound(input *graph.DateTime) *time.Time {
	if input == nil {
		return nil
	}
	t, _ := input.Time() // An input was validated when it was coerced.
	return &t
}

func newEvent(stored *history.Event) *graph.Event {
	event := &graph.Event{
		ID: stored.Cursor.String(), Kind: stored.Kind, Provider: stored.Provider,
		ObservedAt: graph.NewDateTime(stored.ObservedAt), PreviousObservedAt: newOptionalDateTime(stored.PreviousObservedAt),
		SubjectKey: newOptionalString(stored.SubjectKey), SubjectName: stored.SubjectName, ServiceID: newOptionalString(stored.ServiceID),
		Changes: make([]*graph.FieldChange, len(stored.Changes)),
	}
	for i, change := range stored.Changes {
		event.Changes[i] = &graph.FieldChange{Field: change.Field, Before: newOptionalJSON(change.Before), After: newOptionalJSON(change.After)}
	}
	if stored.AffectedReasons != nil {
		event.AffectedReasons = make([]*graph.AffectedReason, len(stored.AffectedReasons))
	}
	for i, reason := range stored.AffectedReasons {
		event.AffectedReasons[i] = &graph.AffectedReason{ReasonID: reason.ReasonID, Name: reason.Name, Own: reason.Own}
	}
	return event
}

func newOptionalString(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func newOptionalJSON(value jsontext.Value) *graph.JSON {
	if len(value) == 0 {
		return nil
	}
	return new(graph.JSON(value))
}

// eventPosition is the progress of Subscription.events. It is all that a subscriber holds, however far behind it is.
type eventPosition struct {
	isStarted bool
	// cursor is the last event that was sent or filtered out. batchAfter is the key of the history.Batch with the next one.
	cursor, batchAfter history.Cursor
}

type (
	pollKey  struct{}
	batchKey history.Cursor
)

// closedChannel makes a subscription execute again at once.
var closedChannel = newEventChannel[struct{}]()

// Events yields the next matching event of one batch. It reads the database only for a batch that no other subscriber has read.
func (subscriptionResolver) Events(ctx context.Context, input *graph.EventFilter, after *string) (<-chan *graph.Event, error) {
	s := getSession(ctx)
	filter, cursor, err := s.parseEventArguments(input, after)
	if err != nil {
		return nil, err
	}
	position := &s.subscription.events
	if !position.isStarted {
		if *position, err = s.findStartPosition(cursor); err != nil {
			return nil, err
		}
	}
	batch, err := s.readNextBatch(position)
	switch {
	case errors.Is(err, errHistoryUnavailable): // An outage only delays the events of a stream that has started.
	case err != nil:
		return nil, err
	}

	var events []*graph.Event
	if batch != nil && position.cursor.IsBefore(batch.End) {
		index := slices.IndexFunc(batch.Events, func(e history.Event) bool { return position.cursor.IsBefore(e.Cursor) && filter.Matches(&e) })
		if index >= 0 {
			events = append(events, newEvent(&batch.Events[index]))
		}
		if index >= 0 && index < len(batch.Events)-1 {
			position.cursor = batch.Events[index].Cursor
		} else {
			position.cursor, position.batchAfter = batch.End, batch.End
		}
		if end, _ := s.root.History.GetEnd(s.caller.HistoryAccount); position.cursor.IsBefore(end) {
			s.reader.WatchExternal(closedChannel)
		}
	}
	return newEventChannel(events...), nil
}

// findStartPosition returns the position at cursor or, if that is zero, at the end of the log.
func (s *Session) findStartPosition(cursor history.Cursor) (eventPosition, error) {
	end, ok := s.root.History.GetEnd(s.caller.HistoryAccount)
	if !ok || cursor == (history.Cursor{}) || !cursor.IsInLogOf(end) { // Another replica may have appended to the log, or created it, since the last poll.
		var err error
		if end, err = s.readHistory(pollKey{}, 0, func(ctx context.Context, store *history.Store, account string) (history.Cursor, error) {
			return store.ReadEnd(ctx, account)
		}); err != nil {
			return eventPosition{}, err
		}
	}
	cursor = cmp.Or(cursor, end)
	return eventPosition{isStarted: true, cursor: cursor, batchAfter: cursor}, nil
}

// readNextBatch returns the batch that has the event after position.cursor, or nil if there is no such event yet.
func (s *Session) readNextBatch(position *eventPosition) (*history.Batch, error) {
	store, account := s.root.History, s.caller.HistoryAccount
	switch end, ok := store.GetEnd(account); {
	case !ok:
		return nil, errHistoryUnavailable
	case !position.cursor.IsInLogOf(end): // The database was recreated, or a reload gave the caller another account.
		return nil, errCursorExpired
	case !position.cursor.IsBefore(end):
		return nil, nil
	}
	if batch := store.GetBatch(account, position.batchAfter); batch != nil && position.cursor.IsBefore(batch.End) {
		return batch, nil
	}
	after := position.cursor
	position.batchAfter = after
	return s.readHistory(batchKey(after), 0, func(ctx context.Context, store *history.Store, account string) (*history.Batch, error) {
		return store.ReadBatch(ctx, account, after)
	})
}
