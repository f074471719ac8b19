package e2e

import (
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

func TestReferenceQueriesCallOnceAndThenNotAtAll(t *testing.T) {
	t.Parallel()
	for name, cold := range map[string]callCounts{
		"dashboard": {simulator.Self: 1, simulator.Connections: 1},
		"matrix":    {simulator.Self: 1, simulator.Reasons: 1, simulator.Settings: 200},
	} {
		t.Run(name, func(t *testing.T) {
			flags := append(longRedisTimeoutFlags(redistest.Start(t).URL()), "--cache-ttl=10m")
			gateway, providers := startSimulated(t, flags...)
			request := gatewaytest.Request{Credentials: supportTeam, Query: gatewaytest.MustReadQuery(t, name)}

			hold := providers.Hold(simulator.Match{})
			var copies []func() *gatewaytest.Response
			for range 12 {
				copies = append(copies, gateway.SendAsync(t, request))
			}
			gatewaytest.WaitForValue(t, "the first call", hold.Arrived())
			hold.Release()
			expected := string(copies[0]().RequireOK(t).Data)
			for _, wait := range copies {
				assertResponse(t, wait(), expected)
			}
			assertNewCalls(t, providers, cold)

			request.Query += " # never seen before"
			assertResponse(t, gateway.Send(t, request), expected)
			assertNewCalls(t, providers, nil)

			stopCleanly(t, gateway)
			assertResponse(t, gatewaytest.Start(t, providers.URL, flags...).Send(t, request), expected)
			assertNewCalls(t, providers, nil)
		})
	}
}

func TestOnlyWhatIsSelectedIsFetched(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	settings := `pluginSettings(reasonIds: ["` + simulator.ReasonID(0) + `"], slugs: ["linear"])`
	for _, c := range []struct {
		name, query string
		expected    callCounts
	}{
		{"introspection", `{ __schema { queryType { name } } }`, nil},
		{"workspace", `{ organization { name services @skip(if: true) { totalCount } } }`, callCounts{simulator.Self: 1}},
		{"TurnZero", `{ turnZero { connections { id } } }`, callCounts{simulator.SignIns: 1}},
		{"one provider's list", `{ connections(filter: {providers: [TURNZERO]}) { totalCount } }`, callCounts{simulator.SignIns: 1}},
		{"expiring", `{ connections(filter: {expiresWithinSeconds: 60}) { totalCount } }`, callCounts{simulator.SignIns: 1}},
		{"settings", `{ organization { ` + settings + ` { mode } } }`, callCounts{simulator.Self: 1, simulator.Settings: 1}},
		{
			"settings with their connection", `{ organization { ` + settings + ` { connection { id } } } }`,
			callCounts{simulator.Self: 1, simulator.Settings: 1, simulator.Connections: 1},
		},
		{
			"the same data by four fields",
			`{ connections { totalCount } turnZero { connections { id } } organization { services { totalCount } service(id: "linear") { id } } }`,
			callCounts{simulator.Self: 1, simulator.Connections: 1, simulator.SignIns: 1},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			gateway.Query(t, gatewaytest.NewCaller(t.Name()), c.query).RequireOK(t)
			assertNewCalls(t, providers, c.expected)
		})
	}
}

func TestIndependentFetchesOverlap(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	for name, c := range map[string]struct {
		query     string
		resources []simulator.Resource
	}{
		"fields": {
			`{ turnZero { connections { id } } organization {
				services { totalCount } reasons { id } pluginSettings(reasonIds: ["` + simulator.ReasonID(0) + `"], slugs: ["linear"]) { mode }
			} }`,
			[]simulator.Resource{simulator.SignIns, simulator.Connections, simulator.Reasons, simulator.Settings},
		},
		"sources": {`{ connections { totalCount } }`, []simulator.Resource{simulator.SignIns, simulator.Connections}},
	} {
		var holds []*simulator.Hold
		for _, resource := range c.resources {
			holds = append(holds, providers.Hold(simulator.Match{Resource: resource}))
		}
		wait := gateway.SendAsync(t, gatewaytest.Request{Credentials: gatewaytest.NewCaller(name), Query: c.query})
		for i, hold := range holds {
			gatewaytest.WaitForValue(t, string(c.resources[i])+" to be called while the others wait", hold.Arrived())
		}
		for _, hold := range holds {
			hold.Release()
		}
		wait().RequireOK(t)
	}
}
