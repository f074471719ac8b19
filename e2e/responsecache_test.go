package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

// sendAndCheckCacheHit sends a request, and reports from the metrics whether it hit the response cache.
func sendAndCheckCacheHit(t *testing.T, gateway *gatewaytest.Gateway, request gatewaytest.Request) (*gatewaytest.Response, bool) {
	t.Helper()
	saved := func() float64 { return gateway.ReadMetric(t, "switchboard_calls_saved_total", "tier", "response") }
	before := saved()
	response := gateway.Send(t, request)
	return response, saved() > before
}

// warmResponseCache repeats a request until it hits the response cache.
func warmResponseCache(t *testing.T, gateway *gatewaytest.Gateway, request gatewaytest.Request) (response *gatewaytest.Response) {
	t.Helper()
	gatewaytest.WaitUntil(t, "the response to be cached", func() (cached bool) {
		response, cached = sendAndCheckCacheHit(t, gateway, request)
		return cached
	})
	return response.RequireOK(t)
}

func TestCachedResponseIsKeyedByCallerOperationAndVariables(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	finance := gatewaytest.NewCaller("finance")
	for _, caller := range []gatewaytest.Credentials{supportTeam, {Reason: supportTeam.Reason, TurnZero: finance.TurnZero}, finance} {
		request := gatewaytest.Request{Credentials: caller, Query: everythingQuery}
		assertOwnMarkers(t, gateway.Send(t, request), caller)
		assertOwnMarkers(t, warmResponseCache(t, gateway, request), caller)
	}

	const document = `
		query Name($id: ID!) { organization { service(id: $id) { value: name } } }
		query ID($id: ID!) { organization { service(id: $id) { value: id } } }`
	for _, get := range []bool{false, true} {
		for _, c := range []struct{ operation, id, expected string }{{"Name", "linear", "Linear"}, {"Name", "sentry", "Sentry"}, {"ID", "sentry", "sentry"}} {
			response := warmResponseCache(t, gateway, gatewaytest.Request{
				Credentials: supportTeam, Query: document, OperationName: c.operation, Variables: gatewaytest.Object{"id": c.id}, Get: get,
			})
			assertResponse(t, response, `{"organization": {"service": {"value": "`+c.expected+`"}}}`)
		}
	}
}

func TestCachedResponseIsEvictedWhenItsDataIsInvalidated(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t, "--cache-ttl=10m")
	request := gatewaytest.Request{Credentials: supportTeam, Query: linearQuery}
	reasonOnly := gatewaytest.Credentials{Reason: supportTeam.Reason}

	assertResponse(t, warmResponseCache(t, gateway, request), linearHealthy)
	breakLinear(providers)
	gateway.Query(t, reasonOnly, gatewaytest.RefreshMutation).RequireOK(t)
	assertResponse(t, gateway.Send(t, request), linearBroken)

	warmResponseCache(t, gateway, request)
	providers.Revoke(supportTeam.Reason)
	assertEqual(t, "codes", gateway.Query(t, reasonOnly, `{ organization { reasons { id } } }`).Codes(), []string{"UNAUTHENTICATED"})
	assertResponse(t, gateway.Send(t, request), `{"organization": null}`, "UNAUTHENTICATED at organization")
}

func TestCachedResponseExpiresWithItsOldestInput(t *testing.T) {
	t.Parallel()
	const ttl = 2 * time.Second
	gateway, providers := startSimulated(t, "--cache-ttl="+ttl.String(), "--stale-if-error=0")
	gateway.Query(t, supportTeam, linearQuery).RequireOK(t)
	breakLinear(providers)
	expired := time.After(ttl)

	time.Sleep(ttl / 2)
	request := gatewaytest.Request{Credentials: supportTeam, Query: `{ turnZero { __typename } organization { service(id: "linear") { status } } }`}
	warmResponseCache(t, gateway, request)
	<-expired
	assertContains(t, string(gateway.Send(t, request).RequireOK(t).Data), "NEEDS_ATTENTION")
}

func TestResponsesThatAreNeverCached(t *testing.T) {
	t.Parallel()
	assertNeverCached := func(t *testing.T, gateway *gatewaytest.Gateway, query string) (response *gatewaytest.Response) {
		for range 3 {
			var cached bool
			if response, cached = sendAndCheckCacheHit(t, gateway, gatewaytest.Request{Credentials: supportTeam, Query: query}); cached {
				t.Fatalf("the response cache served %s", response)
			}
		}
		return response
	}
	t.Run("with errors", func(t *testing.T) {
		gateway, _ := startSimulated(t)
		assertEqual(t, "errors", len(assertNeverCached(t, gateway, `{ organization { pluginSettings(slugs: ["unheard-of"]) { id } } }`).Errors), 10)
	})
	t.Run("stale", func(t *testing.T) {
		gateway, providers := startSimulated(t, shortTTLFlag)
		gateway.Query(t, supportTeam, linearQuery).RequireOK(t)
		providers.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.Null})
		time.Sleep(shortTTL)
		assertStale(t, assertNeverCached(t, gateway, linearQuery), true)
	})
	t.Run("with --no-response-cache", func(t *testing.T) {
		gateway, providers := startSimulated(t, "--no-response-cache")
		assertResponse(t, assertNeverCached(t, gateway, linearQuery), linearHealthy)
		assertNewCalls(t, providers, callCounts{simulator.Self: 1, simulator.Connections: 1})
	})
}

