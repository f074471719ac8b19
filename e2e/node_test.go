package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func nodeQuery(key string) string {
	return fmt.Sprintf(`{ node(key: %q) { __typename key } }`, key)
}

func TestNodeMakesOnlyTheCallThatItsKindNeeds(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	for key, expected := range map[string]struct {
		typename string
		routes   []string
	}{
		"organization:org_1":              {"Organization", nil},
		"service:linear":                  {"Service", []string{connectionsRoute}},
		"reason:sentry:c1":                {"ServiceConnection", []string{connectionsRoute}},
		"turnzero:c1":                     {"TurnZeroConnection", []string{turnZeroRoute}},
		"agent:" + reasonA:                {"Reason", []string{orgRoute + "/reasons/" + reasonA}},
		"settings:" + reasonA + ":linear": {"PluginSettings", []string{linearRoute}},
	} {
		caller := gateway.newCaller(nil)
		for _, typed := range []string{key, " " + key + "\r\n"} {
			assertResponse(t, gateway.Query(t, caller, nodeQuery(typed)), fmt.Sprintf(`{"node": {"__typename": %q, "key": %q}}`, expected.typename, key))
		}
		assertEqual(t, "calls for "+key, gateway.drainRoutes(), expected.routes)
		assertResponse(t, gateway.Query(t, gatewaytest.Credentials{}, nodeQuery(key)), `{"node": null}`, "UNAUTHENTICATED at node")
	}
}

func TestMissingNode(t *testing.T) {
	t.Parallel()
	missing := func(key string, errors ...string) graphCase {
		return graphCase{name: key, query: nodeQuery(key), data: `{"node": null}`, errors: errors}
	}
	const bad = "BAD_USER_INPUT at node"
	denied := missing("service:linear", "FORBIDDEN at node")
	denied.replies = replyScript{connectionsRoute: {status: http.StatusForbidden}}
	runGraphCases(t, []graphCase{
		missing("organization:org_2"), missing("service:none"), missing("reason:linear:c2"), missing("turnzero:none"), missing("agent:" + reasonB),
		missing("settings:"+reasonA+":none", "NOT_FOUND at node"), denied,
		missing("", bad), missing("linear", bad), missing(reasonA, bad), missing("service:a:b", bad), missing("agent:1", bad), missing("settings:"+reasonA+":..", bad),
	})
}

func TestEveryKeyResolvesToItsObjectWithNoCall(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	replies := editReply(connectionsRoute, `"id": "kintai"`, `"id": "a:b%3A"`, `"id": "c1"`, `"id": "c:1 "`)
	replies[orgRoute+"/plugins/x:%253A/reasons/"+reasonA] = editReply(linearRoute, `"linear"`, `"x:%3A"`)[linearRoute]
	caller := gateway.newCaller(replies)
	all := gateway.Query(t, caller, `{ connections { nodes { __typename key } } organization { __typename key
		services { edges { node { __typename key } } } reasons { __typename key }
		pluginSettings(reasonIds: "`+reasonA+`", slugs: ["linear", "x:%3A"]) { __typename key } } }`).RequireOK(t)
	gateway.drainCalls()
	types := map[string]bool{}
	for _, found := range regexp.MustCompile(`"__typename":"(\w+)","key":"([^"]*)"`).FindAllStringSubmatch(string(all.Data), -1) {
		assertResponse(t, gateway.Query(t, caller, nodeQuery(found[2])), `{"node": {`+found[0]+`}}`)
		types[found[1]] = true
	}
	assertEqual(t, "types", len(types), 6)
	assertEqual(t, "calls", gateway.drainRoutes(), nil)
}

func TestAnotherCallersKeyReturnsNull(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	for _, key := range []string{"organization:" + simulator.OrgID, "turnzero:conn-1-" + simulator.Marker(supportTeam.TurnZero)} {
		assertContains(t, string(gateway.Query(t, supportTeam, nodeQuery(key)).RequireOK(t).Data), key)
		outsider := gatewaytest.Credentials{Reason: simulator.OtherWorkspacePrefix + "a", TurnZero: simulator.TurnZeroToken("a")}
		assertResponse(t, gateway.Query(t, outsider, nodeQuery(key)), `{"node": null}`)
	}
}
