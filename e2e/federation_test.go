package e2e

import (
	"fmt"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func newEntitiesRequest(caller gatewaytest.Credentials, selections string, representations ...gatewaytest.Object) gatewaytest.Request {
	return gatewaytest.Request{
		Credentials: caller, Variables: gatewaytest.Object{"representations": representations},
		Query: `query($representations: [_Any!]!) { _entities(representations: $representations) { ` + selections + ` } }`,
	}
}

func newRepresentation(typename, field string, value any) gatewaytest.Object {
	return gatewaytest.Object{"__typename": typename, field: value}
}

func TestEntitiesResolveEachRepresentationAtItsIndex(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	request := newEntitiesRequest(gateway.newCaller(nil), `... on Node { key }`,
		newRepresentation("Reason", "id", strings.ToUpper(reasonA)),
		newRepresentation("TurnZeroConnection", "key", "turnzero:c1"),
		newRepresentation("ServiceConnection", "key", "reason:linear:c1"),
		newRepresentation("Service", "id", "sentry"),
		newRepresentation("Organization", "id", "org_1"),
		newRepresentation("Reason", "id", reasonA),
		// The caller sees none of these.
		newRepresentation("Organization", "id", "org_2"),
		newRepresentation("Service", "id", 7),
		// These are malformed.
		newRepresentation("ServiceConnection", "key", "turnzero:c1"),
		newRepresentation("Service", "name", "sentry"),
		newRepresentation("Offering", "id", "o1"),
	)
	const found = `{"key": "agent:` + reasonA + `"}`
	assertResponse(t, gateway.Send(t, request), `{"_entities": [`+found+`, {"key": "turnzero:c1"}, {"key": "reason:linear:c1"},
		{"key": "service:sentry"}, {"key": "organization:org_1"}, `+found+`, null, null, null, null, null]}`,
		"BAD_USER_INPUT at _entities.8", "BAD_USER_INPUT at _entities.9", "BAD_USER_INPUT at _entities.10")
	assertEqual(t, "calls beside self", len(gateway.drainRoutes()), 3)

	// The objects are in memory now, but only for their caller.
	request = newEntitiesRequest(gatewaytest.Credentials{TurnZero: request.Credentials.TurnZero}, `... on Node { key }`,
		newRepresentation("Service", "id", "sentry"), newRepresentation("TurnZeroConnection", "key", "turnzero:c1"))
	assertResponse(t, gateway.Send(t, request), `{"_entities": [null, {"key": "turnzero:c1"}]}`, "UNAUTHENTICATED at _entities.0")
}

func TestThousandsOfEntitiesCostOneListOfEachKind(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartSimulator(t, simulator.Config{Services: 1000, ConnectionsPerService: 3, Reasons: 150})
	gateway := gatewaytest.Start(t, providers.URL)
	var representations []gatewaytest.Object
	var expected []string
	for i, connection := range providers.Connections() {
		key := "reason:" + connection.ServiceID + ":" + connection.ID
		representations = append(representations, newRepresentation("ServiceConnection", "key", key), newRepresentation("Reason", "id", simulator.ReasonID(i)))
		if expected = append(expected, `{"key":"`+key+`"}`, "null"); i < 150 {
			expected[len(expected)-1] = `{"key":"agent:` + simulator.ReasonID(i) + `"}`
		}
	}
	assertResponse(t, gateway.Send(t, newEntitiesRequest(supportTeam, `... on Node { key }`, representations...)), `{"_entities": [`+strings.Join(expected, ",")+`]}`)
	assertNewCalls(t, providers, callCounts{simulator.Self: 1, simulator.Connections: 1, simulator.Reasons: 1})
}

func TestSubgraphSDLNeedsNoCredential(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	served := gatewaytest.Decode[struct{ Service struct{ SDL string } }](t, gateway.Query(t, gatewaytest.Credentials{}, `{ service: _service { sdl } }`).RequireOK(t)).Service.SDL
	assertEqual(t, "gateway schema --federation", gatewaytest.Run(t, nil, "schema", "--federation").Stdout, served)
	assertContains(t, served, `type Reason implements Node @key(fields: "id")`)

	var fields, copies strings.Builder
	for i := range 101 {
		fmt.Fprintf(&fields, "a%d: sdl ", i)
		fmt.Fprintf(&copies, "a%d: _service { sdl } ", i)
	}
	for _, query := range []string{"{ _service { " + fields.String() + "} }", "{ " + copies.String() + "}"} {
		assertEqual(t, "codes", gateway.Query(t, gatewaytest.Credentials{}, query).Codes(), []string{"TOO_COSTLY"})
	}
}
