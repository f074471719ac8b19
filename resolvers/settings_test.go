package resolvers_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"switchboard/graph"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const (
	linearDependentsQuery = `{ organization { service(id: "linear") { connections { dependents { own { id } possible { id } coverage { done } } } } } }`
	providerErrorBody     = `{"error": "code"}`
)

// notFoundBodies are those of a proxy's 404, and the provider's own.
var notFoundBodies = []string{"<html><h1>404 Not Found</h1></html>", "", `{"message": "no route"}`, providerErrorBody}

func TestStray404AddsAnErrorAndIsRetriedWithinTheTTL(t *testing.T) {
	for _, query := range []string{
		linearDependentsQuery,
		buildSurveyQuery(""),
		buildSurveyQuery(fmt.Sprintf(`filter: {slugs: ["linear", "sentry"], reasonIds: [%q, %q]}`, simulator.ReasonID(0), simulator.ReasonID(1))),
		`{ organization { pluginSettings(slugs: "linear", maxAge: 900) { id } } }`,
	} {
		var expected string
		runWithClient(t, nil, func(client *testClient) { expected = client.execute(query).text })
		for _, body := range notFoundBodies {
			runWithClient(t, nil, func(client *testClient) {
				client.providers.SetFault(settingsCalls, simulator.Fault{Status: http.StatusNotFound, Body: body, Times: 1})
				if response := client.execute(query); response.isComplete() || strings.Contains(response.text, `"done":true`) {
					client.t.Errorf("404 with body %q: got %.300s", body, response.text)
				}
				time.Sleep(ttl / 2)
				client.providers.ResetCalls()
				assertEqual(client.t, "response after the retry", client.execute(query).text, expected)
				assertEqual(client.t, "settings calls", client.providers.Calls(settingsCalls), 1)
			})
		}
	}
}

func TestProxy404ForEverySettingNamesThePathFlag(t *testing.T) {
	for _, query := range []string{linearDependentsQuery, buildSurveyQuery(""), `{ organization { pluginSettings(slugs: "linear", maxAge: 900) { id } } }`} {
		runWithClient(t, nil, func(client *testClient) {
			removeFault := client.providers.SetFault(settingsCalls, simulator.Fault{Status: http.StatusNotFound, Body: notFoundBodies[0]})
			if response := client.execute(query); !strings.Contains(response.text, "--reason-settings-path") {
				client.t.Errorf("got %.500s", response.text)
			}
			removeFault()
			time.Sleep(ttl / 2)
			assertEqual(client.t, "errors after the fault", client.execute(query).getErrorCodes(), nil)
		})
	}
}

func TestProxy404DoesNotMakeAReasonNull(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		client.providers.SetFault(singleReasonCalls, simulator.Fault{Status: http.StatusNotFound, Body: notFoundBodies[0]})
		response := client.execute(fmt.Sprintf(`{ organization { reason(id: %q) { name } } }`, simulator.ReasonID(0)))
		assertEqual(client.t, "errors", response.getErrorCodes(), []graph.Code{graph.CodeUpstreamInvalid})
	})
}

// longMaxAgeQueries read 20 settings, each of which shows as "excluded".
var longMaxAgeQueries = []string{
	`{ organization { pluginSettings(slugs: ["linear", "sentry"], maxAge: 3600) { excluded } } }`,
	`{ organization { pluginSurvey(filter: {slugs: ["linear", "sentry"]}, maxAge: 3600) { nodes { excluded } } } }`,
}

func TestLostPermissionEndsAccessWithinTheTTL(t *testing.T) {
	for _, query := range longMaxAgeQueries {
		for _, interval := range []time.Duration{time.Second, 13 * time.Second, 2 * time.Minute, 20 * time.Minute} {
			for _, quota := range []int{0, 1} {
				runWithClient(t, withQuota(quota), func(client *testClient) {
					for !client.execute(query).isComplete() {
						time.Sleep(time.Second)
					}
					restore := client.providers.SetFault(settingsCalls, simulator.Fault{Status: http.StatusForbidden, Body: providerErrorBody})
					for lostAt := time.Now(); time.Since(lostAt) < 3*ttl; {
						time.Sleep(interval)
						elapsed, response := time.Since(lostAt), client.execute(query)
						// Under a quota the call that finds the 403 may take over a second, and old data is marked stale until then.
						if elapsed >= ttl && strings.Contains(response.text, "excluded") && (quota == 0 || !response.stale || elapsed > interval+ttl) {
							client.t.Fatalf("interval %v, quota %d: %v after the loss, got %.200s", interval, quota, elapsed, response.text)
						}
					}
					restore()
					for range 12 {
						time.Sleep(5 * time.Second)
						client.execute(query)
					}
					assertEqual(client.t, "settings once the permission is back", strings.Count(client.execute(query).text, "excluded"), 20)
				})
			}
		}
	}
}

func TestPermissionCostsOneSettingsCallInEachTTL(t *testing.T) {
	for _, query := range longMaxAgeQueries {
		for _, interval := range []time.Duration{time.Second, 17 * time.Second, 26 * time.Second, 2 * time.Minute, 10 * time.Minute} {
			runWithClient(t, nil, func(client *testClient) {
				client.execute(query)
				client.providers.ResetCalls()
				const duration = 20 * time.Minute
				for range duration / interval {
					time.Sleep(interval)
					if response := client.execute(query); response.stale || !response.isComplete() || interval < ttl && response.duration > 0 {
						client.t.Fatalf("interval %v: got %+v", interval, response)
					}
				}
				// A renewal starts shortly before the TTL ends.
				if calls, limit := client.providers.Calls(settingsCalls), 1.1*float64(duration/max(interval, ttl)); float64(calls) > limit {
					client.t.Errorf("interval %v: %d settings calls, expected at most %v", interval, calls, limit)
				}
			})
		}
	}
}

