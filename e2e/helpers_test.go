package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

// The service linear is healthy until breakLinear is called.
const (
	linearQuery   = `{ organization { service(id: "linear") { status } } }`
	linearHealthy = `{"organization": {"service": {"status": "CONNECTED"}}}`
	linearBroken  = `{"organization": {"service": {"status": "NEEDS_ATTENTION"}}}`
)

func breakLinear(providers *gatewaytest.Providers) {
	providers.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
}

var supportTeam = gatewaytest.NewCaller("support")

// startSimulated runs a gateway in front of the default simulator.
func startSimulated(t *testing.T, flags ...string) (*gatewaytest.Gateway, *gatewaytest.Providers) {
	t.Helper()
	providers := gatewaytest.StartSimulator(t, simulator.DefaultConfig())
	return gatewaytest.Start(t, providers.URL, flags...), providers
}

// longRedisTimeoutFlags returns Redis flags with a timeout long enough that a loaded machine does not cause a cache miss.
func longRedisTimeoutFlags(url string) []string {
	return []string{"--redis-url=" + url, "--redis-timeout=5s"}
}

// startOnRedis is startSimulated with a new Redis.
func startOnRedis(t *testing.T, flags ...string) (*gatewaytest.Gateway, *gatewaytest.Providers, redistest.Redis) {
	t.Helper()
	store := redistest.Start(t)
	gateway, providers := startSimulated(t, append(longRedisTimeoutFlags(store.URL()), flags...)...)
	return gateway, providers, store
}

// stopCleanly returns once the gateway's logs and its writes to Redis are complete.
func stopCleanly(t *testing.T, gateway *gatewaytest.Gateway) {
	t.Helper()
	if err := gateway.Stop(); err != nil {
		t.Fatalf("stopping the gateway: %v", err)
	}
}

func assertEqual[T any](t *testing.T, description string, got, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-expected +got):\n%s", description, diff)
	}
}

// assertResponse checks for HTTP 200, exactly this data, and exactly these errors, each as "CODE at path", in any order.
func assertResponse(t *testing.T, response *gatewaytest.Response, data string, errors ...string) {
	t.Helper()
	assertErrorsAt(t, response, errors...)
	assertEqual(t, "data", parseJSON(t, response.Data), parseJSON(t, []byte(data)))
}

func assertErrorsAt(t *testing.T, response *gatewaytest.Response, errors ...string) {
	t.Helper()
	var got []string
	for _, e := range response.Errors {
		got = append(got, e.Extensions.Code+" at "+string(e.Path))
	}
	slices.Sort(got)
	if response.Status != 200 || !slices.Equal(got, slices.Sorted(slices.Values(errors))) {
		t.Fatalf("expected HTTP 200 with the errors %q, got %s", errors, response)
	}
}

// parseJSON decodes text, and preserves the spelling of numbers.
func parseJSON(t *testing.T, text []byte) (value any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

func assertContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("expected %q in %.1000q", part, text)
		}
	}
}

func assertNotContains(t *testing.T, where, text string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if i := strings.Index(text, secret); i >= 0 {
			t.Errorf("%q appears in %s: %.300q", secret, where, text[max(0, i-100):])
		}
	}
}

type callCounts = map[simulator.Resource]int

// assertNewCalls checks the provider calls made since it was last called.
func assertNewCalls(t *testing.T, providers *gatewaytest.Providers, expected callCounts) {
	t.Helper()
	got := callCounts{}
	for _, resource := range []simulator.Resource{
		simulator.Self, simulator.Connections, simulator.Reasons, simulator.OneReason,
		simulator.Settings, simulator.SignIns, simulator.Unrouted,
	} {
		if calls := providers.Calls(simulator.Match{Resource: resource}); calls > 0 {
			got[resource] = calls
		}
	}
	providers.ResetCalls()
	assertEqual(t, "provider calls", got, expected)
}

func assertResourceCalls(t *testing.T, providers *gatewaytest.Providers, resource simulator.Resource, expected int) {
	t.Helper()
	if got := providers.Calls(simulator.Match{Resource: resource}); got != expected {
		t.Errorf("calls for %q: got %d, expected %d", resource, got, expected)
	}
}

// assertOnlyError requires one error, of this code, and none of the providers' connections.
func assertOnlyError(t *testing.T, response *gatewaytest.Response, code string) {
	t.Helper()
	if response.Status != http.StatusOK || !slices.Equal(response.Codes(), []string{code}) || !response.FindOldestTimestamp().IsZero() {
		t.Fatalf("expected only %s, got %s", code, response)
	}
}

func waitUntilMetricEquals(t *testing.T, g *gatewaytest.Gateway, expected float64, name string, labels ...string) {
	t.Helper()
	gatewaytest.WaitUntil(t, fmt.Sprint(name, labels, " to be ", expected), func() bool { return g.ReadMetric(t, name, labels...) == expected })
}
