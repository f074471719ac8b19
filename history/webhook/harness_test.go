package webhook_test

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/history/webhook"
	"switchboard/internal/testutil/databasetest"
	"switchboard/server/reload"
)

const (
	account = "main"
	secret  = "whsec_c2VjcmV0LW1hcmtlci1zZWNyZXQtbWFya2Vy"

	broken    = graph.EventKindConnectionBroken
	recovered = graph.EventKindConnectionRecovered
	changed   = graph.EventKindConnectionChanged
)

// newConfig returns a standard webhook whose URL's path is /name.
func newConfig(name string) webhook.Config {
	return webhook.Config{Account: account, Name: name, URL: "http://url-marker.test/" + name, Secret: secret, Format: webhook.Standard}
}

type request struct {
	path       string
	header     http.Header
	body       []byte
	receivedAt time.Time
	message    struct {
		Text string `json:"text"`
		Type string `json:"type"`
		Data struct {
			SubjectName string `json:"subjectName"`
		} `json:"data"`
	}
}

// harness is a database, a receiver and replicas, on a fake clock. No Store polls, so that days pass quickly.
type harness struct {
	*testing.T
	database databasetest.Database
	store    *history.Store
	source   *history.Source
	sender   *webhook.Sender
	configs  reload.Active[[]webhook.Config]
	replicas []*replica

	mu       sync.Mutex
	respond  http.HandlerFunc
	requests []request
	logs     bytes.Buffer
}

type replica struct {
	store    *history.Store
	registry *prometheus.Registry
	stop     func()
}

func runWithHarness(t *testing.T, test func(h *harness)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := &harness{T: t, database: databasetest.NewSQLite(t), source: &history.Source{Account: account, Provider: graph.ProviderReason, WorkspaceID: "org_1"}}
		h.store, h.sender = h.openStore(), webhook.NewSender(httptest.NewTestServer(t, h).Client().Transport)
		h.setStatus(http.StatusNoContent)
		h.requireNoError(h.store.Connect(t.Context()))
		test(h)
		if logs := h.getLogs(); strings.Contains(logs, "url-marker") || strings.Contains(logs, secret[len("whsec_"):]) {
			t.Errorf("the log has a URL or a secret:\n%s", logs)
		}
	})
}

func (h *harness) requireNoError(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func expectEqual[T any](t testing.TB, description string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Fatalf("%s (-expected +actual):\n%s", description, diff)
	}
}

func (h *harness) openStore() *history.Store {
	store, err := history.New(h.database.URL, history.Options{})
	h.requireNoError(err)
	h.Cleanup(store.Close)
	return store
}

func (h *harness) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	received := request{path: r.URL.Path, header: r.Header, receivedAt: time.Now()}
	received.body, _ = io.ReadAll(r.Body)
	if err := json.Unmarshal(received.body, &received.message); err != nil {
		h.Error(err)
	}
	h.mu.Lock()
	h.requests = append(h.requests, received)
	respond := h.respond
	h.mu.Unlock()
	respond(w, r)
}

func (h *harness) Write(line []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.logs.Write(line)
}

func (h *harness) getLogs() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.logs.String()
}

func (h *harness) setHandler(respond http.HandlerFunc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.respond = respond
}

func (h *harness) setStatus(status int) {
	h.setHandler(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
}

// setLatency makes the receiver accept each request after latency.
func (h *harness) setLatency(latency time.Duration) {
	h.setHandler(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(latency):
		case <-r.Context().Done():
		}
	})
}

func (h *harness) setConfigs(configs ...webhook.Config) {
	synctest.Sleep(time.Millisecond) // Earlier events are in the past.
	h.configs.Set(configs)
	synctest.Wait()
}

func (h *harness) startReplica() *replica {
	r := &replica{store: h.openStore(), registry: prometheus.NewRegistry()}
	dispatcher := webhook.NewDispatcher(r.store, h.sender, slog.New(slog.NewTextHandler(h, nil)))
	r.registry.MustRegister(dispatcher)
	ctx, cancel := context.WithCancel(h.Context())
	var group sync.WaitGroup
	group.Go(func() { dispatcher.Run(ctx, h.configs.Current) })
	r.stop = func() {
		cancel()
		group.Wait()
	}
	h.Cleanup(r.stop)
	h.replicas = append(h.replicas, r)
	synctest.Wait()
	return r
}

// start runs one replica with configs.
func (h *harness) start(configs ...webhook.Config) *replica {
	h.setConfigs(configs...)
	return h.startReplica()
}

func newEvent(kind graph.EventKind, name string) history.Event {
	return history.Event{Kind: kind, ObservedAt: time.Now(), SubjectKey: name, SubjectName: name}
}

// commit records events, and makes every replica poll.
func (h *harness) commit(events ...history.Event) {
	h.Helper()
	h.requireNoError(h.store.Commit(h.Context(), h.source, history.Change{FetchedAt: time.Now(), Events: events}))
	for _, r := range h.replicas {
		_, _ = r.store.ReadEnd(h.Context(), account) // A test may have closed the store.
	}
	synctest.Wait()
}

// takeRequests advances the clock by delay, and returns the requests since its last call.
func (h *harness) takeRequests(delay time.Duration) (requests []request) {
	synctest.Sleep(delay)
	h.mu.Lock()
	defer h.mu.Unlock()
	requests, h.requests = h.requests, nil
	return requests
}

// expectRequests compares takeRequests with expected, where each is "TYPE SUBJECT".
func (h *harness) expectRequests(step string, delay time.Duration, expected ...string) {
	h.Helper()
	var actual []string
	for _, r := range h.takeRequests(delay) {
		actual = append(actual, r.message.Type+" "+r.message.Data.SubjectName)
	}
	expectEqual(h, step, actual, expected)
}

// getMetric sums the series of switchboard_webhook_NAME with this outcome, or "" for the gauge.
func (r *replica) getMetric(name, outcome string) (sum float64) {
	families, _ := r.registry.Gather()
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == "switchboard_webhook_"+name && (outcome == "" || metric.GetLabel()[1].GetValue() == outcome) {
				sum += metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
			}
		}
	}
	return sum
}
