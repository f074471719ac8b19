package history_test

import (
	"encoding/json/jsontext"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"switchboard/graph"
	"switchboard/history"
)

func testCompareAndSet(t *testing.T, store *history.Store) {
	key := newReasonKey(t.Name())
	first, second := readSource(t, store, key), readSource(t, store, key)
	commit(t, store, first, history.Change{FetchedAt: addSeconds(1), State: jsontext.Value(`{}`), Subjects: map[string]history.Subject{
		"a": {State: jsontext.Value(`1`)}, "b\x00": {State: jsontext.Value(`"\u0000"`)},
	}})
	if err := store.Commit(t.Context(), second, history.Change{FetchedAt: addSeconds(2)}); !errors.Is(err, history.ErrConflict) {
		t.Fatalf("commit on an old version: %v, expected ErrConflict", err)
	}
	for _, change := range []history.Change{
		{FetchedAt: addSeconds(2)},
		{Subjects: map[string]history.Subject{"a": {State: jsontext.Value(`2`), Status: "CONNECTED", StatusSince: addSeconds(3).Add(time.Microsecond)}}},
		{FetchedAt: addSeconds(4), Removed: []string{"b\x00"}, Events: []history.Event{{Kind: "CONNECTION_REMOVED", ObservedAt: addSeconds(4)}}},
	} {
		commit(t, store, first, change)
		if err := store.ReadSource(t.Context(), second); err != nil {
			t.Fatal(err)
		}
		expectEqual(t, "the incrementally read source", second, first)
	}
	commit(t, store, second, history.Change{FetchedAt: addSeconds(6)})
	if err := store.Commit(t.Context(), first, history.Change{FetchedAt: addSeconds(5), Removed: []string{"a"}}); !errors.Is(err, history.ErrOlderFetch) {
		t.Fatalf("commit of an older fetch: %v, expected ErrOlderFetch", err)
	}
	expectEqual(t, "the stored source", readSource(t, store, key), &history.Source{
		SourceKey: key, Version: first.Version, FetchedAt: addSeconds(6), BaselineAt: addSeconds(1), State: jsontext.Value(`{}`),
		Subjects: map[string]history.Subject{"a": {State: jsontext.Value(`2`), Status: "CONNECTED", StatusSince: addSeconds(3)}},
	})
}

// testConcurrentWriters increments a counter from several replicas. Each increment is one event.
func testConcurrentWriters(t *testing.T, stores ...*history.Store) {
	const incrementsPerStore = 15
	var writers sync.WaitGroup
	for i, store := range stores {
		writers.Go(func() {
			source := &history.Source{SourceKey: newReasonKey(t.Name())}
			for count := 0; count < incrementsPerStore; {
				err := store.ReadSource(t.Context(), source)
				if err == nil {
					previous, _ := strconv.Atoi(string(source.State))
					next := strconv.Itoa(previous + 1)
					skewedTime := addSeconds(previous - 10*i)
					err = store.Commit(t.Context(), source, history.Change{
						State: jsontext.Value(next), Events: []history.Event{{Kind: graph.EventKindReasonChanged, ObservedAt: skewedTime, SubjectName: next}},
					})
				}
				if err == nil {
					count++
				} else if !errors.Is(err, history.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	events := readPage(t, stores[0], t.Name(), history.Query{Limit: 1000, OldestFirst: true}).Events
	expectEqual(t, "the number of events", len(events), incrementsPerStore*len(stores))
	for i, event := range events {
		expectEqual(t, "the counter", event.SubjectName, strconv.Itoa(i+1))
		if i > 0 && (event.Cursor.String() <= events[i-1].Cursor.String() || event.ObservedAt.Before(events[i-1].ObservedAt)) {
			t.Fatalf("%+v is out of order after %+v", event, events[i-1])
		}
	}
}

func testWorkspaces(t *testing.T, store *history.Store) {
	record := func(provider graph.Provider, workspaceID string, fetchedAt time.Time) {
		name := string(provider) + "/" + workspaceID
		commit(t, store, readSource(t, store, history.SourceKey{Account: t.Name(), Provider: provider, WorkspaceID: workspaceID}), history.Change{
			FetchedAt: fetchedAt, Events: []history.Event{{Kind: graph.EventKindSourceFailed, ObservedAt: startTime, SubjectName: name}},
			Subjects: map[string]history.Subject{name: {State: jsontext.Value(`{}`), StatusSince: addSeconds(1)}},
		})
	}
	record(graph.ProviderReason, "", time.Time{})
	record(graph.ProviderReason, "old", addSeconds(1))
	incomplete := readPage(t, store, t.Name(), history.Query{Providers: graph.AllProvider})
	expectEqual(t, "the times while a provider has no snapshot", []time.Time{incomplete.RecordedSince, incomplete.LastObservedAt}, []time.Time{{}, {}})
	record(graph.ProviderTurnzero, "", addSeconds(2))
	record(graph.ProviderReason, "new", addSeconds(3))
	record(graph.ProviderReason, "old", time.Time{}) // A late commit without a snapshot does not make it current again.

	expectedNames := []string{"REASON/", "REASON/new", "TURNZERO/"}
	page := readPage(t, store, t.Name(), history.Query{Limit: 10})
	expectEqual(t, "events", slices.Sorted(slices.Values(listNames(page.Events))), expectedNames)
	expectEqual(t, "RecordedSince and LastObservedAt", []time.Time{page.RecordedSince, page.LastObservedAt}, []time.Time{addSeconds(3), addSeconds(2)})
	statuses, err := store.ReadStatuses(t.Context(), t.Name())
	requireNoError(t, err)
	expectEqual(t, "statuses", slices.Sorted(maps.Keys(statuses)), expectedNames)
	workspaceID, err := store.ReadWorkspaceID(t.Context(), t.Name(), graph.ProviderReason)
	requireNoError(t, err)
	expectEqual(t, "the current workspace", workspaceID, "new")
}
