package recorder_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/provider"
	"switchboard/internal/testutil/databasetest"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/monitor"
	"switchboard/resolvers"
	"switchboard/server/clients"
	"switchboard/server/reload"
	"switchboard/upstream/simulator"
)

const (
	account = "main"
	// ttl is longer than the interval between two fetches, so at least one happens within it.
	ttl = resolvertest.DefaultTTL
)

var (
	firstKey    = simulator.ReasonKey("first")
	credentials = provider.Array[string]{firstKey, simulator.TurnZeroToken("first")}
	reasonCalls = simulator.Match{Provider: simulator.Reason}
)

// harness has a simulator and a database on a fake clock. The simulator has 3 Reasons and 3 plugins, each with one connection.
type harness struct {
	*testing.T
	*simulator.Simulator
	database databasetest.Database
	store    *history.Store
	pollRate float64
	replicas []*replica
	cursor   history.Cursor // of the last event that readNewEvents returned

	mu            sync.Mutex
	settingsCalls []settingsCall
}

type settingsCall struct {
	path string
	at   time.Time
}

// replica has its own cache, as without Redis.
type replica struct {
	root     *resolvers.Root
	accounts reload.Active[[]clients.Account]
	stop     func()
}

var smallConfig = simulator.Config{Services: 3, ConnectionsPerService: 1, Reasons: 3}

func runWithHarness(t *testing.T, config simulator.Config, test func(h *harness)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := &harness{T: t, Simulator: simulator.New(config), database: databasetest.NewSQLite(t), pollRate: 2}
		var err error
		if h.store, err = history.New(h.database.URL, history.Options{}); err != nil {
			t.Fatal(err)
		}
		defer func() {
			for _, r := range h.replicas {
				r.stop()
			}
			h.store.Close()
			synctest.Sleep(3 * time.Minute) // Detached fetches end.
		}()
		test(h)
	})
}

func (h *harness) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, path, isSettings := strings.Cut(r.URL.Path, "/plugins/"); isSettings {
		h.mu.Lock()
		h.settingsCalls = append(h.settingsCalls, settingsCall{path, time.Now()})
		h.mu.Unlock()
	}
	h.Simulator.ServeHTTP(w, r)
}

// takeSettingsCalls returns the calls since it was last called.
func (h *harness) takeSettingsCalls() (calls []settingsCall) {
	h.mu.Lock()
	defer h.mu.Unlock()
	calls, h.settingsCalls = h.settingsCalls, nil
	return calls
}

// startReplica returns after 10 s, when a small workspace has been polled.
func (h *harness) startReplica(credentials provider.Array[string]) *replica {
	r := &replica{root: resolvertest.NewInMemory(h.T, h)}
	r.root.History = h.store
	r.useCredentials(credentials)
	ctx, cancel := context.WithCancel(h.Context())
	var running sync.WaitGroup
	m := monitor.New(monitor.Options{Root: r.root, SettingsPollRate: h.pollRate, Timeout: 10 * time.Second})
	running.Go(func() { _ = m.Run(ctx, r.accounts.Current) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
	h.replicas = append(h.replicas, r)
	synctest.Sleep(10 * time.Second)
	return r
}

func (r *replica) useCredentials(credentials provider.Array[string]) {
	r.accounts.Set([]clients.Account{{Name: account, Credentials: credentials, Monitor: true, History: true}})
}

func (h *harness) readNewEvents() []history.Event {
	h.Helper()
	page, err := h.store.ReadPage(h.Context(), account, history.Query{After: h.cursor, Limit: 1000, OldestFirst: true})
	if err != nil {
		h.Fatal(err)
	}
	if len(page.Events) > 0 {
		h.cursor = page.Events[len(page.Events)-1].Cursor
	}
	return page.Events
}

// expectEvents waits for delay, and then requires exactly these new events, each as its kind and the last part of its subject's key.
func (h *harness) expectEvents(step string, delay time.Duration, expected ...string) []history.Event {
	h.Helper()
	synctest.Sleep(delay)
	events := h.readNewEvents()
	var got []string
	for _, event := range events {
		id := strings.ToLower(string(event.Provider))
		if parts := graph.SplitKey(event.SubjectKey); len(parts) > 1 {
			id, _, _ = strings.Cut(parts[len(parts)-1], "-u-") // A sign-in's id ends in the caller's marker.
		}
		got = append(got, fmt.Sprint(event.Kind, " ", id))
	}
	if !slices.Equal(got, expected) {
		h.Fatalf("%s: got the events %q, expected %q", step, got, expected)
	}
	return events
}

// expectChanges takes each change as "field before after".
func (h *harness) expectChanges(event history.Event, expected ...string) {
	h.Helper()
	var got []string
	for _, change := range event.Changes {
		got = append(got, fmt.Sprint(change.Field, " ", change.Before, " ", change.After))
	}
	if !slices.Equal(got, expected) {
		h.Errorf("%s has the changes\n%s\nexpected\n%s", event.Kind, strings.Join(got, "\n"), strings.Join(expected, "\n"))
	}
}

// expectInterval requires that event brackets changedAt, within maxWidth.
func (h *harness) expectInterval(event history.Event, changedAt time.Time, maxWidth time.Duration) {
	h.Helper()
	if from, to := event.PreviousObservedAt, event.ObservedAt; from.After(changedAt) || to.Before(changedAt.Add(-20*time.Millisecond)) || to.Sub(from) > maxWidth {
		h.Errorf("%s is from %v to %v, expected at most %v around %v", event.Kind, from, to, maxWidth, changedAt)
	}
}

func (h *harness) editSignIn(id string, edit func(*simulator.SignIn)) {
	h.EditSignIns(func(all []simulator.SignIn) []simulator.SignIn {
		edit(&all[slices.IndexFunc(all, func(s simulator.SignIn) bool { return s.ID == id })])
		return all
	})
}
