package e2e

import (
	"encoding/json"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
)

func TestVariablesAreCoercedOrRejectedByName(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	const (
		paged    = `query($v: Int) { organization { services(first: $v) { nodes { id } } } }`
		filtered = `query($v: ConnectionFilter) { connections(filter: $v) { sources { provider } } }`
		service  = `query($v: ID = "linear") { organization { service(id: $v) { id } } }`
		slugs    = `query($v: [String!] = ["linear"]) { organization { pluginSettings(reasonIds: [], slugs: $v) { id } } }`
		skipped  = `query($v: Boolean = true) { __typename @skip(if: $v) }`
		turnZero = `{"connections": {"sources": [{"provider": "TURNZERO"}]}}`
	)
	for _, c := range []struct{ query, value, data, rejection string }{
		{query: paged, value: `1.0`, data: `{"organization": {"services": {"nodes": [{"id": "airtable"}]}}}`},
		{query: paged, value: `1.5`, rejection: "$v must be an integer"},
		{query: paged, value: `"1"`, rejection: "$v must be an integer"},
		{query: paged, value: `3000000000`, rejection: "32 bits"},
		{query: filtered, value: `{"expiresWithinSeconds": 1e3}`, data: turnZero},
		{query: filtered, value: `{"providers": " turnZero "}`, data: turnZero},
		{query: filtered, value: `{"statuses": ["CONNECTED", "broken"]}`, rejection: "$v.statuses[1] must be one of CONNECTED, NEEDS_ATTENTION"},
		{query: filtered, value: `{"statuses": [null]}`, rejection: "$v.statuses[0] is null"},
		{query: filtered, value: `{"search": 5}`, rejection: "$v.search must be a string"},
		{query: filtered, value: `{"serch": "x"}`, rejection: `$v has the field "serch"`},
		{query: filtered, value: `[]`, rejection: "$v must be an object"},
		{query: service, value: `7`, data: `{"organization": {"service": null}}`},
		{query: service, value: `null`, rejection: "$v is null"},
		{query: slugs, value: `null`, rejection: "$v is null"},
		{query: skipped, value: `null`, rejection: "$v is null"},
		{query: skipped, value: `"false"`, rejection: "$v must be true or false"},
		{query: `query($w: Int!) { connections(first: $w) { totalCount } }`, value: `1`, rejection: "$w is missing"},
	} {
		t.Run(c.value, func(t *testing.T) {
			response := gateway.Send(t, gatewaytest.Request{Query: c.query, Variables: gatewaytest.Object{"v": json.RawMessage(c.value)}, Credentials: supportTeam})
			if c.rejection == "" {
				assertResponse(t, response, c.data)
				return
			}
			assertErrorsAt(t, response, "BAD_USER_INPUT at ")
			assertContains(t, response.Errors[0].Message, c.rejection)
			assertEqual(t, "data", string(response.Data), "")
		})
	}
}

func TestAnotherOperationsVariablesDoNotCount(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	assertResponse(t, gateway.Send(t, gatewaytest.Request{
		Query:         `query A($v: Boolean!) { __typename @skip(if: $v) } query B($v: ID) { organization(id: $v) { slug } }`,
		OperationName: "B", Variables: gatewaytest.Object{"v": nil}, Credentials: supportTeam,
	}), `{"organization": {"slug": "example-works"}}`)
}

func TestInvalidSubscriptionIsRejected(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		gateway, _ := startSimulated(t)
		const sources = " { sources { state } }"
		for fields, code := range map[string]string{
			"connectionUpdates(filter: {providers: []})" + sources:                              "BAD_USER_INPUT",
			"connectionUpdates(filter: {providers: REASON, expiresWithinSeconds: 1})" + sources: "BAD_USER_INPUT",
			"a: connectionUpdates" + sources + " b: connectionUpdates" + sources:                "GRAPHQL_VALIDATION_FAILED",
			"connectionUpdates @skip(if: true)" + sources:                                       "GRAPHQL_VALIDATION_FAILED",
		} {
			subscribe(t, gateway, gatewaytest.Request{Query: "subscription { " + fields + " }", Credentials: supportTeam}).expectEndWithCode(t, code)
		}
	})
}
