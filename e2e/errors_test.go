package e2e

import (
	"net/http"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func TestProviderStatusesBecomeCodes(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	const private = "trace of db-7.internal"
	for _, provider := range []struct{ name, route, query, path string }{
		{"REASON", selfRoute, `{ organization { id } }`, "organization"},
		{"TURNZERO", turnZeroRoute, `{ turnZero { connections { id } } }`, "turnZero"},
	} {
		for status, code := range map[int]string{
			401: "UNAUTHENTICATED", 403: "FORBIDDEN", 429: "RATE_LIMITED",
			500: "UPSTREAM_UNAVAILABLE", 503: "UPSTREAM_UNAVAILABLE", 400: "UPSTREAM_INVALID",
		} {
			t.Run(provider.name+" "+http.StatusText(status), func(t *testing.T) {
				reply := scriptedReply{status: status, body: `{"error": {"code": "ok"}, "message": "` + private + `"}`}
				if status == 429 {
					reply.header = http.Header{"Retry-After": {"3600"}}
				}
				caller := gateway.newCaller(replyScript{provider.route: reply})
				response := gateway.Query(t, caller, provider.query)
				assertResponse(t, response, `{"`+provider.path+`": null}`, code+" at "+provider.path)
				extensions := response.Errors[0].Extensions
				assertEqual(t, "provider", extensions.Provider, provider.name)
				if status == 429 && (extensions.RetryAfter < 3500 || extensions.RetryAfter > 3600) {
					t.Errorf("expected a retryAfter of about 3600, got %s", response)
				}
				assertNotContains(t, "the response", string(response.Body),
					private, strings.TrimPrefix(gateway.providersURL, "http://"), caller.Reason, caller.TurnZero)
			})
		}
	}
}

func TestMissingOrRejectedCredentialNamesItsHeader(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	const query = `{ organization { slug } turnZero { freshness { stale } } }`
	for _, bad := range []string{"", "mistyped"} {
		response := gateway.Query(t, gatewaytest.Credentials{Reason: bad, TurnZero: supportTeam.TurnZero}, query)
		assertResponse(t, response, `{"organization": null, "turnZero": {"freshness": {"stale": false}}}`, "UNAUTHENTICATED at organization")
		assertContains(t, response.Errors[0].Message, "Authorization")
		assertNotContains(t, "the message", response.Errors[0].Message, "X-TurnZero")

		response = gateway.Query(t, gatewaytest.Credentials{Reason: supportTeam.Reason, TurnZero: bad}, query)
		assertResponse(t, response, `{"organization": {"slug": "example-works"}, "turnZero": null}`, "UNAUTHENTICATED at turnZero")
		assertContains(t, response.Errors[0].Message, "X-TurnZero-Authorization")
	}
	assertEqual(t, "rejected calls, none of them without a credential", providers.CallsWithStatus(simulator.Match{}, 401), 2)
}

func TestForbidden(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	scoped := `{ organization {
		services { totalCount }
		reason(id: "` + simulator.ReasonID(1) + `") { main }
		pluginSettings(reasonIds: ["` + simulator.ReasonID(1) + `"], slugs: ["linear"]) { slug }
	} }`
	for _, c := range []struct {
		name, prefix, query, data, scope string
		paths                            []string
	}{
		{
			"no mcp:read", simulator.NoMCPScopePrefix, scoped,
			`{"organization": {"services": null, "reason": {"main": true}, "pluginSettings": [null]}}`,
			"mcp:read", []string{"organization.services", "organization.pluginSettings.0"},
		},
		{
			"no sessions:read", simulator.NoSessionsScopePrefix, scoped,
			`{"organization": {"services": {"totalCount": 40}, "reason": null, "pluginSettings": [{"slug": "linear"}]}}`,
			"sessions:read", []string{"organization.reason"},
		},
		{
			"settings of every Reason without sessions:read", simulator.NoSessionsScopePrefix,
			`{ organization { pluginSettings(slugs: ["linear"]) { slug } } }`, `{"organization": {"pluginSettings": null}}`,
			"sessions:read", []string{"organization.pluginSettings"},
		},
		{
			"another workspace", simulator.OtherWorkspacePrefix,
			`{ own: organization { slug } other: organization(id: "example-works") { slug } }`, `{"own": {"slug": "sample-labs"}, "other": null}`,
			"", []string{"other"},
		},
		{"no workspace", simulator.NoWorkspacePrefix, `{ organization { id } }`, `{"organization": null}`, "", []string{"organization"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var errors []string
			for _, path := range c.paths {
				errors = append(errors, "FORBIDDEN at "+path)
			}
			response := gateway.Query(t, gatewaytest.Credentials{Reason: c.prefix + "audit"}, c.query)
			assertResponse(t, response, c.data, errors...)
			for _, e := range response.Errors {
				assertEqual(t, "requiredScope", e.Extensions.RequiredScope, c.scope)
			}
		})
	}
}

func TestOneProviderDownDoesNotAffectTheOther(t *testing.T) {
	t.Parallel()
	const (
		roots   = `{ organization { slug } turnZero { freshness { stale } } }`
		unified = `{ connections { totalCount sources { provider state error { code } } } }`
		failed  = `"state": "FAILED", "error": {"code": "UPSTREAM_UNAVAILABLE"}`
		fresh   = `"state": "FRESH", "error": null`
	)
	gateway, providers := startSimulated(t)
	for _, kind := range []simulator.FaultKind{simulator.ServerError, simulator.Reset} {
		down := func(t *testing.T, provider simulator.Provider) gatewaytest.Credentials {
			t.Cleanup(providers.SetFault(simulator.Match{Provider: provider}, simulator.Fault{Kind: kind}))
			return gatewaytest.NewCaller(t.Name())
		}
		t.Run("Reason "+string(kind), func(t *testing.T) {
			caller := down(t, simulator.Reason)
			assertResponse(t, gateway.Query(t, caller, roots),
				`{"organization": null, "turnZero": {"freshness": {"stale": false}}}`, "UPSTREAM_UNAVAILABLE at organization")
			assertResponse(t, gateway.Query(t, caller, unified),
				`{"connections": {"totalCount": 4, "sources": [{"provider": "REASON", `+failed+`}, {"provider": "TURNZERO", `+fresh+`}]}}`,
				"UPSTREAM_UNAVAILABLE at connections")
		})
		t.Run("TurnZero "+string(kind), func(t *testing.T) {
			caller := down(t, simulator.TurnZero)
			assertResponse(t, gateway.Query(t, caller, roots),
				`{"organization": {"slug": "example-works"}, "turnZero": null}`, "UPSTREAM_UNAVAILABLE at turnZero")
			assertResponse(t, gateway.Query(t, caller, unified),
				`{"connections": {"totalCount": 120, "sources": [{"provider": "REASON", `+fresh+`}, {"provider": "TURNZERO", `+failed+`}]}}`,
				"UPSTREAM_UNAVAILABLE at connections")
			assertResponse(t, gateway.Query(t, gatewaytest.Credentials{TurnZero: caller.TurnZero}, unified),
				`{"connections": null}`, "UPSTREAM_UNAVAILABLE at connections")
		})
		t.Run("both "+string(kind), func(t *testing.T) {
			assertResponse(t, gateway.Query(t, down(t, ""), unified),
				`{"connections": null}`, "UPSTREAM_UNAVAILABLE at connections", "UPSTREAM_UNAVAILABLE at connections")
		})
	}
}

func TestTimeoutReturnsPartialData(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t, "--timeout=2s")
	providers.SetFault(simulator.Match{Resource: simulator.Connections}, simulator.Fault{Kind: simulator.Hang})
	assertResponse(t, gateway.Query(t, supportTeam, `{ organization { slug services { totalCount } } turnZero { freshness { stale } } }`),
		`{"organization": {"slug": "example-works", "services": null}, "turnZero": {"freshness": {"stale": false}}}`,
		"UPSTREAM_UNAVAILABLE at organization.services")
}

func TestTransientFailuresAreRetried(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	for _, fault := range []simulator.Fault{{Kind: simulator.ServerError}, {Kind: simulator.Reset}, {Status: 429}} {
		fault.Times = 1
		providers.SetFault(simulator.Match{Resource: simulator.Connections}, fault)
		assertResponse(t, gateway.Query(t, gatewaytest.NewCaller("retry-"+string(fault.Kind)), linearQuery), linearHealthy)
		assertNewCalls(t, providers, callCounts{simulator.Self: 1, simulator.Connections: 2})
	}
}
