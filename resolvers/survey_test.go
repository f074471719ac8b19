package resolvers_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"switchboard/graph"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const (
	dependentsQuery = `{ connections { nodes { ... on ServiceConnection { serviceId recordId adapter
		dependents { own { reasonId } possible { reasonId } coverage { done } } } } } }`
	unknownReason = "00000000-0000-4000-8000-000000000000"
)

var settingsCalls = simulator.Match{Resource: simulator.Settings}

func buildSurveyQuery(arguments string) string {
	if arguments != "" {
		arguments = "(" + arguments + ")"
	}
	return "{ organization { pluginSurvey" + arguments + " { " + gatewaytest.SurveyFields + " } } }"
}

func (client *testClient) executeSurvey(arguments string) (gatewaytest.Survey, queryResult) {
	client.t.Helper()
	got := client.execute(buildSurveyQuery(arguments))
	survey, err := gatewaytest.ParseSurvey([]byte(got.text))
	if err != nil {
		client.t.Fatal(err)
	}
	c := survey.Coverage
	if c.Total != c.Checked+c.Pending+c.NotFound+c.Failed || c.Done != (c.Pending+c.Failed == 0) {
		client.t.Errorf("the coverage counts are inconsistent: %+v", c)
	}
	assertEqual(client.t, "INCOMPLETE errors", strings.Count(got.text, "INCOMPLETE"), min(1, c.Pending+c.Failed))
	return survey, got
}

func (r queryResult) getErrors() (all []graph.Extensions) {
	var response struct {
		Errors []struct{ Extensions graph.Extensions }
	}
	_ = json.Unmarshal([]byte(r.text), &response)
	for _, e := range response.Errors {
		all = append(all, e.Extensions)
	}
	return all
}

func (r queryResult) getErrorCodes() (codes []graph.Code) {
	for _, e := range r.getErrors() {
		codes = append(codes, e.Code)
	}
	return codes
}

func assertEqual[T any](t *testing.T, description string, got, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-expected +got):\n%.2000s", description, diff)
	}
}

func withQuota(perSecond int) func(*simulator.Config) {
	return func(config *simulator.Config) { config.Quota = perSecond }
}

func TestSurveyFetchesOnlyThePairsThatCouldMatchItsFilter(t *testing.T) {
	config := simulator.DefaultConfig()
	all := gatewaytest.GetExpectedSurveyRows(config)
	unhealthyServices := map[string]string{} // the service of each MCP connection that needs attention
	for _, c := range simulator.New(config).Connections() {
		if c.Status == simulator.NeedsAttention && c.Adapter == "mcp" {
			unhealthyServices[c.RecordID] = c.ServiceID
		}
	}
	type row = gatewaytest.SurveyRow
	reasonID := simulator.ReasonID(3)
	for filter, c := range map[string]struct {
		pairs, lists int
		matches      func(row) bool
	}{
		``:                                    {400, 2, func(row) bool { return true }},
		`modes: [SHARED], excluded: false`:    {400, 2, func(r row) bool { return r.Mode == "SHARED" && !r.Excluded }},
		`connectionStatuses: NEEDS_ATTENTION`: {10 * len(unhealthyServices), 2, func(r row) bool { return unhealthyServices[r.ReasonConnectionID] != "" }},

		`slugs: ["sentry", " linear", "linear"]`:                                {20, 1, func(r row) bool { return r.Slug == "linear" || r.Slug == "sentry" }},
		fmt.Sprintf(`reasonIds: [%q, %q]`, reasonID, strings.ToUpper(reasonID)): {40, 1, func(r row) bool { return r.ReasonID == reasonID }},
		fmt.Sprintf(`reasonIds: %q, slugs: "linear"`, reasonID):                 {1, 0, func(r row) bool { return r.ReasonID == reasonID && r.Slug == "linear" }},

		`slugs: "linear", connectionStatuses: UNKNOWN`: {0, 2, nil},
		`slugs: []`: {}, `reasonIds: []`: {}, `modes: []`: {}, `connectionStatuses: []`: {},
	} {
		t.Run(filter, func(t *testing.T) {
			runWithClient(t, nil, func(client *testClient) {
				expected := slices.DeleteFunc(slices.Clone(all), func(r row) bool { return c.matches == nil || !c.matches(r) })
				if c.matches != nil && len(expected) == 0 {
					client.t.Fatal("the test case matches no row")
				}
				for range 2 {
					survey, got := client.executeSurvey("filter: {" + filter + "}")
					assertEqual(client.t, "rows", survey.Nodes, expected)
					assertEqual(client.t, "errors", got.getErrorCodes(), nil)
					assertEqual(client.t, "matches, pairs, their calls and all calls",
						[]int{survey.TotalCount, survey.Coverage.Total, client.providers.Calls(settingsCalls), client.countCalls()}, []int{len(expected), c.pairs, c.pairs, 1 + c.lists + c.pairs})
				}
			})
		})
	}
}

