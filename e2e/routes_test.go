package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
)

func newSettingsRequest(caller gatewaytest.Credentials, reasonID, slug string) gatewaytest.Request {
	return gatewaytest.Request{
		Credentials: caller,
		Query:       `query($id: ID!, $slug: String!) { organization { pluginSettings(reasonIds: [$id], slugs: [$slug]) { teamReason } } }`,
		Variables:   gatewaytest.Object{"id": reasonID, "slug": slug},
	}
}

func TestEachCredentialGoesToItsOwnProviderAndNothingElseDoes(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	caller := gateway.newCaller(nil)
	gateway.Send(t, gatewaytest.Request{
		Credentials: caller, Query: `{ connections { totalCount } }`, Header: http.Header{"Cookie": {"session=browser-only"}},
	}).RequireOK(t)

	calls := gateway.drainCalls()
	assertEqual(t, "calls", len(calls), 3)
	for _, call := range calls {
		own, other := caller.Reason, caller.TurnZero
		if call.route == turnZeroRoute {
			own, other = other, own
			assertEqual(t, "TurnZero's body", []string{call.header.Get("Content-Type"), call.body}, []string{"application/json", "{}"})
		}
		assertEqual(t, "Authorization", call.header["Authorization"], []string{"Bearer " + own})
		var headers strings.Builder
		_ = call.header.Write(&headers)
		assertNotContains(t, call.route, headers.String(), other, "browser-only")
	}
}

func TestInvalidIDsAndSlugsAreNotSent(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	caller := gateway.newCaller(nil)
	var requests []gatewaytest.Request
	for _, slug := range []string{"", " ", ".", "..", "../../connections", "a/b", `a\b`, "a\r\nX-Added: 1", "a\x00", strings.Repeat("x", 121)} {
		requests = append(requests, newSettingsRequest(caller, reasonA, slug))
	}
	for _, id := range []string{"", "..", "main", reasonA + "/..", reasonA + "?x=1", reasonA[1:]} {
		requests = append(requests, newSettingsRequest(caller, id, "linear"), gatewaytest.Request{
			Credentials: caller, Query: `query($id: ID!) { organization { reason(id: $id) { id } } }`, Variables: gatewaytest.Object{"id": id},
		})
	}
	for _, request := range requests {
		if response := gateway.Send(t, request); response.Status != 200 || !slices.Equal(response.Codes(), []string{"BAD_USER_INPUT"}) {
			t.Errorf("%q: expected one BAD_USER_INPUT, got %s", request.Variables, response)
		}
	}
	assertEqual(t, "calls", gateway.drainRoutes(), nil)
}

func TestSlugStaysOneSegmentOfThePath(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	for slug, segment := range map[string]string{
		"a?b=c": "a%3Fb=c", "a#b": "a%23b", "%2e%2e": "%252e%252e", "a%2Fb": "a%252Fb", "a b": "a%20b",
		"{reasonId}": "%7BreasonId%7D", " linear\n": "linear", strings.Repeat("é", 120): strings.Repeat("%C3%A9", 120),
	} {
		gateway.Send(t, newSettingsRequest(gateway.newCaller(nil), reasonA, slug))
		assertEqual(t, "calls for "+slug, gateway.drainRoutes(), []string{orgRoute + "/plugins/" + segment + "/reasons/" + reasonA})
	}
}

func TestWorkspaceIDCannotChangeTheRoute(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	response := gateway.Query(t, gateway.newCaller(nil), `{ organization(id: "../org_2") { services { totalCount } } }`)
	assertErrorsAt(t, response, "FORBIDDEN at organization")

	response = gateway.Query(t, gateway.newCaller(editReply(selfRoute, `"org_1"`, `".."`)), `{ organization { services { totalCount } } }`)
	assertEqual(t, "codes", response.Codes(), []string{"UPSTREAM_INVALID"})
	assertEqual(t, "calls", gateway.drainRoutes(), nil)
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	for _, status := range []int{301, 302, 307, 308} {
		caller := gateway.newCaller(replyScript{
			connectionsRoute: {status: status, header: http.Header{"Location": {gateway.providersURL + "/moved"}}},
			"GET /moved":     defaultReplies[connectionsRoute],
		})
		assertResponse(t, gateway.Query(t, caller, linearQuery), `{"organization": {"service": null}}`, "UPSTREAM_INVALID at organization.service")
		assertEqual(t, "calls", gateway.drainRoutes(), []string{connectionsRoute})
	}
}

func TestSettingsPathIsAFlag(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t, "--reason-settings-path=/v4/{orgId}/agents/{reasonId}/plugins/{slug}")
	caller := gateway.newCaller(replyScript{"GET /v4/org_1/agents/" + reasonA + "/plugins/linear": defaultReplies[linearRoute]})
	assertResponse(t, gateway.Send(t, newSettingsRequest(caller, reasonA, "linear")), `{"organization": {"pluginSettings": [{"teamReason": true}]}}`)

	response := gateway.Send(t, newSettingsRequest(caller, reasonA, "sentry"))
	assertResponse(t, response, `{"organization": {"pluginSettings": [null]}}`, "NOT_FOUND at organization.pluginSettings.0")
	assertContains(t, response.Errors[0].Message, "--reason-settings-path")
}
