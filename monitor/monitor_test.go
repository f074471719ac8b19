package monitor_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"switchboard/internal/provider"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/monitor"
	"switchboard/server/clients"
	"switchboard/server/reload"
	"switchboard/upstream/simulator"
)

const ttl = resolvertest.DefaultTTL

// harness is a Monitor of a simulator that has one connection, linear-c0, on a fake clock.
type harness struct {
	*testing.T
	*simulator.Simulator
	accounts reload.Active[[]clients.Account]
	metrics  *prometheus.Registry
}

func runWithHarness(t *testing.T, test func(h *harness)) {
	synctest.Test(t, func(t *testing.T) {
		h := &harness{T: t, Simulator: simulator.New(simulator.Config{Services: 2, ConnectionsPerService: 1}), metrics: prometheus.NewPedanticRegistry()}
		h.RemoveConnection(h.Connections()[1].ID)
		m := monitor.New(monitor.Options{Root: resolvertest.NewInMemory(t, h.Simulator), Timeout: 10 * time.Second})
		h.metrics.MustRegister(m)
		h.accounts.Set(nil)
		go func() { _ = m.Run(t.Context(), h.accounts.Current) }()
		test(h)
		h.accounts.Set(nil)
		synctest.Sleep(time.Minute)
	})
}

func (h *harness) useCredentials(credentials provider.Array[string]) {
	h.accounts.Set([]clients.Account{{Name: "main", Credentials: credentials, Monitor: true}, {Name: "quiet", Credentials: credentials}})
}

// expectScrape checks how many times each key of counts occurs in a scrape after delay.
func (h *harness) expectScrape(step string, delay time.Duration, counts map[string]int) {
	h.Helper()
	synctest.Sleep(delay)
	scrape := httptest.NewRecorder()
	promhttp.HandlerFor(h.metrics, promhttp.HandlerOpts{}).ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/", nil))
	for text, expected := range counts {
		if got := strings.Count(scrape.Body.String(), text); got != expected {
			h.Errorf("%s: %s occurs %d times, expected %d, in\n%.2000s", step, text, got, expected, scrape.Body)
		}
	}
}

func formatStateSample(state string) string { return `provider="reason",state="` + state + `"} 1` }

func TestConnectionSeriesSurviveAFailure(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		const (
			broken = `switchboard_connection_unhealthy{account="main",key="reason:linear:linear-c0",provider="reason",service="linear",status="needs_attention"} 1`
			one    = `switchboard_connections{account="main",provider="reason",status="needs_attention"} 1`
		)
		key := simulator.ReasonKey("first")
		h.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		h.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.ServerError})
		h.useCredentials(provider.Array[string]{key})
		h.expectScrape("at first", 0, map[string]int{formatStateSample("starting"): 1, `provider="turnzero",state="no_credential"} 1`: 1, "switchboard_connections": 0, "quiet": 0})
		h.expectScrape("down from the start", ttl, map[string]int{formatStateSample("failed"): 1, formatStateSample("starting"): 0, "switchboard_connections": 0})
		h.ClearFaults()
		h.expectScrape("up", ttl, map[string]int{formatStateSample("fresh"): 1, broken: 1, one: 1, `status="unknown"} 0`: 1, "switchboard_history": 0})
		h.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.ServerError})
		h.expectScrape("just down", 2*ttl, map[string]int{formatStateSample("stale"): 1, broken: 1, one: 1})
		h.expectScrape("down", 6*time.Minute, map[string]int{formatStateSample("failed"): 1, broken: 1, one: 1})
		h.ClearFaults()
		h.Revoke(key)
		h.expectScrape("rejected", ttl, map[string]int{formatStateSample("rejected"): 1, broken: 1, one: 1})

		h.useCredentials(provider.Array[string]{key})
		h.expectScrape("reloaded", 0, map[string]int{formatStateSample("rejected"): 1})
		h.SetConnectionStatus("linear-c0", simulator.Connected)
		h.useCredentials(provider.Array[string]{simulator.ReasonKey("second")})
		h.expectScrape("with a new key", 0, map[string]int{formatStateSample("starting"): 1, broken: 1})
		h.expectScrape("recovered", time.Second, map[string]int{formatStateSample("fresh"): 1, broken: 0, one: 0})
		h.accounts.Set(nil)
		h.expectScrape("no longer monitored", 0, map[string]int{"switchboard_": 0})
	})
}

func TestSeriesAreBounded(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		h.EditSignIns(func([]simulator.SignIn) (signIns []simulator.SignIn) {
			for i := range 1200 {
				id := fmt.Sprint("x", strings.Repeat("é", 400), i)
				signIns = append(signIns, simulator.SignIn{ID: id, ClientID: "tool", ExpiresAt: time.Now().AddDate(1, 0, 0)})
			}
			urgent := simulator.SignIn{ID: "a\"\n", ClientID: "cli", ExpiresAt: time.Now().Add(time.Hour)}
			return append(signIns, urgent, urgent)
		})
		for i := range 300 {
			h.AddConnection(simulator.Connection{ID: fmt.Sprint(i), ServiceID: "linear", Status: "other"})
		}
		h.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		h.useCredentials(provider.Array[string]{simulator.ReasonKey("main"), simulator.TurnZeroToken("main")})
		h.expectScrape("over the limits", time.Second, map[string]int{
			"switchboard_connection_unhealthy{": 100, "_seconds{": 1000, `status="unknown"} 300`: 1, strings.Repeat("é", 101): 0,
			`linear-c0",provider="reason",service="linear",status="needs_attention"} 1`: 1,
			`key="turnzero:a\"\n`: 1,
		})
	})
}

func TestAnUnhealthyConnectionKeepsItsSeries(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		const first = `key="reason:linear:linear-c0"`
		h.SetConnectionStatus("linear-c0", simulator.NotConnected)
		h.useCredentials(provider.Array[string]{simulator.ReasonKey("main")})
		synctest.Sleep(time.Second)
		for round := range 12 {
			for i := range 100 { // Each round's names sort before those of the earlier rounds.
				h.AddConnection(simulator.Connection{ID: fmt.Sprint(99-round, "-", i), ServiceID: "linear", Status: simulator.NeedsAttention})
			}
			h.expectScrape(fmt.Sprint("round ", round), ttl, map[string]int{first: 1, "switchboard_connection_unhealthy{": min(101+100*round, 1000)})
		}
		h.SetConnectionStatus("linear-c0", simulator.Connected)
		h.expectScrape("recovered", ttl, map[string]int{first: 0, "switchboard_connection_unhealthy{": 1000})
	})
}
