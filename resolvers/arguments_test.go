package resolvers_test

import (
	"fmt"
	"strings"
	"testing"

	"switchboard/graph"
	"switchboard/upstream/simulator"
)

func TestLongArgumentsAreChargedForEachObject(t *testing.T) {
	buildEntities := func(count int) string {
		representation := fmt.Sprintf(`{__typename: "Organization", id: %q}`, simulator.OrgID)
		return `{ _entities(representations: [` + strings.Repeat(representation, count) + `]) {
			... on Organization { services(filter: {statuses: [` + strings.Repeat("CONNECTED ", 20_000) + `]}) { totalCount } } } }`
	}
	buildSurvey := func(first int) string {
		return fmt.Sprintf(`{ organization { pluginSurvey(first: %d) { nodes { reason { %s } } } } }`,
			first, repeatNumbered(` a%d: pluginSettings(slug: "linear`+strings.Repeat(" ", 4000)+`") { mode }`, 20))
	}
	runWithClient(t, nil, func(client *testClient) {
		assertEqual(client.t, "a few entities", client.execute(buildEntities(10)).getErrorCodes(), nil)
		assertEqual(client.t, "many entities", client.execute(buildEntities(3000)).getErrorCodes(), []graph.Code{graph.CodeTooCostly})
		assertEqual(client.t, "a few rows", client.execute(buildSurvey(10)).getErrorCodes(), nil)
		assertEqual(client.t, "many rows", client.execute(buildSurvey(400)).getErrorCodes(), []graph.Code{graph.CodeTooCostly})
	})
}

func TestEmptyListInAReasonConditionCausesNoCall(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		for _, condition := range []string{"serviceIds", "scopes", "adapters", "ownerUserIds", "capabilities"} {
			response := client.execute(`{ connections(filter: {` + condition + `: []}) { totalCount } }`)
			assertEqual(client.t, condition, response.text, `{"data":{"connections":{"totalCount":0}}}`)
		}
		assertEqual(client.t, "calls", client.countCalls(), 0)
	})
}

func TestKeyWithAMisspelledKindIsRejectedWithoutACall(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		for _, key := range []string{"REASON:linear:c1", "TurnZero:c1", "Service:linear"} {
			assertEqual(client.t, key, client.execute(`{ node(key: "`+key+`") { key } }`).getErrorCodes(), []graph.Code{graph.CodeBadUserInput})
		}
		assertEqual(client.t, "calls", client.countCalls(), 0)
	})
}
