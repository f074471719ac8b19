package engine

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/resolvers"
	"switchboard/upstream/simulator"
)

// injectEdgeCases adds strings that need escaping to the simulator's responses. For credentials that end in "broken", it
// also makes timestamps invalid and TurnZero unavailable.
func injectEdgeCases(providers http.Handler) http.Handler {
	timestamp := regexp.MustCompile(`"checkedAt":"[^"]*"`)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		broken := strings.HasSuffix(r.Header.Get("Authorization"), "broken")
		if broken && r.Method == http.MethodPost {
			w.WriteHeader(http.StatusTeapot)
			return
		}
		response := httptest.NewRecorder()
		providers.ServeHTTP(response, r)
		body := bytes.ReplaceAll(response.Body.Bytes(), []byte(`"name":"`), []byte(`"name":"\"\\ \u0000\b\t\n</script>\u2028 😀\ud800`+"\x7f\xff"))
		if at := timestamp.FindIndex(body); broken && at != nil {
			body = slices.Replace(body, at[0], at[1], []byte(`"checkedAt":"yesterday"`)...)
		}
		w.WriteHeader(response.Code)
		_, _ = w.Write(body)
	})
}

func gatewayArguments(known string) map[string][]string {
	const unknown = `"00000000-0000-4000-8000-000000000000"`
	statuses := []string{`{statuses: [CONNECTED]}`, `{statuses: NEEDS_ATTENTION}`, `{statuses: []}`, `{search: " LIN "}`, `{search: "\"\\"}`, `null`}
	paging := []string{"0", "1", "3", "100", "-1", "null"}
	return map[string][]string{
		"organization.id":           {"null", "null", "null", `"elsewhere"`},
		"connections.filter":        append([]string{`{providers: [TURNZERO]}`, `{providers: []}`, `{expiresWithinSeconds: 9999999}`, `{scopes: PERSONAL}`, `{renewed: true}`}, statuses...),
		"connections.orderBy":       {"NAME", "STATUS", "EXPIRES_AT", "LAST_SUCCESS"},
		"connectionUpdates.filter":  statuses,
		"refresh.provider":          {"null", "REASON", "TURNZERO"},
		"services.filter":           statuses,
		"connections.first":         paging,
		"services.first":            paging,
		"connections.after":         {"null", `""`, `"nonsense"`},
		"services.after":            {"null", `""`, `"nonsense"`},
		"service.id":                {`"linear"`, `"LINEAR"`, `"none"`, `7`},
		"node.key":                  {`"reason:linear:linear-c0"`, `"service:sentry"`, `"agent:` + known[1:], `"settings:` + known[1:37] + `:linear"`, `"organization:` + simulator.OrgID + `"`, `"turnzero:none"`, `"bad"`},
		"_entities.representations": {`[]`, `{__typename: "Service", id: "linear"}`, `[{__typename: "Reason", id: ` + known + `}, {__typename: "Reason", id: ` + unknown + `}, {__typename: "Source"}, {__typename: "ServiceConnection", key: "reason:linear:linear-c1"}, {__typename: "TurnZeroConnection", key: "turnzero:none"}]`},
		"reason.id":                 {known, strings.ToUpper(known), unknown, `"bad"`},
		"pluginSettings.reasonIds":  {"null", "[]", known, "[" + known + ", " + known + "]", "[" + unknown + `, "bad"]`},
		"pluginSettings.slugs":      {`["linear"]`, `["linear", "plugin-1"]`, `"sentry"`, `[]`, `["none", "..", "linear"]`},
		"pluginSurvey.filter":       {"null", "{modes: SHARED}", "{excluded: false, connectionStatuses: CONNECTED}", "{reasonIds: [" + known + ", " + unknown + "]}", `{slugs: ["none", "linear"]}`, `{slugs: ".."}`, "{slugs: []}"},
		"pluginSurvey.maxAge":       {"900", "0", "-1"},
		"pluginSurvey.first":        paging,
		"pluginSurvey.after":        {"null", `""`, `"nonsense"`},
		"reasons.filter":            {"null", "{}", `{search: " E "}`, `{search: "none"}`},
		"health.maxAge":             {"900", "0", "-1"},
		"dependents.maxAge":         {"900", "0", "-1"},
		"events.filter":             {"null", `{kinds: CONNECTION_BROKEN, since: "2027-01-08"}`},
		"events.first":              {"0", "100", "-1"},
		"events.after":              {"null", `"nonsense"`},
		"events.orderBy":            {"NEWEST_FIRST", "OLDEST_FIRST"},
		"pluginSettings.maxAge":     {"null", "600", "-1"},
		"pluginSettings.slug":       {`"linear"`, `"plugin-1"`, `" sentry "`, `"none"`, `"a/b"`},
	}
}

