package resolvers_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"switchboard/graph"
	"switchboard/upstream/simulator"
)

const healthQuery = `{ organization { reasons { health { state problems { cause settings { slug service { id } } } } } } }`

// runWithHealthyWorkspace has 7 Reasons, and the services linear, sentry and one that is not a plugin, each with one working connection.
// Reasons 0, 3 and 6 name linear's connection, 2 and 5 name sentry's, 2 excludes linear, and 4 excludes sentry.
func runWithHealthyWorkspace(t *testing.T, test func(client *testClient)) {
	runWithClient(t, func(config *simulator.Config) {
		config.Services, config.ConnectionsPerService, config.NonPlugins, config.Reasons = 3, 1, 1, 7
	}, func(client *testClient) {
		for _, connection := range client.providers.Connections() {
			client.providers.SetConnectionStatus(connection.ID, simulator.Connected)
		}
		test(client)
	})
}

// assertHealth compares each Reason's state and problems, as "STATE CAUSE:slug...", and the error codes.
func (client *testClient) assertHealth(expected []string, expectedCodes ...graph.Code) {
	client.t.Helper()
	got := client.execute(healthQuery)
	var response struct {
		Data struct {
			Organization struct {
				Reasons []struct {
					Health struct {
						State    string
						Problems []struct {
							Cause    string
							Settings struct {
								Slug    string
								Service struct{ ID string }
							}
						}
					}
				}
			}
		}
	}
	if err := json.Unmarshal([]byte(got.text), &response); err != nil {
		client.t.Fatal(err)
	}
	var summaries []string
	for _, reason := range response.Data.Organization.Reasons {
		summary := reason.Health.State
		for _, problem := range reason.Health.Problems {
			summary += " " + problem.Cause + ":" + problem.Settings.Slug
			assertEqual(client.t, "service id", problem.Settings.Service.ID, problem.Settings.Slug)
		}
		summaries = append(summaries, summary)
	}
	assertEqual(client.t, "health", summaries, expected)
	assertEqual(client.t, "errors", got.getErrorCodes(), expectedCodes)
}

func repeatForAllReasons(summary string) []string { return slices.Repeat([]string{summary}, 7) }

func TestHealthListsProblemsWorstFirstAndOmitsExcludedPlugins(t *testing.T) {
	runWithHealthyWorkspace(t, func(client *testClient) {
		client.assertHealth(repeatForAllReasons("HEALTHY"))
		client.providers.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		client.providers.SetConnectionStatus("sentry-c0", simulator.NotConnected)
		time.Sleep(2 * ttl)
		const ownsLinear = "UNHEALTHY OWN_CONNECTION_UNHEALTHY:linear NO_HEALTHY_CONNECTION:sentry"
		client.assertHealth([]string{
			ownsLinear,
			"AT_RISK NO_HEALTHY_CONNECTION:linear NO_HEALTHY_CONNECTION:sentry",
			"UNHEALTHY OWN_CONNECTION_UNHEALTHY:sentry",
			ownsLinear,
			"AT_RISK NO_HEALTHY_CONNECTION:linear",
			"UNHEALTHY OWN_CONNECTION_UNHEALTHY:sentry NO_HEALTHY_CONNECTION:linear",
			ownsLinear,
		})

		client.providers.SetConnectionStatus("sentry-c0", simulator.Connected)
		client.providers.AddConnection(simulator.Connection{ID: "spare", ServiceID: "linear"})
		time.Sleep(2 * ttl)
		const unhealthy = "UNHEALTHY OWN_CONNECTION_UNHEALTHY:linear"
		client.assertHealth([]string{unhealthy, "HEALTHY", "HEALTHY", unhealthy, "HEALTHY", "HEALTHY", unhealthy})
	})
}

func TestHealthSharesItsEntriesWithSurveysAndFetchesOnlyItsReasons(t *testing.T) {
	runWithHealthyWorkspace(t, func(client *testClient) {
		client.execute(fmt.Sprintf(`{ organization { reason(id: %q) { health { state } } } }`, simulator.ReasonID(1)))
		assertEqual(client.t, "calls for one Reason", client.providers.Calls(settingsCalls), 3)
		client.assertHealth(repeatForAllReasons("HEALTHY"))
		client.executeSurvey("")
		assertEqual(client.t, "calls for all", client.providers.Calls(settingsCalls), 21)
	})
}

