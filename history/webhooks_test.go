package history_test

import (
	"errors"
	"testing"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/testutil/databasetest"
)

func TestWebhookRows(t *testing.T) {
	t.Parallel()
	databasetest.ForEach(t, func(t *testing.T, database databasetest.Database) {
		store, key := openStore(t, database.URL, history.Options{}), history.WebhookKey{Account: "production", Name: "chat"}
		var events []history.Event
		for seconds := range 4 {
			events = append(events, history.Event{Kind: graph.EventKindConnectionChanged, ObservedAt: addSeconds(seconds)})
		}
		commit(t, store, readSource(t, store, newReasonKey(key.Account)), history.Change{Events: events})
		readWebhook := func(startTime time.Time) history.Webhook {
			row, err := store.ReadWebhook(t.Context(), key, startTime)
			requireNoError(t, err)
			return row
		}
		readAfter := func(cursor history.Cursor) []history.Event {
			return readPage(t, store, key.Account, history.Query{After: cursor, Limit: 10, OldestFirst: true}).Events
		}
		first, second := readWebhook(addSeconds(1)), readWebhook(addSeconds(9))
		pending := readAfter(second.Cursor)
		expectEqual(t, "the events since the first start time", len(pending), 3)

		first.Holder, first.Cursor, second.Holder = "first", pending[0].Cursor, "second"
		repeated := first
		requireNoError(t, store.WriteWebhook(t.Context(), &first, "first"))
		expectEqual(t, "a conflict", errors.Is(store.WriteWebhook(t.Context(), &second, "second"), history.ErrConflict), true)
		requireNoError(t, store.WriteWebhook(t.Context(), &repeated, "first"))
		expectEqual(t, "the row", readWebhook(startTime), repeated)

		requireNoError(t, store.RetainWebhooks(t.Context(), []history.WebhookKey{key}, time.Now()))
		requireNoError(t, store.Prune(t.Context(), addSeconds(9)))
		expectEqual(t, "the events after pruning", readAfter(history.Cursor{}), pending[1:])
		requireNoError(t, store.RetainWebhooks(t.Context(), nil, time.Now().Add(time.Hour)))
		requireNoError(t, store.Prune(t.Context(), addSeconds(9)))
		expectEqual(t, "the events without a webhook", len(readAfter(readWebhook(startTime).Cursor))+len(readAfter(history.Cursor{})), 0)
	})
}