// withAndWithoutResponseCache runs test with the response cache enabled and disabled.
func withAndWithoutResponseCache(t *testing.T, test func(*testing.T, *gatewaytest.Gateway, *gatewaytest.Providers)) {
	for name, flags := range map[string][]string{"cached": nil, "executed": {"--no-response-cache"}} {
		t.Run(name, func(t *testing.T) {
			gateway, providers := startSimulated(t, flags...)
			test(t, gateway, providers)
		})
	}
}

func TestGzipGoesToClientsThatAcceptIt(t *testing.T) {
	t.Parallel()
	withAndWithoutResponseCache(t, func(t *testing.T, gateway *gatewaytest.Gateway, _ *gatewaytest.Providers) {
		request := gatewaytest.Request{Credentials: supportTeam, Query: gatewaytest.MustReadQuery(t, "dashboard")}
		var expected []byte
		for _, c := range []struct{ accept, encoding string }{
			{"gzip", "gzip"}, {"", ""}, {"br, GZIP;q=0.5", "gzip"}, {"gzip;q=0", ""}, {"identity", ""}, {"gzip", "gzip"},
		} {
			request.Header = http.Header{"Accept-Encoding": {c.accept}}
			response := gateway.Send(t, request).RequireOK(t)
			assertEqual(t, "encoding for "+c.accept, response.Header.Get("Content-Encoding"), c.encoding)
			if expected == nil {
				expected = response.Data
			}
			assertEqual(t, "data", string(response.Data), string(expected))
		}
	})
}

func TestGetReturns304UntilTheResponseChanges(t *testing.T) {
	t.Parallel()
	withAndWithoutResponseCache(t, func(t *testing.T, gateway *gatewaytest.Gateway, providers *gatewaytest.Providers) {
		const query = `{ organization { services { nodes { name status } } } }`
		get := func(caller gatewaytest.Credentials, etag string) *gatewaytest.Response {
			return gateway.Send(t, gatewaytest.Request{Credentials: caller, Query: query, Get: true, Header: http.Header{"If-None-Match": {etag}}})
		}
		etag := get(supportTeam, "").RequireOK(t).Header.Get("ETag")
		for _, condition := range []string{etag, `"another", ` + etag} {
			if response := get(supportTeam, condition); response.Status != 304 || len(response.Body) > 0 || response.Header.Get("ETag") != etag {
				t.Errorf("If-None-Match: %s gave %s with the ETag %s", condition, response, response.Header.Get("ETag"))
			}
		}
		get(gatewaytest.NewCaller("finance"), etag).RequireOK(t)
		assertErrorsAt(t, get(gatewaytest.Credentials{}, etag), "UNAUTHENTICATED at organization")
		gateway.Send(t, gatewaytest.Request{Credentials: supportTeam, Query: query, Header: http.Header{"If-None-Match": {etag}}}).RequireOK(t)

		breakLinear(providers)
		gateway.Query(t, supportTeam, gatewaytest.RefreshMutation).RequireOK(t)
		if changed := get(supportTeam, etag).RequireOK(t); changed.Header.Get("ETag") == etag {
			t.Errorf("a changed response kept the ETag %s", etag)
		}
	})
}

func TestSharedProxiesMayCacheNoResponse(t *testing.T) {
	t.Parallel()
	withAndWithoutResponseCache(t, func(t *testing.T, gateway *gatewaytest.Gateway, _ *gatewaytest.Providers) {
		// With no Authorization header, only Cache-Control stops a proxy.
		caller := gatewaytest.Credentials{TurnZero: supportTeam.TurnZero}
		for _, query := range []string{`{ turnZero { connections { id } } }`, linearQuery, `{ unheardOf }`} {
			for _, get := range []bool{true, false} {
				request := gatewaytest.Request{Credentials: caller, Query: query, Get: get}
				for range 3 {
					response := gateway.Send(t, request)
					control := response.Header.Get("Cache-Control")
					if !strings.Contains(control, "no-store") && (!strings.Contains(control, "private") || !strings.Contains(control, "no-cache")) {
						t.Errorf("Cache-Control is %q on %s", control, response)
					}
					request.Header = http.Header{"If-None-Match": response.Header.Values("ETag")}
				}
			}
		}
	})
}