func TestOneForbiddenPairLeavesTheOthersReadable(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		client.execute(longMaxAgeQueries[0])
		time.Sleep(2 * ttl)
		client.providers.SetFault(settingsCalls, simulator.Fault{Status: http.StatusForbidden, Body: providerErrorBody, Times: 1})
		response := client.execute(longMaxAgeQueries[0])
		assertEqual(client.t, "errors", response.getErrorCodes(), []graph.Code{graph.CodeForbidden})
		assertEqual(client.t, "settings", strings.Count(response.text, "excluded"), 19)
	})
}

func TestSecondsLeftIsNullUntilTheRateIsMeasured(t *testing.T) {
	runWithClient(t, withQuota(5), func(client *testClient) {
		var estimatedEnds []time.Time
		for eventCount := 0; ; eventCount++ {
			survey, err := gatewaytest.ParseSurvey([]byte(client.execute("subscription { live " + buildSurveyQuery("") + " }").text))
			if err != nil || eventCount == 0 && survey.Coverage.SecondsLeft != 0 {
				client.t.Fatalf("got %+v, %v", survey.Coverage, err)
			}
			if survey.Coverage.Done {
				break
			}
			if seconds := survey.Coverage.SecondsLeft; seconds > 0 {
				estimatedEnds = append(estimatedEnds, time.Now().Add(time.Duration(seconds)*time.Second))
			}
			time.Sleep(time.Second)
		}
		if len(estimatedEnds) < 60 {
			client.t.Errorf("%d estimates in a fill of over 80 s", len(estimatedEnds))
		}
		for i, end := range estimatedEnds {
			if deviation := time.Until(end); deviation.Abs() > 25*time.Second {
				client.t.Errorf("estimate %d is off by %v", i, deviation)
			}
		}
	})
}

func TestHangingPluginDoesNotMakeOtherSettingsStale(t *testing.T) {
	const query = `{ organization { pluginSurvey(filter: {slugs: ["linear", "sentry", "zendesk"]}) { nodes { freshness { stale } } } } }`
	for _, slug := range []string{"linear", "sentry", "zendesk"} {
		for _, interval := range []time.Duration{time.Second, 2 * time.Minute} {
			runWithClient(t, nil, func(client *testClient) {
				client.execute(query)
				client.providers.ResetCalls()
				client.providers.SetFault(settingsCalls, simulator.Fault{Kind: simulator.Hang, PathContains: slug})
				const duration = 10 * time.Minute
				waitCount := 0
				for range duration / interval {
					time.Sleep(interval)
					response := client.execute(query)
					if response.stale || !response.isComplete() || response.duration > 700*time.Millisecond {
						client.t.Errorf("%s hangs, interval %v: stale %t after %v: %.200s", slug, interval, response.stale, response.duration, response.text)
						return
					}
					if response.duration > 0 {
						waitCount++
					}
				}
				if interval < ttl && waitCount > 1 {
					client.t.Errorf("%s hangs: %d requests waited, expected at most 1", slug, waitCount)
				}
				if callCount, limit := client.providers.Calls(settingsCalls), 1.1*float64(duration/max(interval, ttl))+3; float64(callCount) > limit {
					client.t.Errorf("%s hangs, interval %v: %d settings calls, expected at most %v", slug, interval, callCount, limit)
				}
			})
		}
	}
}

func TestForbiddenPairEndsAccessToItsReasonWithinTheTTL(t *testing.T) {
	for _, query := range longMaxAgeQueries {
		for _, slug := range []string{"linear", "zendesk"} { // Only the first has a cached value.
			runWithClient(t, nil, func(client *testClient) {
				client.execute(query)
				time.Sleep(2 * ttl)
				reasonID := simulator.ReasonID(3)
				client.providers.SetFault(settingsCalls, simulator.Fault{Status: http.StatusForbidden, Body: providerErrorBody, PathContains: reasonID})
				response := client.execute(fmt.Sprintf(`{ organization { pluginSettings(reasonIds: %q, slugs: %q) { id } } }`, reasonID, slug))
				assertEqual(client.t, "errors", response.getErrorCodes(), []graph.Code{graph.CodeForbidden})
				client.execute(fmt.Sprintf(`{ organization { pluginSettings(reasonIds: %q, slugs: "linear") { id } } }`, simulator.ReasonID(0)))
				assertEqual(client.t, "settings of the other 9 Reasons", strings.Count(client.execute(query).text, "excluded"), 18)
			})
		}
	}
}

func TestDeletedReasonCostsOneRetryForAllItsPlugins(t *testing.T) {
	reasonID := simulator.ReasonID(1)
	query := buildSurveyQuery(fmt.Sprintf(`filter: {slugs: [%s], reasonIds: [%q, %q]}`, repeatNumbered(` "plugin-%d"`, 40), simulator.ReasonID(0), reasonID))
	runWithClient(t, nil, func(client *testClient) {
		restore := client.providers.SetFault(settingsCalls, simulator.Fault{Status: http.StatusNotFound, Body: providerErrorBody, PathContains: reasonID})
		client.execute(query)
		client.providers.ResetCalls()
		for range 100 {
			time.Sleep(time.Second)
			assertEqual(client.t, "errors", client.execute(query).getErrorCodes(), []graph.Code{graph.CodeNotFound})
		}
		if callCount := client.providers.CallsWithStatus(settingsCalls, http.StatusNotFound); callCount > 10 {
			client.t.Errorf("%d calls for the deleted Reason in 100 s, expected at most 10", callCount)
		}
		restore()
		time.Sleep(ttl / 2)
		assertEqual(client.t, "errors once the Reason exists", client.execute(query).getErrorCodes(), nil)
	})
}
