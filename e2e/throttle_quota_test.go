package e2e

import (
	"net/http"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

func TestReplicasShareTheUpstreamRate(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartSimulator(t, simulator.DefaultConfig())
	providers.SetQuota(50)
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL(), "--upstream-rate=40")
	thirds := []string{gatewaytest.BuildMatrixPartQuery(0, 3), gatewaytest.BuildMatrixPartQuery(1, 3), gatewaytest.BuildMatrixPartQuery(2, 3)}

	settingCount := 0
	for _, response := range queryConcurrently(t, replicas, gatewaytest.NewCaller("platform"), thirds...) {
		settingCount += response.RequireOK(t).CountSettings()
	}
	assertEqual(t, "settings", settingCount, 200)
	assertEqual(t, "calls with status 200", providers.CallsWithStatus(simulator.Match{}, http.StatusOK), 202)
	assertEqual(t, "calls with status 429", providers.CallsWithStatus(simulator.Match{}, http.StatusTooManyRequests), 0)
}

func TestRepeatedRefreshRespectsTheUpstreamRate(t *testing.T) {
	t.Parallel()
	const rounds, rate = 12, 10
	providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL(), "--upstream-rate=10")

	startTime := time.Now()
	for i := range rounds {
		replicas[i%len(replicas)].Query(t, caller, "mutation { refresh { query "+gatewaytest.TurnZeroTimestampQuery+" } }").RequireOK(t)
	}
	assertResourceCalls(t, providers, simulator.SignIns, rounds)
	if elapsed, minimum := time.Since(startTime), (rounds-1)*time.Second/rate; elapsed < minimum {
		t.Errorf("%d calls were sent in %s, where the rate needs %s", rounds, elapsed, minimum)
	}
}
