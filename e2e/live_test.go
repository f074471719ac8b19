package e2e

import (
	"slices"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func newLiveRequest(credentials gatewaytest.Credentials, selection string) gatewaytest.Request {
	return gatewaytest.Request{Credentials: credentials, Query: "subscription { live { " + selection + " } }"}
}

const brokenCountSelection = `connections(filter: {serviceIds: ["linear"], statuses: [NEEDS_ATTENTION]}) { totalCount }`

func TestLiveQueryEmitsOnlyWhenItsResultChanges(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		providers := startSmallSimulator(t)
		g := gatewaytest.Start(t, providers.URL)
		events := subscribe(t, g, newLiveRequest(watcher, brokenCountSelection))
		assertCount := func(count string) {
			t.Helper()
			assertEqual(t, "event", string(events.expect(t, "next").Data), `{"live":{"connections":{"totalCount":`+count+`}}}`)
		}
		assertCount("0")

		providers.UpdateConnection("linear-c0", func(c *simulator.Connection) { c.Name = "A change that the query does not show" })
		providers.ResetCalls()
		g.Query(t, watcher, gatewaytest.RefreshMutation).RequireOK(t)
		gatewaytest.WaitUntil(t, "the new list to be fetched", func() bool { return providers.Calls(simulator.Match{Resource: simulator.Connections}) > 0 })

		breakLinear(providers)
		g.Query(t, watcher, gatewaytest.RefreshMutation).RequireOK(t)
		assertCount("1")
	})
}

func TestLiveQuerySurvivesAnOutageWithNoData(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	providers.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.Null})
	events := subscribeOverWebSocket(t, gatewaytest.Start(t, providers.URL, fastRenewalFlag), newLiveRequest(watcher, brokenCountSelection))
	if first := events.expect(t, "next"); !slices.Contains(first.Codes(), "UPSTREAM_INVALID") {
		t.Fatalf("got %s", first.Body)
	}
	providers.ClearFaults()
	for f := events.expect(t, "next"); len(f.Errors) > 0 || !strings.Contains(string(f.Data), "totalCount"); {
		f = events.expect(t, "next")
	}
}

func TestLiveQueryEnds(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		providers := startSmallSimulator(t)
		g := gatewaytest.Start(t, providers.URL, fastRenewalFlag)
		subscribe(t, g, newLiveRequest(gatewaytest.Credentials{}, "__typename")).expectEndWithCode(t, "UNAUTHENTICATED")

		constant := subscribe(t, g, newLiveRequest(watcher, "__typename"))
		constant.expect(t, "next")
		constant.expect(t, "complete")

		revoked := subscribe(t, g, newLiveRequest(watcher, "turnZero { connections { id } } organization { name }"))
		revoked.expect(t, "next")
		providers.Revoke(watcher.Reason)
		revoked.expectEndWithCode(t, "UNAUTHENTICATED")
	})
}