func TestHealthIsNeverHealthyOnIncompleteData(t *testing.T) {
	for name, fault := range map[string]simulator.Fault{
		"failed": {Kind: simulator.ServerError}, "pending": {Kind: simulator.Hang}, "forbidden": {Status: http.StatusForbidden}, "404": {Status: http.StatusNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			runWithHealthyWorkspace(t, func(client *testClient) {
				client.execute(`{ organization { pluginSettings(reasonIds: "` + simulator.ReasonID(0) + `", slugs: "sentry") { id } } }`)
				for _, reasonIndex := range []int{1, 5} {
					fault.PathContains = "sentry/reasons/" + simulator.ReasonID(reasonIndex)
					client.providers.SetFault(settingsCalls, fault)
				}
				client.assertHealth([]string{"HEALTHY", "UNKNOWN", "HEALTHY", "HEALTHY", "HEALTHY", "UNKNOWN", "HEALTHY"}, graph.CodeIncomplete)
				client.providers.ClearFaults()
			})
		})
	}
	t.Run("every pair is a 404", func(t *testing.T) {
		runWithHealthyWorkspace(t, func(client *testClient) {
			client.providers.SetFault(settingsCalls, simulator.Fault{Status: http.StatusNotFound, Body: `{"error":{"code":"not_found"}}`})
			if got := client.execute(healthQuery); got.isComplete() || strings.Contains(got.text, "HEALTHY") {
				client.t.Error(got.text)
			}
		})
	})
}

func TestDeletingAServicesLastConnectionDoesNotHideTheReasonsThatNameIt(t *testing.T) {
	for _, earlierQuery := range []string{healthQuery, dependentsQuery, buildSurveyQuery("")} {
		runWithHealthyWorkspace(t, func(client *testClient) {
			recordID := client.providers.Connections()[0].RecordID
			for i := range 6 {
				client.providers.SetFault(settingsCalls, simulator.Fault{PathContains: "linear/reasons/" + simulator.ReasonID(i), Body: fmt.Sprintf(
					`{"slug": "linear", "reason_id": %q, "team_reason": true, "reason_mode": "shared", "reason_connection_id": %q,
					"allowance": null, "excluded": false, "can_manage_mode": true, "can_manage_exclusion": true}`, simulator.ReasonID(i), recordID)})
			}
			client.execute(earlierQuery)
			client.providers.RemoveConnection("linear-c0")
			client.execute("mutation { refresh { __typename } }")
			for range 2 {
				client.assertHealth(append(slices.Repeat([]string{"AT_RISK OWN_CONNECTION_NOT_VISIBLE:linear"}, 6), "HEALTHY"))
				survey, _ := client.executeSurvey("")
				assertEqual(client.t, "pairs", survey.Coverage.Total, 21)
				time.Sleep(20 * time.Minute)
			}

			client.providers.ClearFaults() // No Reason names the connection any longer.
			client.assertHealth(repeatForAllReasons("HEALTHY"))
			survey, _ := client.executeSurvey("")
			assertEqual(client.t, "pairs once no settings name a connection", survey.Coverage.Total, 14)
		})
	}
}

func TestReasonsAreFilteredByName(t *testing.T) {
	runWithHealthyWorkspace(t, func(client *testClient) {
		search := func(text string) queryResult {
			return client.execute(fmt.Sprintf(`{ organization { reasons(filter: {search: %q}) { name } } }`, text))
		}
		assertEqual(client.t, "matches of an empty search", strings.Count(search("").text, "name"), 7)
		marker := simulator.Marker(simulator.DemoReasonKey)
		assertEqual(client.t, "matches, ignoring case and accents", strings.Count(search(" Ü"+marker[1:]).text, "name"), 1)
		assertEqual(client.t, "no match", search("absent").text, `{"data":{"organization":{"reasons":[]}}}`)
		assertEqual(client.t, "a long search", search(strings.Repeat("a", 257)).getErrorCodes(), []graph.Code{graph.CodeBadUserInput})
	})
}
