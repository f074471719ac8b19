package e2e

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

// newSettingsMatrixRequest requests the settings of every Reason for the slugs plugin-0 to plugin-(n-1).
func newSettingsMatrixRequest(n int) gatewaytest.Request {
	var slugs []string
	for i := range n {
		slugs = append(slugs, fmt.Sprint("plugin-", i))
	}
	return gatewaytest.Request{
		Credentials: supportTeam,
		Query:       `query($slugs: [String!]!) { organization { pluginSettings(slugs: $slugs) { id mode } } }`,
		Variables:   gatewaytest.Object{"slugs": slugs},
	}
}

func TestSettingsKeepTheRequestedOrderAndFailIndividually(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	a, b := simulator.ReasonID(3), simulator.ReasonID(0)
	entry := func(id, slug string) string { return fmt.Sprintf(`{"reasonId": %q, "slug": %q}`, id, slug) }
	row := func(id string) string { return entry(id, "sentry") + ", null, " + entry(id, "linear") }

	response := gateway.Query(t, supportTeam, fmt.Sprintf(
		`{ organization { pluginSettings(reasonIds: [%q, %q, %q], slugs: ["sentry", "unheard-of", "linear"]) { reasonId slug } } }`,
		a, b, strings.ToUpper(a)))
	assertResponse(t, response, `{"organization": {"pluginSettings": [`+row(a)+","+row(b)+","+row(a)+`]}}`,
		"NOT_FOUND at organization.pluginSettings.1", "NOT_FOUND at organization.pluginSettings.4", "NOT_FOUND at organization.pluginSettings.7")
	assertNewCalls(t, providers, callCounts{simulator.Self: 1, simulator.Settings: 6})

	assertResponse(t, gateway.Query(t, supportTeam, `{ organization {
		a: pluginSettings(reasonIds: [], slugs: ["linear"]) { id } b: pluginSettings(slugs: []) { id }
	} }`), `{"organization": {"a": [], "b": []}}`)
}

func TestFieldsThatShareAFailureEachGetTheirOwnPath(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	response := gateway.Query(t, supportTeam, `{ organization { reasons {
		a: pluginSettings(slug: "unheard-of") { id } b: pluginSettings(slug: "unheard-of") { id } c: pluginSettings(slug: "linear") { slug }
	} } }`)
	var rows, errors []string
	for i := range 10 {
		rows = append(rows, `{"a": null, "b": null, "c": {"slug": "linear"}}`)
		errors = append(errors, fmt.Sprintf("NOT_FOUND at organization.reasons.%d.a", i), fmt.Sprintf("NOT_FOUND at organization.reasons.%d.b", i))
	}
	assertResponse(t, response, `{"organization": {"reasons": [`+strings.Join(rows, ",")+`]}}`, errors...)
	assertNewCalls(t, providers, callCounts{simulator.Self: 1, simulator.Reasons: 1, simulator.Settings: 20})
}

func TestBatchSendsOnlyItsMissesAndInParallel(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t, "--upstream-concurrency=6")
	gateway.Send(t, newSettingsMatrixRequest(2)).RequireOK(t)
	assertNewCalls(t, providers, callCounts{simulator.Self: 1, simulator.Reasons: 1, simulator.Settings: 20})

	hold := providers.Hold(simulator.Match{})
	wait := gateway.SendAsync(t, newSettingsMatrixRequest(5))
	gatewaytest.WaitUntil(t, "six calls in flight", func() bool { return providers.InFlight(supportTeam.Reason) >= 6 })
	gateway.Query(t, supportTeam, `{ organization { pluginSettings(slugs: ["plugin-0"]) { id } } }`).RequireOK(t)
	hold.Release()

	ids := map[string]bool{}
	type organization struct{ PluginSettings []struct{ ID string } }
	for _, settings := range gatewaytest.Decode[struct{ Organization organization }](t, wait().RequireOK(t)).Organization.PluginSettings {
		ids[settings.ID] = true
	}
	assertEqual(t, "distinct ids", len(ids), 50)
	assertEqual(t, "peak calls in flight", providers.PeakInFlight(supportTeam.Reason), 6)
	assertNewCalls(t, providers, callCounts{simulator.Settings: 30})
}

func TestBatchReadsRedisInOneRoundTrip(t *testing.T) {
	t.Parallel()
	first, providers, store := startOnRedis(t, "--cache-ttl=10m")
	first.Send(t, newSettingsMatrixRequest(20)).RequireOK(t)
	stopCleanly(t, first)
	providers.ResetCalls()

	for name, request := range map[string]gatewaytest.Request{
		"one field":   newSettingsMatrixRequest(20),
		"many fields": {Credentials: supportTeam, Query: gatewaytest.MustReadQuery(t, "matrix")},
	} {
		t.Run(name, func(t *testing.T) {
			meter := startRoundTripMeter(t, store.Client().Options().Addr)
			gateway := gatewaytest.Start(t, providers.URL, append(longRedisTimeoutFlags("redis://"+meter.address), "--cache-ttl=10m")...)
			gateway.Send(t, request).RequireOK(t)
			assertNewCalls(t, providers, nil)

			// Handshakes, self and the Reasons take a few small round trips. All settings must arrive in one more.
			trips, total := meter.getReplySizes(), 0
			for _, size := range trips {
				total += size
			}
			if slices.Max(trips) < total*9/10 {
				t.Errorf("the settings came in several round trips; bytes in each: %v", trips)
			}
		})
	}
}

// roundTripMeter is a Redis proxy that records the reply size of each round trip.
type roundTripMeter struct {
	address string
	mu      sync.Mutex
	trips   []int
}

func startRoundTripMeter(t *testing.T, target string) *roundTripMeter {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	meter := &roundTripMeter{address: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go meter.relay(client, target)
		}
	}()
	return meter
}

func (m *roundTripMeter) relay(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	trip, hasReply := 0, true
	go io.Copy(client, io.TeeReader(server, m.locked(func(size int) { //nolint:errcheck // It ends when either side closes.
		m.trips[trip] += size
		hasReply = true
	})))
	_, _ = io.Copy(server, io.TeeReader(client, m.locked(func(int) {
		if hasReply {
			trip, hasReply, m.trips = len(m.trips), false, append(m.trips, 0)
		}
	})))
}

func (m *roundTripMeter) locked(note func(size int)) sizeWriter {
	return func(size int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		note(size)
	}
}

func (m *roundTripMeter) getReplySizes() []int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.trips)
}

type sizeWriter func(size int)

func (w sizeWriter) Write(data []byte) (int, error) {
	w(len(data))
	return len(data), nil
}
