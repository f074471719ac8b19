package history_test

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/testutil/databasetest"
)

var sampleIDs = []string{"a", "b", "c", "ü'\x00", ""}

func pickOne[T any](rng *rand.Rand, values []T) T { return values[rng.IntN(len(values))] }

// pickCondition usually returns nil. Otherwise it returns up to three of values, which may repeat.
func pickCondition[T any](rng *rand.Rand, values []T) []T {
	if rng.IntN(3) > 0 {
		return nil
	}
	picked := []T{}
	for range min(rng.IntN(10), 3) {
		picked = append(picked, pickOne(rng, values))
	}
	return picked
}

// recordRandomEvents commits three events for each second from startTime, and returns them without their cursors.
func recordRandomEvents(t *testing.T, store *history.Store, rng *rand.Rand, account string, secondCount int) (recorded []history.Event) {
	sources := []*history.Source{
		readSource(t, store, newReasonKey(account)), readSource(t, store, history.SourceKey{Account: account, Provider: graph.ProviderTurnzero}),
	}
	for second := range secondCount {
		source, events := pickOne(rng, sources), make([]history.Event, 3)
		for i := range events {
			events[i] = history.Event{
				Provider: source.Provider, Kind: pickOne(rng, graph.AllEventKind[:4]), ObservedAt: addSeconds(second), PreviousObservedAt: addSeconds(second - 1),
				SubjectName: strconv.Itoa(len(recorded) + i), SubjectKey: pickOne(rng, sampleIDs), ServiceID: pickOne(rng, sampleIDs), ReasonID: pickOne(rng, sampleIDs),
				Changes: []history.FieldChange{{Field: "name", After: jsontext.Value(`""`)}},
			}
			if ids := pickCondition(rng, sampleIDs[:4]); ids != nil {
				events[i].AffectedReasons = []history.AffectedReason{}
				for _, id := range ids {
					events[i].AffectedReasons = append(events[i].AffectedReasons, history.AffectedReason{ReasonID: id, Name: id, Own: true})
				}
			}
		}
		commit(t, store, source, history.Change{FetchedAt: addSeconds(second), Events: events})
		recorded = append(recorded, events...)
	}
	return recorded
}

// testFilters compares the pages and counts of random queries with Filter.Matches over the whole log.
func testFilters(t *testing.T, store *history.Store) {
	const secondCount = 30
	rng := rand.New(rand.NewPCG(1, 2))
	recordRandomEvents(t, store, rng, "another account", 3)
	recorded := recordRandomEvents(t, store, rng, t.Name(), secondCount)
	pickTime := func() *time.Time {
		if rng.IntN(3) > 0 {
			return nil
		}
		return new(pickOne(rng, []time.Time{addSeconds(rng.IntN(secondCount)), addSeconds(rng.IntN(secondCount)).Add(1), {}, startTime.AddDate(7000, 0, 0)}))
	}
	matchCount := 0
	for range 120 {
		query := history.Query{
			Kinds: pickCondition(rng, graph.AllEventKind[:5]), Providers: pickCondition(rng, graph.AllProvider), Since: pickTime(), Until: pickTime(),
			SubjectKeys: pickCondition(rng, sampleIDs), ServiceIDs: pickCondition(rng, sampleIDs), ReasonIDs: pickCondition(rng, sampleIDs),
			Limit: 1 + rng.IntN(30), OldestFirst: rng.IntN(2) == 0,
		}
		expected := slices.DeleteFunc(slices.Clone(recorded), func(e history.Event) bool { return !query.Matches(&e) })
		if !query.OldestFirst {
			slices.Reverse(expected)
		}
		actual := []history.Event{}
		var page history.Page
		for hasNext := true; hasNext; hasNext = page.HasNext {
			page = readPage(t, store, t.Name(), query)
			expectEqual(t, "the page's length", len(page.Events), min(query.Limit, len(expected)-len(actual)))
			for _, event := range page.Events {
				query.After, _ = history.ParseCursor(event.Cursor.String())
				event.Cursor = history.Cursor{}
				actual = append(actual, event)
			}
		}
		expectEqual(t, fmt.Sprintf("the events of %+v", query), actual, expected)
		count, err := store.CountEvents(t.Context(), t.Name(), query.Filter, page.End)
		requireNoError(t, err)
		expectEqual(t, fmt.Sprintf("the count of %+v", query), count, len(expected))
		matchCount += count
	}
	if matchCount < 1000 {
		t.Errorf("the queries matched only %d events", matchCount)
	}

	foreignCursor := readPage(t, store, "another account", history.Query{Limit: 1}).Events[0].Cursor
	if _, err := store.ReadPage(t.Context(), t.Name(), history.Query{After: foreignCursor}); !errors.Is(err, history.ErrCursorExpired) {
		t.Errorf("another account's cursor: %v, expected ErrCursorExpired", err)
	}
}

// testPruning deletes the events of every account.
func testPruning(t *testing.T, store *history.Store, database databasetest.Database) {
	recordRandomEvents(t, store, rand.New(rand.NewPCG(3, 4)), t.Name(), 80)
	all := readPage(t, store, t.Name(), history.Query{Limit: 1000, OldestFirst: true}).Events
	const prunedCount = 3 * 75 // more than one batch
	requireNoError(t, store.Prune(t.Context(), addSeconds(75)))

	page := readPage(t, store, t.Name(), history.Query{Limit: 1000, OldestFirst: true})
	expectEqual(t, "the remaining events", page.Events, all[prunedCount:])
	expectEqual(t, "RecordedSince", page.RecordedSince, addSeconds(74).Add(time.Millisecond))
	for _, test := range []struct {
		query    history.Query
		expected error
	}{
		{history.Query{After: all[prunedCount-2].Cursor, OldestFirst: true}, history.ErrCursorExpired},
		{history.Query{After: all[prunedCount-1].Cursor, OldestFirst: true}, nil},
		{history.Query{After: all[0].Cursor, OldestFirst: true, Since: new(addSeconds(75))}, nil},
		{history.Query{After: all[prunedCount-1].Cursor}, history.ErrCursorExpired},
		{history.Query{After: all[prunedCount].Cursor}, nil},
	} {
		if _, err := store.ReadPage(t.Context(), t.Name(), test.query); !errors.Is(err, test.expected) {
			t.Errorf("%+v: %v, expected %v", test.query, err, test.expected)
		}
	}

	requireNoError(t, store.Prune(t.Context(), addSeconds(1000)))
	var rowCount int
	requireNoError(t, database.Open(t).QueryRow(`SELECT (SELECT count(*) FROM history_events) + (SELECT count(*) FROM history_event_terms)`).Scan(&rowCount))
	expectEqual(t, "the remaining rows", rowCount, 0)
}
