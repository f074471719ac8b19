package e2e

import (
	"net/http"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

// shortTTL is for tests that sleep until an entry has expired, so a slow machine cannot make them fail.
const shortTTL = 400 * time.Millisecond

var shortTTLFlag = "--cache-ttl=" + shortTTL.String()

func assertStale(t *testing.T, response *gatewaytest.Response, stale bool) {
	t.Helper()
	if response.Extensions.Stale != stale {
		t.Errorf("expected extensions.stale to be %t, got %s", stale, response)
	}
}

func TestFailingProviderServesStaleDataWithItsCause(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t, shortTTLFlag)
	const query = `{
		organization { services { totalCount freshness { stale } } }
		connections(filter: {providers: [REASON]}) { totalCount sources { state error { code } } }
	}`
	cases := map[string]struct {
		fault simulator.Fault
		code  string
	}{
		"failing":    {simulator.Fault{Kind: simulator.ServerError}, "UPSTREAM_UNAVAILABLE"},
		"slow":       {simulator.Fault{Kind: simulator.Hang}, "UPSTREAM_UNAVAILABLE"},
		"garbled":    {simulator.Fault{Kind: simulator.HTML}, "UPSTREAM_INVALID"},
		"throttling": {simulator.Fault{Status: 429, Header: http.Header{"Retry-After": {"3600"}}}, "RATE_LIMITED"},
	}
	for name, c := range cases {
		gateway.Query(t, gatewaytest.NewCaller(name), query).RequireOK(t)
		providers.SetFault(simulator.Match{Credential: simulator.ReasonKey(name)}, c.fault)
	}
	time.Sleep(shortTTL)
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			response := gateway.Query(t, gatewaytest.NewCaller(name), query)
			assertResponse(t, response, `{
				"organization": {"services": {"totalCount": 40, "freshness": {"stale": true}}},
				"connections": {"totalCount": 120, "sources": [{"state": "STALE", "error": {"code": "`+c.code+`"}}]}}`)
			assertStale(t, response, true)
		})
	}

	providers.ClearFaults()
	gatewaytest.WaitUntil(t, "fresh data after the outage", func() bool {
		return !gateway.Query(t, gatewaytest.NewCaller("failing"), query).RequireOK(t).Extensions.Stale
	})
}

func TestStaleDataExpiresAfterStaleIfError(t *testing.T) {
	t.Parallel()
	for _, grace := range []time.Duration{0, shortTTL} {
		gateway, providers := startSimulated(t, shortTTLFlag, "--stale-if-error="+grace.String())
		gateway.Query(t, supportTeam, linearQuery).RequireOK(t)
		providers.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.ServerError})
		time.Sleep(shortTTL + grace)
		assertResponse(t, gateway.Query(t, supportTeam, linearQuery), `{"organization": null}`, "UPSTREAM_UNAVAILABLE at organization")
	}
}

func TestDenialsNeverServeStaleData(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t, shortTTLFlag)
	codes := map[int]string{401: "UNAUTHENTICATED", 403: "FORBIDDEN", 404: "NOT_FOUND"}
	request := func(status int) gatewaytest.Request {
		return newSettingsRequest(gatewaytest.NewCaller(codes[status]), simulator.ReasonID(0), "linear")
	}
	for status := range codes {
		gateway.Send(t, request(status)).RequireOK(t)
		providers.SetFault(simulator.Match{Resource: simulator.Settings, Credential: request(status).Credentials.Reason}, simulator.Fault{Status: status, Body: `{"error": "denied"}`})
	}
	time.Sleep(shortTTL)
	for status, code := range codes {
		assertEqual(t, "codes", gateway.Send(t, request(status)).Codes(), []string{code})
	}

	// A denial deletes the entry, so a later outage cannot serve it as stale.
	providers.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.ServerError})
	time.Sleep(shortTTL)
	for status := range codes {
		response := gateway.Send(t, request(status))
		assertNotContains(t, "the response after a "+codes[status], string(response.Data), "teamReason")
	}
}

func TestRefreshInvalidatesOnlyItsCallerAndProvider(t *testing.T) {
	t.Parallel()
	gateway, providers, _ := startOnRedis(t)
	const query = `{ connections { totalCount } }`
	otherCaller := gatewaytest.NewCaller("finance")
	gateway.Query(t, supportTeam, query).RequireOK(t)
	gateway.Query(t, otherCaller, query).RequireOK(t)
	providers.ResetCalls()

	for _, c := range []struct {
		field    string
		expected callCounts
	}{
		{"refresh(provider: TURNZERO)", callCounts{simulator.SignIns: 1}},
		{"refresh(provider: REASON)", callCounts{simulator.Self: 1, simulator.Connections: 1}},
		{"refresh", callCounts{simulator.Self: 1, simulator.Connections: 1, simulator.SignIns: 1}},
		{"refresh", callCounts{simulator.Self: 1, simulator.Connections: 1, simulator.SignIns: 1}},
	} {
		gateway.Query(t, supportTeam, `mutation { `+c.field+` { __typename } }`).RequireOK(t)
		gateway.Query(t, otherCaller, query).RequireOK(t)
		assertNewCalls(t, providers, nil)
		gateway.Query(t, supportTeam, query).RequireOK(t)
		assertNewCalls(t, providers, c.expected)
	}
}

func TestRefreshReadsTheNewDataInTheSameRequest(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	assertResponse(t, gateway.Query(t, supportTeam, linearQuery), linearHealthy)
	breakLinear(providers)
	assertResponse(t, gateway.Query(t, supportTeam, `mutation { refresh { query `+linearQuery+` } }`), `{"refresh": {"query": `+linearBroken+`}}`)
	assertResponse(t, gateway.Query(t, supportTeam, linearQuery), linearBroken)
	assertNewCalls(t, providers, callCounts{simulator.Self: 2, simulator.Connections: 2})

	settings := `{ query { organization { reason(id: "` + simulator.ReasonID(0) + `") { pluginSettings(slug: "linear") { mode } } } } }`
	gateway.Query(t, supportTeam, `mutation { a: refresh `+settings+` b: refresh `+settings+` }`).RequireOK(t)
	assertEqual(t, "calls for settings in two refreshes", providers.Calls(simulator.Match{Resource: simulator.Settings}), 2)
}