func TestSurveySharesItsEntriesWithPluginSettings(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		client.execute(`{ organization { pluginSettings(slugs: "linear") { mode } } }`)
		time.Sleep(10 * time.Minute)
		if _, got := client.executeSurvey(`filter: {slugs: "linear"}`); got.stale || client.providers.Calls(settingsCalls) != 11 { // One revalidates the permission.
			client.t.Errorf("%d calls, stale %t", client.providers.Calls(settingsCalls), got.stale)
		}
		client.executeSurvey(`filter: {slugs: "linear"}, maxAge: 60`)
		assertEqual(client.t, "calls", client.providers.Calls(settingsCalls), 20)
		client.execute("mutation { a: refresh { query" + buildSurveyQuery(`filter: {slugs: "linear"}`) + "} b: refresh { query" + buildSurveyQuery(`filter: {slugs: "linear"}`) + "} }")
		assertEqual(client.t, "calls after two refreshes", client.providers.Calls(settingsCalls), 40)
	})
}

func TestSurveyReportsOnlyUnexpected404s(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		survey, _ := client.executeSurvey("")
		assertEqual(client.t, "unknown slugs", survey.Coverage.UnknownSlugs, []string{"personal-mcp", "status-page"})
		for filter, expectedText := range map[string]string{
			`slugs: ["linear", "nope", "Linear"]`:                                    `these plugins: \"Linear\", \"nope\".`,
			fmt.Sprintf(`reasonIds: [%q, %q]`, unknownReason, simulator.ReasonID(0)): `these Reasons: \"` + unknownReason,
		} {
			if _, got := client.executeSurvey("filter: {" + filter + "}"); !slices.Equal(got.getErrorCodes(), []graph.Code{graph.CodeNotFound}) || !strings.Contains(got.text, expectedText) {
				client.t.Errorf("%s: got %s", filter, got.text[strings.LastIndex(got.text, "coverage"):])
			}
		}
	})
	runWithClient(t, func(config *simulator.Config) { config.NonPlugins = config.Services }, func(client *testClient) {
		_, got := client.executeSurvey("")
		assertEqual(client.t, "errors when every pair is a 404", got.getErrorCodes(), []graph.Code{graph.CodeNotFound})
	})
}

func TestSurveyRejectsInvalidInputBeforeFetchingAnyPair(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		for _, arguments := range []string{`filter: {slugs: "a/b"}`, `filter: {reasonIds: "7"}`, `maxAge: -1`, `maxAge: 3601`, `first: -1`, `after: "nonsense"`} {
			assertEqual(client.t, arguments, client.execute(buildSurveyQuery(arguments)).getErrorCodes(), []graph.Code{graph.CodeBadUserInput})
		}
		assertEqual(client.t, "calls", client.countCalls(), 1)
	})
}

func TestSurveyRespondsBeforeTheTimeoutAndContinuesInTheBackground(t *testing.T) {
	runWithClient(t, withQuota(10), func(client *testClient) {
		// The survey does not need the catalog, so that is read only after its wait.
		got := client.execute(`{ organization { pluginSurvey(filter: {slugs: [` + repeatNumbered(` "plugin-%d"`, 40) + `]}) { nodes { connection { name } } } } }`)
		errs := got.getErrors()
		if len(errs) != 1 || errs[0].Code != graph.CodeIncomplete || got.duration > 10*time.Second || !strings.Contains(got.text, `"name"`) {
			client.t.Fatalf("got %+v after %v", errs, got.duration)
		}
		if p := errs[0].Progress; p.Total != 400 || p.Pending < 250 || p.Pending > 350 || p.SecondsLeft < 20 || p.SecondsLeft > 60 {
			client.t.Errorf("got %+v", p)
		}
		time.Sleep(time.Minute)
		client.providers.ResetCalls()
		if survey, _ := client.executeSurvey(`filter: {slugs: [` + repeatNumbered(` "plugin-%d"`, 40) + `]}`); !survey.Coverage.Done || client.providers.Calls(settingsCalls) > 0 {
			client.t.Errorf("got %+v", survey.Coverage)
		}
	})
}

