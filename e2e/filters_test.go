package e2e

import (
	"encoding/json"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

// listedPage is a page of connections or of services.
type listedPage struct {
	Nodes      []listedNode
	TotalCount int
	Counts     map[string]int
	PageInfo   struct {
		HasNextPage, HasPreviousPage bool
		StartCursor, EndCursor       *string
	}
}

type listedNode struct{ Key, Name, Status string }

// readPage reads the field aliased as page, at the top or in the organization.
func readPage(t testing.TB, response *gatewaytest.Response) listedPage {
	t.Helper()
	data := gatewaytest.Decode[struct {
		Page         *listedPage
		Organization struct{ Page listedPage }
	}](t, response.RequireOK(t))
	if data.Page != nil {
		return *data.Page
	}
	return data.Organization.Page
}

func TestFilters(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	inAnHour := time.Now().Add(time.Hour).Format(time.RFC3339)
	caller := gateway.newCaller(editReply(turnZeroRoute, "2020-02-01T00:00:00Z", inAnHour))
	for query, cases := range map[string]map[string][]string{
		`query($filter: ConnectionFilter) { page: connections(filter: $filter) { totalCount nodes { name } } }`: {
			`null`:                                       {"alerts", "Build runner", "outil-réseau", "Roadmap"},
			`{"search": "", "statuses": null}`:           {"alerts", "Build runner", "outil-réseau", "Roadmap"},
			`{"providers": ["TURNZERO"]}`:                {"Build runner", "outil-réseau"},
			`{"providers": ["REASON", "REASON"]}`:        {"alerts", "Roadmap"},
			`{"providers": []}`:                          {},
			`{"statuses": ["NEEDS_ATTENTION"]}`:          {"alerts"},
			`{"statuses": []}`:                           {},
			`{"search": "ROADM"}`:                        {"Roadmap"},
			`{"search": " roadmap\n"}`:                   {"Roadmap"},
			`{"search": "équipe"}`:                       {"Roadmap"},
			`{"search": "sentry"}`:                       {"alerts"},
			`{"search": "RÉSEAU"}`:                       {"outil-réseau"},
			`{"search": "ｒｅｓｅａｕ"}`:                       {"outil-réseau"},
			`{"search": ".*"}`:                           {},
			`{"expiresWithinSeconds": 7200}`:             {"outil-réseau"},
			`{"expiresWithinSeconds": 60}`:               {},
			`{"expiresWithinSeconds": 2147483647}`:       {"outil-réseau"},
			`{"search": "l", "statuses": ["CONNECTED"]}`: {"Build runner", "outil-réseau", "Roadmap"},

			`{"serviceIds": [" Linear ", "kintai"]}`:           {"Roadmap"},
			`{"serviceIds": ["sentry"]}`:                       {"alerts"},
			`{"serviceIds": []}`:                               {},
			`{"scopes": ["PERSONAL"]}`:                         {"Roadmap"},
			`{"scopes": ["PERSONAL", "ORGANIZATION"]}`:         {"alerts", "Roadmap"},
			`{"scopes": []}`:                                   {},
			`{"adapters": ["NATIVE"]}`:                         {"alerts"},
			`{"adapters": []}`:                                 {},
			`{"ownerUserIds": ["USR_OPS", ""]}`:                {"Roadmap"},
			`{"ownerUserIds": ["sentry"]}`:                     {},
			`{"ownerUserIds": []}`:                             {},
			`{"capabilities": ["RÉSUMÉS", "prompts"]}`:         {"Roadmap"},
			`{"capabilities": []}`:                             {},
			`{"scopes": ["PERSONAL"], "adapters": ["NATIVE"]}`: {},
			`{"noSuccessWithinSeconds": 60}`:                   {"alerts", "Roadmap"},
			`{"noSuccessWithinSeconds": 2147483647}`:           {"alerts"},
			`{"renewed": true}`:                                {"Build runner"},
			`{"renewed": false}`:                               {"outil-réseau"},
			`{"renewed": false, "scopes": ["PERSONAL"]}`:       {},
		},
		`query($filter: ServiceFilter) { organization { page: services(filter: $filter) { totalCount nodes { name } } } }`: {
			`{}`: {"linear", "Sentry", "勤怠管理"},
			`{"statuses": ["NOT_CONNECTED", "CONNECTED"]}`: {"linear", "勤怠管理"},
			`{"statuses": []}`:                                 {},
			`{"search": "SENT"}`:                               {"Sentry"},
			`{"search": "勤怠"}`:                                 {"勤怠管理"},
			`{"search": "kintai"}`:                             {"勤怠管理"},
			`{"search": "n", "statuses": ["NEEDS_ATTENTION"]}`: {"Sentry"},
		},
	} {
		for filter, expected := range cases {
			t.Run(filter, func(t *testing.T) {
				variables := gatewaytest.Object{"filter": json.RawMessage(filter)}
				page := readPage(t, gateway.Send(t, gatewaytest.Request{Credentials: caller, Query: query, Variables: variables}))
				var names []string
				for _, node := range page.Nodes {
					names = append(names, node.Name)
				}
				assertEqual(t, "names", names, expected)
				assertEqual(t, "totalCount", page.TotalCount, len(expected))
			})
		}
	}
}

func TestConditionOmitsTheProviderThatCannotMatch(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	for _, condition := range []string{`serviceIds: "linear"`, `scopes: PERSONAL`, `adapters: MCP`, `ownerUserIds: "a"`, `capabilities: "tools"`, `noSuccessWithinSeconds: 0`, `renewed: false`} {
		provider, route := "REASON", connectionsRoute
		if condition == `renewed: false` {
			provider, route = "TURNZERO", turnZeroRoute
		}
		assertResponse(t, gateway.Query(t, gateway.newCaller(nil), `{ connections(filter: {`+condition+`}) { sources { provider } } }`),
			`{"connections": {"sources": [{"provider": "`+provider+`"}]}}`)
		assertEqual(t, "calls for "+condition, gateway.drainRoutes(), []string{route})
	}
	assertErrorsAt(t, gateway.Query(t, gateway.newCaller(nil), `{ connections(filter: {noSuccessWithinSeconds: -1}) { totalCount } }`), "BAD_USER_INPUT at connections")
}

func TestUnifiedListCountsAndNamesItsSources(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	caller := gateway.newCaller(nil)
	assertResponse(t, gateway.Query(t, caller, `{ connections(first: 2) {
		nodes { __typename name } totalCount counts { connected needsAttention notConnected unknown } sources { provider state }
	} }`), `{"connections": {
		"nodes": [{"__typename": "ServiceConnection", "name": "alerts"}, {"__typename": "TurnZeroConnection", "name": "Build runner"}],
		"totalCount": 4, "counts": {"connected": 2, "needsAttention": 1, "notConnected": 1, "unknown": 0},
		"sources": [{"provider": "REASON", "state": "FRESH"}, {"provider": "TURNZERO", "state": "FRESH"}]}}`)

	assertResponse(t, gateway.Query(t, caller, `{ connections(filter: {providers: [TURNZERO]}) { sources { provider } } }`),
		`{"connections": {"sources": [{"provider": "TURNZERO"}]}}`)

	const sources = `{ connections { totalCount sources { provider state } } }`
	assertResponse(t, gateway.Query(t, gatewaytest.Credentials{Reason: caller.Reason}, sources),
		`{"connections": {"totalCount": 2, "sources": [{"provider": "REASON", "state": "FRESH"}, {"provider": "TURNZERO", "state": "NO_CREDENTIAL"}]}}`)

	anonymous := gateway.Query(t, gatewaytest.Credentials{}, sources)
	assertEqual(t, "data without credentials", string(anonymous.Data), `{"connections":null}`)
	assertContains(t, string(anonymous.Body), "UNAUTHENTICATED", "X-TurnZero-Authorization")
}
