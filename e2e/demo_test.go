package e2e

import (
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func TestDemoNeedsNoCredentialsOrProviders(t *testing.T) {
	t.Parallel()
	gateway, externalProviders := startSimulated(t, "--demo")
	var nobody gatewaytest.Credentials
	for name, size := range map[string]int{"status": 2_500, "dashboard": 100_000, "matrix": 16_000} {
		if got := len(gateway.Query(t, nobody, gatewaytest.MustReadQuery(t, name)).RequireOK(t).Body); got < size*8/10 || got > size*12/10 {
			t.Errorf("%s returned %d bytes, expected about %d", name, got, size)
		}
	}
	assertContains(t, gateway.Get(t, gateway.URL+"/").Header.Get("Content-Type"), "text/html")

	demo := gatewaytest.Credentials{Reason: simulator.DemoReasonKey, TurnZero: simulator.DemoTurnZeroToken}
	assertOwnMarkers(t, gateway.Query(t, nobody, everythingQuery), demo)
	assertOwnMarkers(t, gateway.Query(t, supportTeam, everythingQuery), supportTeam)
	assertErrorsAt(t, gateway.Query(t, gatewaytest.Credentials{Reason: "mistyped"}, linearQuery), "UNAUTHENTICATED at organization")
	assertNewCalls(t, externalProviders, nil)
	stopCleanly(t, gateway)
}

func TestSimulateServesBothProvidersAtTheRequestedSize(t *testing.T) {
	t.Parallel()
	providers, err := gatewaytest.LaunchSimulator(gatewaytest.GetBinary(t), "--services=7", "--connections-per-service=2", "--health-change=50ms")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(providers.Kill)
	gateway := gatewaytest.Start(t, providers.URL, shortTTLFlag)
	assertResponse(t, gateway.Query(t, supportTeam, `{ organization { services { totalCount } } connections { totalCount } }`),
		`{"organization": {"services": {"totalCount": 7}}, "connections": {"totalCount": 18}}`)

	statuses := func() string {
		return string(gateway.Query(t, supportTeam, `{ connections { nodes { status } } }`).RequireOK(t).Data)
	}
	first := statuses()
	gatewaytest.WaitUntil(t, "a change of health", func() bool { return statuses() != first })

	outcome := gatewaytest.Run(t, nil, "simulate", "--listen=127.0.0.1:0", "--fault-rate=2")
	assertContains(t, outcome.Stderr, "--fault-rate")
}