func TestPagingSkipsAndRepeatsNothingWhileASurveyFills(t *testing.T) {
	expected := slices.DeleteFunc(gatewaytest.GetExpectedSurveyRows(simulator.DefaultConfig()), func(r gatewaytest.SurveyRow) bool { return r.Mode != "SHARED" })
	for seed := range uint64(4) {
		runWithClient(t, withQuota(1<<seed), func(client *testClient) {
			rng := rand.New(rand.NewPCG(seed, 0))
			client.executeSurvey(`filter: {slugs: ["linear", "zendesk"]}`) // These pairs are cached long before those that sort earlier.
			var rows []gatewaytest.SurveyRow
			for after, hasNextPage := "", true; hasNextPage; {
				page, _ := client.executeSurvey(fmt.Sprintf(`filter: {modes: SHARED}, first: %d, after: %q`, rng.IntN(40), after))
				rows, after, hasNextPage = append(rows, page.Nodes...), page.PageInfo.EndCursor, page.PageInfo.HasNextPage
			}
			assertEqual(client.t, "rows", rows, expected)
		})
	}
}

func TestPagingSkipsAFailedPairOnlyWhenNoneIsPending(t *testing.T) {
	all := gatewaytest.GetExpectedSurveyRows(simulator.DefaultConfig())
	runWithClient(t, withQuota(10), func(client *testClient) {
		client.providers.SetFault(settingsCalls, simulator.Fault{Kind: simulator.Null, Times: 3})
		var rows []gatewaytest.SurveyRow
		for after, hasNextPage := "", true; hasNextPage; {
			page, _ := client.executeSurvey(fmt.Sprintf(`first: 40, after: %q`, after))
			rows, after, hasNextPage = append(rows, page.Nodes...), page.PageInfo.EndCursor, page.PageInfo.HasNextPage
		}
		assertEqual(client.t, "rows after a transient failure", len(rows), len(all))
	})
	runWithClient(t, nil, func(client *testClient) {
		client.executeSurvey(`filter: {slugs: "sentry"}`)
		client.providers.SetFault(settingsCalls, simulator.Fault{Kind: simulator.Null})
		if page, _ := client.executeSurvey(`filter: {slugs: ["linear", "sentry"]}, first: 40`); len(page.Nodes) != 10 || page.PageInfo.HasNextPage {
			client.t.Errorf("after a persistent failure: got %+v", page)
		}
	})
}

func TestSurveyOfAFailingProvider(t *testing.T) {
	const two = `filter: {slugs: ["linear", "sentry"]}`
	runWithClient(t, nil, func(client *testClient) {
		client.executeSurvey(`filter: {slugs: "linear"}`)
		removeFault := client.providers.SetFault(settingsCalls, simulator.Fault{Kind: simulator.Null})
		survey, got := client.executeSurvey(two)
		assertEqual(client.t, "coverage", survey.Coverage, gatewaytest.Coverage{Total: 20, Checked: 10, Failed: 10})
		assertEqual(client.t, "progress", got.getErrors()[0].Progress, graph.Progress{Total: 20, Failed: 10})
		if got := client.execute(`{ organization { pluginSurvey(` + two + `) { coverage { error { code } } } } }`); !strings.Contains(got.text, `{"code":"UPSTREAM_INVALID"}`) {
			client.t.Errorf("got %s", got.text)
		}

		time.Sleep(time.Minute)
		got = client.execute(`{ organization { pluginSurvey(maxAge: 0, filter: {slugs: "linear"}) { nodes { freshness { stale } } } } }`)
		if !got.stale || !got.isComplete() || strings.Count(got.text, `"stale":true`) != 10 {
			client.t.Errorf("stale settings: got %+v", got)
		}

		removeFault()
		time.Sleep(10 * time.Second)
		if survey, got := client.executeSurvey(two); !survey.Coverage.Done || got.stale {
			client.t.Errorf("after the recovery: got %+v", survey.Coverage)
		}
	})
	for status, code := range map[int]graph.Code{http.StatusUnauthorized: graph.CodeUnauthenticated, http.StatusForbidden: graph.CodeForbidden} {
		runWithClient(t, nil, func(client *testClient) {
			client.providers.SetFault(settingsCalls, simulator.Fault{Status: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: "{}"})
			got := client.execute(buildSurveyQuery(two))
			if !slices.Equal(got.getErrorCodes(), []graph.Code{code}) || !strings.Contains(got.text, `"pluginSurvey":null`) || got.duration > time.Second {
				client.t.Errorf("got %+v", got)
			}
		})
	}
}

