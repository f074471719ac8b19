package history_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/prometheus/client_golang/prometheus"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/testutil/databasetest"
)

var startTime = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func addSeconds(seconds int) time.Time { return startTime.Add(time.Duration(seconds) * time.Second) }

func openStore(t testing.TB, url string, options history.Options) *history.Store {
	t.Helper()
	store, err := history.New(url, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store
}

func readSource(t testing.TB, store *history.Store, key history.SourceKey) *history.Source {
	t.Helper()
	source := &history.Source{SourceKey: key}
	if err := store.ReadSource(t.Context(), source); err != nil {
		t.Fatal(err)
	}
	return source
}

func commit(t testing.TB, store *history.Store, source *history.Source, change history.Change) {
	t.Helper()
	if err := store.Commit(t.Context(), source, change); err != nil {
		t.Fatal(err)
	}
}

func expectEqual[T any](t testing.TB, description string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual, cmpopts.EquateComparable(history.Cursor{})); diff != "" {
		t.Fatalf("%s (-expected +actual):\n%s", description, diff)
	}
}

func newReasonKey(account string) history.SourceKey {
	return history.SourceKey{Account: account, Provider: graph.ProviderReason, WorkspaceID: "org_1"}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readPage(t testing.TB, store *history.Store, account string, query history.Query) history.Page {
	t.Helper()
	page, err := store.ReadPage(t.Context(), account, query)
	requireNoError(t, err)
	return page
}

func listNames(events []history.Event) (names []string) {
	for _, event := range events {
		names = append(names, event.SubjectName)
	}
	return names
}

// TestStore is the suite for both databases. Each subtest has its own account, and they share a database.
func TestStore(t *testing.T) {
	t.Parallel()
	databasetest.ForEach(t, func(t *testing.T, database databasetest.Database) {
		replicas := make([]*history.Store, 3)
		var connecting sync.WaitGroup
		for i := range replicas {
			replicas[i] = openStore(t, database.URL, history.Options{})
			connecting.Go(func() {
				if err := replicas[i].Connect(t.Context()); errors.Is(err, history.ErrUnusable) {
					t.Errorf("concurrent migration: %v", err)
				}
			})
		}
		connecting.Wait()
		store := replicas[0]
		t.Run("compare and set", func(t *testing.T) { testCompareAndSet(t, store) })
		t.Run("concurrent writers", func(t *testing.T) { testConcurrentWriters(t, replicas...) })
		t.Run("workspaces", func(t *testing.T) { testWorkspaces(t, store) })
		t.Run("filters", func(t *testing.T) { testFilters(t, store) })
		t.Run("failing writes", func(t *testing.T) { testFailingWrites(t, database) })
		t.Run("pruning", func(t *testing.T) { testPruning(t, store, database) })
		t.Run("later schema", func(t *testing.T) {
			database.Execute(t, `INSERT INTO history_migrations (version_id, is_applied) VALUES (999, true)`)
			err := openStore(t, database.URL, history.Options{}).Connect(t.Context())
			if !errors.Is(err, history.ErrUnusable) || !strings.Contains(err.Error(), "schema version is 999") {
				t.Errorf("Connect: %v, expected ErrUnusable with the version", err)
			}
		})
	})
}

func TestInMemory(t *testing.T) {
	t.Parallel()
	testCompareAndSet(t, openStore(t, history.MemoryURL, history.Options{}))
}

// testFailingWrites rejects a commit's last statements, as a full disk would.
func testFailingWrites(t *testing.T, database databasetest.Database) {
	var log strings.Builder
	store, registry := openStore(t, database.URL, history.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}), prometheus.NewRegistry()
	store.RegisterMetrics(registry)
	readUpMetric := func() float64 {
		families, err := registry.Gather()
		requireNoError(t, err)
		return families[len(families)-1].Metric[0].Gauge.GetValue()
	}
	source := readSource(t, store, newReasonKey(t.Name()))
	change := history.Change{
		FetchedAt: startTime, Subjects: map[string]history.Subject{"a": {State: []byte(`1`)}},
		Events: []history.Event{{Kind: graph.EventKindReasonAdded, ObservedAt: startTime, SubjectName: "a"}},
	}
	database.Execute(t, `ALTER TABLE history_subjects RENAME TO renamed`)
	for range 2 {
		if store.Commit(t.Context(), source, change) == nil {
			t.Fatal("Commit succeeded without history_subjects")
		}
	}
	expectEqual(t, "events after the failure", len(readPage(t, store, t.Name(), history.Query{Limit: 10}).Events), 0)
	expectEqual(t, "switchboard_history_up", readUpMetric(), 0)

	database.Execute(t, `ALTER TABLE renamed RENAME TO history_subjects`)
	commit(t, store, source, change)
	expectEqual(t, "events after the recovery", listNames(readPage(t, store, t.Name(), history.Query{Limit: 10}).Events), []string{"a"})
	expectEqual(t, "switchboard_history_up", readUpMetric(), 1)
	expectEqual(t, "log lines", strings.Count(log.String(), "\n"), 2)
}

func TestEventIDsDifferBetweenAccountsAndDatabases(t *testing.T) {
	t.Parallel()
	ids := map[string]bool{}
	for range 2 {
		store := openStore(t, history.MemoryURL, history.Options{})
		for _, account := range []string{"a", "b"} {
			commit(t, store, readSource(t, store, newReasonKey(account)), history.Change{Events: []history.Event{{Kind: graph.EventKindReasonAdded, ObservedAt: startTime}}})
			ids[readPage(t, store, account, history.Query{Limit: 1}).Events[0].Cursor.String()] = true
		}
	}
	expectEqual(t, "distinct ids", len(ids), 4)
}

func TestHangingDatabaseFailsReadsWithoutWaiting(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0") // It never accepts, so the handshake gets no response.
	requireNoError(t, err)
	defer listener.Close()
	store := openStore(t, "postgres://user:secret@"+listener.Addr().String()+"/history", history.Options{})
	if _, err := store.ReadEnd(t.Context(), "a"); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, history.ErrUnusable) {
		t.Fatalf("ReadEnd: %v, expected a timeout", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(time.Second, cancel).Stop()
	if _, err := store.ReadPage(ctx, "a", history.Query{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("ReadPage: %v, expected the poll's timeout", err)
	}
}

func TestErrorsOmitThePassword(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	requireNoError(t, listener.Close())
	address := listener.Addr().String()
	for _, url := range []string{
		"postgres://user:hunter2@" + address + "/history",
		"postgres://user@" + address + "/history?password=hunter2",
		"postgres://user:hunter2@" + address + "/history?sslmode=wrong",
		"postgres://user:hunter2%zz@" + address,
		"postgres://user:a/hunter2@" + address,
		"postgres://user:a#hunter2@" + address,
		"postgres://" + address + "/hunter2@" + address, // The password "PORT/hunter2", and the next with a "?".
		"postgres://" + address + "?hunter2@" + address,
		"postgres:user:hunter2@" + address,
		"mysql://user:hunter2@" + address,
		"host=127.0.0.1 password=hunter2",
	} {
		store, err := history.New(url, history.Options{})
		if err == nil {
			_, err = store.ReadEnd(t.Context(), "a")
			store.Close()
		}
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v, expected an error without the password", url, err)
		}
	}
}
