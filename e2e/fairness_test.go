package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func TestClientsOfAnAccountShareItsQuotaRoundRobin(t *testing.T) {
	t.Parallel()
	const reasons, heavyOperationCount = 20, 10
	files, providers := newConfigDirectory(t), gatewaytest.StartSimulator(t, simulator.Config{Services: 1, ConnectionsPerService: 1, Reasons: reasons})
	var mu sync.Mutex
	var calls []string
	recorder := gatewaytest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		calls = append(calls, r.URL.Path)
		mu.Unlock()
		providers.ServeHTTP(w, r)
	}))
	g := gatewaytest.Start(t, recorder, "--upstream-concurrency=1", "--timeout=1m", "--cache-ttl=1h", files.writeClients(false, "heavy", "light"))
	g.Query(t, files.getCredentials("heavy"), `{ organization { reasons { id } } }`).RequireOK(t)

	hold := providers.Hold(simulator.Match{Resource: simulator.Settings})
	var waits []func() *gatewaytest.Response
	sendQuery := func(client string, plugin int) {
		query := fmt.Sprintf(`{ organization { pluginSettings(slugs: ["plugin-%d"]) { mode } } }`, plugin)
		waits = append(waits, g.SendAsync(t, gatewaytest.Request{Credentials: files.getCredentials(client), Query: query}))
		waitUntilMetricEquals(t, g, float64(1+len(waits)), "switchboard_executions_total")
	}
	for plugin := range heavyOperationCount {
		sendQuery("heavy", plugin)
	}
	sendQuery("light", heavyOperationCount)
	hold.Release()
	for _, wait := range waits {
		wait().RequireOK(t)
	}

	// Round-robin by operation would give the light client every eleventh call. Round-robin by client gives it every second
	// one.
	mu.Lock()
	defer mu.Unlock()
	isLightClient := func(path string) bool { return strings.Contains(path, fmt.Sprint("plugin-", heavyOperationCount)) }
	first := slices.IndexFunc(calls, isLightClient)
	slices.Reverse(calls)
	if span := len(calls) - slices.IndexFunc(calls, isLightClient) - first; span > 3*reasons {
		t.Errorf("the light client's %d calls were spread over %d", reasons, span)
	}
}