func TestLiveSurveyLimitsRetriesOfForbiddenPairsAndRecovers(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		pollFor := func(seconds int) (last queryResult) {
			for range seconds {
				last = client.execute(`subscription { live { organization { pluginSurvey { coverage { done } } } } }`)
				time.Sleep(time.Second)
			}
			return last
		}
		removeFault := client.providers.SetFault(settingsCalls, simulator.Fault{Status: http.StatusForbidden, Header: http.Header{"Content-Type": {"application/json"}}, Body: "{}"})
		const pairs, seconds = 400, 100
		if pollFor(seconds); client.providers.Calls(settingsCalls) > pairs+seconds {
			client.t.Errorf("%d calls", client.providers.Calls(settingsCalls))
		}
		removeFault()
		if got := pollFor(30); !got.isComplete() {
			client.t.Errorf("got %+v", got)
		}
	})
}

func TestDependentsOfEveryConnection(t *testing.T) {
	rows := gatewaytest.GetExpectedSurveyRows(simulator.DefaultConfig())
	runWithClient(t, withQuota(10), func(client *testClient) {
		got := client.execute(dependentsQuery)
		var response struct {
			Data struct {
				Connections struct {
					Nodes []struct {
						ServiceID, RecordID, Adapter string
						Dependents                   *struct{ Own, Possible []struct{ ReasonID string } }
					}
				}
			}
		}
		incomplete := slices.DeleteFunc(got.getErrors(), func(e graph.Extensions) bool { return e.Code == graph.CodeNotFound })
		incompleteCount := strings.Count(got.text, `"done":false`) / 3 // plugins
		if len(incomplete) != 1 || incomplete[0].Total != 10*incompleteCount || incomplete[0].Pending <= 10*(incompleteCount-5) || incompleteCount < 20 {
			client.t.Fatalf("%d plugins are not done, and the errors are %+v", incompleteCount, incomplete)
		}

		time.Sleep(time.Minute)
		got = client.execute(dependentsQuery)
		assertEqual(client.t, "errors", got.getErrorCodes(), slices.Repeat([]graph.Code{graph.CodeNotFound}, 6))
		assertEqual(client.t, "calls", client.providers.Calls(settingsCalls)-client.providers.CallsWithStatus(settingsCalls, http.StatusTooManyRequests), 400)
		_ = json.Unmarshal([]byte(got.text), &response)
		assertEqual(client.t, "connections", len(response.Data.Connections.Nodes), 120)
		for _, c := range response.Data.Connections.Nodes {
			var own, possible []struct{ ReasonID string }
			for _, r := range rows {
				switch {
				case r.Slug != c.ServiceID || r.Excluded:
				case r.ReasonConnectionID == c.RecordID:
					own = append(own, struct{ ReasonID string }{r.ReasonID})
				case c.Adapter == "MCP" && r.Mode == "SHARED" && r.ReasonConnectionID != "":
				default:
					possible = append(possible, struct{ ReasonID string }{r.ReasonID})
				}
			}
			if isPlugin := possible != nil; isPlugin != (c.Dependents != nil) {
				client.t.Errorf("%s: got %+v", c.ServiceID, c.Dependents)
			} else if isPlugin {
				assertEqual(client.t, "own", c.Dependents.Own, own)
				assertEqual(client.t, "possible", c.Dependents.Possible, possible)
			}
		}
	})
}