func TestGatewayAgreesWithGqlgen(t *testing.T) {
	config := simulator.DefaultConfig()
	config.Services, config.ConnectionsPerService, config.Reasons = 4, 2, 2
	providers := simulator.New(config)
	root, _ := resolvertest.New(t, injectEdgeCases(providers))
	e := New(graph.Bind(root), highLimits)
	e.EnableEncodingCache(1<<20, graph.ImmutableTypes)
	callerNamed := func(reason, turnZero string) resolvers.Caller {
		return root.NewCaller(provider.Array[string]{"reason_sim_" + reason, turnZero}, false)
	}
	execute := func(p *Plan, caller resolvers.Caller, watch resolvers.SubscriptionState) (Response, resolvers.SubscriptionState) {
		session := root.Begin(t.Context(), resolvers.Request{Caller: caller, Limits: resolvertest.HighLimits, State: watch, Plan: p})
		response := respond(session, p, session, 1000)
		return response, session.End().State
	}
	reasons, _ := execute(plan(t, e, `{ organization { reasons { id } } }`, nil), callerNamed("warm", ""), resolvers.SubscriptionState{})
	arguments := gatewayArguments(regexp.MustCompile(`"[0-9a-f-]{36}"`).FindString(string(reasons.Body)))
	refresh := plan(t, e, `mutation { refresh { __typename } }`, nil)

	seen := map[string]int{}
	for seed := range uint64(600) {
		g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), schema: e.schema, arguments: arguments}
		query, variables := g.generateOperation(pickKind(g))
		p := plan(t, e, query, variables)
		name := pick(g, "warm", "warm", "broken", fmt.Sprint("cold", seed))
		caller := callerNamed(name, pick(g, "tz_sim_"+name, "tz_sim_"+name, ""))
		var watch resolvers.SubscriptionState
		if p.Kind == ast.Subscription && g.IntN(3) > 0 { // a later event, which may have changes
			_, watch = execute(p, caller, watch)
			providers.SetConnectionStatus(pick(g, providers.Connections()...).ID, pick(g, "connected", "needs_attention"))
			execute(refresh, caller, resolvers.SubscriptionState{})
		}
		if p.Kind == ast.Mutation { // Else one that reads between its refreshes sees older data in its first run than in the next.
			execute(refresh, caller, resolvers.SubscriptionState{})
		}

		first, _ := execute(p, caller, watch)
		for slices.ContainsFunc(first.Errors, func(e Error) bool { return e.Extensions.Pending > 0 }) { // A live survey does not wait.
			time.Sleep(time.Millisecond)
			first, _ = execute(p, caller, watch)
		}
		responses := []Response{first}
		for range 3 { // The later executions copy cached encodings.
			repeated, _ := execute(p, caller, watch)
			responses = append(responses, repeated)
		}
		session := root.Begin(t.Context(), resolvers.Request{Caller: caller, Limits: resolvertest.HighLimits, State: watch})
		expected := executeWithGqlgen(t, session, e, query, variables, session)
		session.End()
		for _, got := range responses {
			if diff := cmp.Diff(expected, normalizeResponse(t, got)); diff != "" {
				t.Fatalf("seed %d, caller %s (-gqlgen +engine):\n%s\n%s\n%v", seed, name, diff, query, variables)
			}
		}
		for _, err := range first.Errors {
			if err.Extensions.Code == graph.CodeInternal {
				t.Errorf("seed %d: internal error at %v", seed, err.Path)
			}
		}
		seen[fmt.Sprint(p.Kind, " with data ", first.HasData, " and errors ", len(first.Errors) > 0)]++
	}
	if e.EncodingCacheSize() == 0 {
		t.Error("no encoding was cached")
	}
	for _, kind := range []string{"query", "mutation", "subscription"} {
		for _, errors := range []string{"true", "false"} {
			if name := kind + " with data true and errors " + errors; seen[name] < 5 {
				t.Errorf("the generator no longer covers a %s: %v", name, seen)
			}
		}
	}
}
