package e2e

import (
	"net/http"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

const longMaxAgeQuery = `{ organization { pluginSettings(slugs: ["linear"], maxAge: 600) { mode } } }`

func TestMaxAgeCachesSettingsOnEveryReplicaUntilARefresh(t *testing.T) {
	t.Parallel()
	providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, redistest.Start(t).URL(), "--cache-ttl=1s", "--stale-if-error=0", "--settings-max-age=10m")
	reasons := simulator.DefaultConfig().Reasons
	replicas[0].Query(t, caller, longMaxAgeQuery).RequireOK(t)
	time.Sleep(1200 * time.Millisecond)

	for _, replica := range replicas {
		replica.Query(t, caller, longMaxAgeQuery).RequireOK(t)
	}
	assertResourceCalls(t, providers, simulator.Settings, reasons+1) // One call revalidates the permission for both replicas.

	replicas[1].Query(t, caller, gatewaytest.RefreshMutation).RequireOK(t)
	gatewaytest.WaitUntil(t, "the other replica to fetch again", func() bool {
		replicas[0].Query(t, caller, longMaxAgeQuery).RequireOK(t)
		return providers.Calls(simulator.Match{Resource: simulator.Settings}) > 2*reasons
	})
}

func TestMetricsCountBackgroundCalls(t *testing.T) {
	t.Parallel()
	providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
	replica := gatewaytest.StartReplicas(t, 1, providers.URL, redistest.Start(t).URL())[0]
	providers.SetRetryAfter("3600")
	providers.SetFault(simulator.Match{Resource: simulator.Settings}, simulator.Fault{Status: http.StatusTooManyRequests})
	replica.Query(t, caller, longMaxAgeQuery)
	gatewaytest.WaitUntil(t, "the settings to queue in the background", func() bool {
		return replica.ReadMetric(t, "switchboard_queued_calls", "rank", "background") == float64(simulator.DefaultConfig().Reasons)
	})
}
