package e2e

import (
	"fmt"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

// The tests in resolvers check a survey's contents, and those in server check its rate.

const (
	completeSurvey   = "{ organization { pluginSurvey { " + gatewaytest.SurveyFields + " } } }"
	dependentsFields = `nodes { ... on ServiceConnection { dependents { own { reasonId } } } }`
)

func assertCompleteSurvey(t *testing.T, body []byte, config simulator.Config) {
	t.Helper()
	survey, err := gatewaytest.ParseSurvey(body)
	if err != nil {
		t.Fatal(err)
	}
	assertEqual(t, "rows", survey.Nodes, gatewaytest.GetExpectedSurveyRows(config))
}

func TestSurveyPairsAreCountedOnceAndRejectedBeforeAnyCall(t *testing.T) {
	t.Parallel()
	g, providers := startSimulated(t, "--max-survey-pairs=20", "--max-plugin-settings=1")
	for _, query := range []string{completeSurvey, "{ connections { " + dependentsFields + " } }"} {
		rejection := g.Query(t, supportTeam, query)
		assertErrorsAt(t, rejection, "TOO_COSTLY at ")
		assertContains(t, rejection.Errors[0].Message, "limit of 20 pairs", "`slugs`", "--max-survey-pairs")
		subscribeOverWebSocket(t, g, gatewaytest.Request{Credentials: supportTeam, Query: "subscription { live " + query + " }"}).expectEndWithCode(t, "TOO_COSTLY")
	}
	g.Query(t, supportTeam, `{
		connections(filter: {serviceIds: ["linear", "sentry"]}) { `+dependentsFields+` }
		organization {
			shared: pluginSurvey(filter: {slugs: ["linear", "sentry"], modes: SHARED}) { totalCount }
			excluded: pluginSurvey(filter: {slugs: "linear", excluded: true}) { edges { cursor node { id } } }
		}
	}`).RequireOK(t)
	assertEqual(t, "calls", providers.Calls(settingsCalls), 20)
}

func TestSurveysDefaultMaxAgeIsCappedByTheFlag(t *testing.T) {
	t.Parallel()
	g, _ := startSimulated(t, "--settings-max-age=1m")
	const query = `{ organization { pluginSurvey(filter: {slugs: "linear"} %[1]s) { totalCount } service(id: "linear") { connections { dependents%[2]s { own { id } } } } } }`
	g.Query(t, supportTeam, fmt.Sprintf(query, "", "")).RequireOK(t)
	assertEqual(t, "errors", len(g.Query(t, supportTeam, fmt.Sprintf(query, "maxAge: 61", "(maxAge: 61)")).Errors), 4)
}

func TestDeferredSurveyBlocksNoOtherField(t *testing.T) {
	t.Parallel()
	g, providers := startSimulated(t)
	const linear = `service(id: "linear") { connections { dependents { coverage { done } } } }`
	g.Query(t, supportTeam, "{ organization { "+linear+" } }").RequireOK(t)
	held := providers.Hold(settingsCalls)
	parts := openParts(t, g, gatewaytest.Request{Credentials: supportTeam,
		Query: `{ organization { ... @defer { pluginSurvey(filter: {slugs: ["linear", "sentry"]}) { totalCount } } ` + linear + ` } }`}, gatewaytest.AcceptIncremental)
	assertContains(t, readNextPart(t, parts), `"done":true`)
	held.Release()
	assertContains(t, readLastPart(t, parts), `"totalCount":20`)
}

func TestEachOperationOfABatchHasItsOwnIncomplete(t *testing.T) {
	t.Parallel()
	g, providers := startSimulated(t)
	providers.SetFault(settingsCalls, simulator.Fault{Kind: simulator.Null})
	one := gatewaytest.Request{Query: `{ connections(filter: {serviceIds: ["linear", "sentry"]}) { ` + dependentsFields + ` } }`}
	responses := g.Send(t, gatewaytest.Request{Credentials: supportTeam, Batch: []gatewaytest.Request{one, one}})
	for _, response := range responses.Batch {
		assertErrorsAt(t, response, "INCOMPLETE at connections.nodes.0.dependents")
	}
	assertEqual(t, "errors that count each plugin once", strings.Count(string(responses.Body), `"total":20,"failed":20`), 2)
}

func TestSecondReplicaServesASurveyFromRedis(t *testing.T) {
	t.Parallel()
	config := simulator.DefaultConfig()
	providers := gatewaytest.StartSimulator(t, config)
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, redistest.Start(t).URL())
	for _, replica := range replicas {
		assertCompleteSurvey(t, replica.Query(t, supportTeam, completeSurvey).Body, config)
		assertEqual(t, "calls", providers.Calls(settingsCalls), 400)
	}
}

func TestQueryCommandRetriesUntilASurveyCompletes(t *testing.T) {
	t.Parallel()
	config := simulator.Config{Services: 6, ConnectionsPerService: 1, Reasons: 10, NonPlugins: 1, Quota: 20}
	providers := gatewaytest.StartSimulator(t, config)
	g := gatewaytest.Start(t, providers.URL, "--timeout=1500ms") // half of what the quota needs
	g.Query(t, supportTeam, "{ organization { reasons { id } services { totalCount } } }")
	got := gatewaytest.Run(t, []string{"REASON_API_KEY=" + supportTeam.Reason}, "query", "--url", g.URL, completeSurvey)
	if assertCompleteSurvey(t, []byte(got.Stdout), config); got.ExitCode != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestLiveHealthFollowsAConnectionWithinTheLimitOfItsPairs(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartSimulator(t, simulator.Config{Services: 2, ConnectionsPerService: 1, Reasons: 3})
	providers.SetConnectionStatus("sentry-c0", simulator.Connected)
	g := gatewaytest.Start(t, providers.URL, fastRenewalFlag, "--max-survey-pairs=6", "--max-plugin-settings=1")
	held := providers.Hold(settingsCalls)
	events := subscribeOverSSE(t, g, gatewaytest.Request{Credentials: supportTeam, Query: `subscription { live { organization { reasons { health { state } } } } }`})
	first := events.expect(t, "next")
	assertEqual(t, "errors", first.Codes(), []string{"INCOMPLETE"})
	assertEqual(t, "unknown Reasons", strings.Count(string(first.Body), "UNKNOWN"), 3)
	held.Release()
	for strings.Count(string(events.expect(t, "next").Body), `"HEALTHY"`) < 3 {
	}
	breakLinear(providers)
	for !strings.Contains(string(events.expect(t, "next").Body), "UNHEALTHY") {
	}
}
