package resolvers_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"switchboard/upstream/simulator"
)

var (
	reasonListCalls   = simulator.Match{Resource: simulator.Reasons}
	singleReasonCalls = simulator.Match{Resource: simulator.OneReason}
)

// buildEntitiesQuery refers to the simulator's first reasonCount Reasons, and to one that does not exist.
func buildEntitiesQuery(reasonCount int, selection string) string {
	representations := fmt.Sprintf(`{__typename: "Reason", id: %q}`, unknownReason)
	for i := range reasonCount {
		representations += fmt.Sprintf(` {__typename: "Reason", id: %q}`, simulator.ReasonID(i))
	}
	return "{ _entities(representations: [" + representations + "]) { ... on Reason { " + selection + " } } }"
}

// cacheFirstReasonOnly caches a list of Reasons as it was before all but the first were created.
func (client *testClient) cacheFirstReasonOnly() {
	client.providers.SetFault(reasonListCalls, simulator.Fault{Body: fmt.Sprintf(`{"items": [{"id": %q, "name": "first"}]}`, simulator.ReasonID(0)), Times: 1})
	client.execute("{ organization { reasons { id } } }")
	time.Sleep(time.Second)
	client.providers.ResetCalls()
}

func TestEntitiesFindReasonsNewerThanTheCachedList(t *testing.T) {
	for reasonCount, expectedCalls := range map[int][]int{2: {0, 2}, 10: {0, 10}, 150: {1, 1}} {
		runWithClient(t, func(config *simulator.Config) { config.Reasons = 150 }, func(client *testClient) {
			client.cacheFirstReasonOnly()
			for range 2 {
				response := client.execute(buildEntitiesQuery(reasonCount, "name"))
				assertEqual(client.t, "Reasons, nulls and errors",
					[]int{strings.Count(response.text, `"name"`), strings.Count(response.text, "null"), len(response.getErrorCodes())}, []int{reasonCount, 1, 0})
				assertEqual(client.t, "list calls and single calls", []int{client.providers.Calls(reasonListCalls), client.providers.Calls(singleReasonCalls)}, expectedCalls)
			}
		})
	}
}

func TestEntityBatchesWithVaryingDeletedReasonsShareOneRefetch(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		client.cacheFirstReasonOnly()
		for batch := range 20 {
			representations := fmt.Sprintf(`{__typename: "Reason", id: %q}`, simulator.ReasonID(1+batch%9))
			for i := range 11 {
				representations += fmt.Sprintf(` {__typename: "Reason", id: "ffffffff-0000-4000-8000-%012d"}`, 11*batch+i)
			}
			response := client.execute("{ _entities(representations: [" + representations + "]) { ... on Reason { name } } }")
			assertEqual(client.t, "new Reasons, nulls and errors",
				[]int{strings.Count(response.text, `"name"`), strings.Count(response.text, "null"), len(response.getErrorCodes())}, []int{1, 11, 0})
			time.Sleep(100 * time.Millisecond)
		}
		assertEqual(client.t, "list calls and single calls", []int{client.providers.Calls(reasonListCalls), client.providers.Calls(singleReasonCalls)}, []int{1, 0})
	})
}

func TestSettingsFindAReasonNewerThanTheCachedList(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		client.cacheFirstReasonOnly()
		response := client.execute(fmt.Sprintf(`{ organization { pluginSettings(reasonIds: %q, slugs: ["linear", "sentry"]) { reason { id } } } }`, simulator.ReasonID(1)))
		assertEqual(client.t, "Reasons and their calls", []int{strings.Count(response.text, simulator.ReasonID(1)), client.providers.Calls(singleReasonCalls)}, []int{2, 1})
	})
}

func TestReasonOnTwoPagesIsListedOnce(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		first, second := simulator.ReasonID(0), simulator.ReasonID(1)
		client.providers.SetFault(reasonListCalls, simulator.Fault{Times: 1, Body: fmt.Sprintf(
			`{"items": [{"id": %q, "name": "a"}, {"id": %q, "name": "b"}], "has_next_page": true, "end_cursor": %[1]q}`, first, strings.ToUpper(second))})
		response := client.execute("{ organization { reasons { id } } }")
		assertEqual(client.t, "Reasons, and occurrences of the repeated one", []int{strings.Count(response.text, `"id"`), strings.Count(response.text, second)}, []int{10, 1})
	})
}

func TestFreshnessOfReasonsAndTheWorkspace(t *testing.T) {
	const freshness = "freshness { fetchedAt stale }"
	for query, expectedCount := range map[string]int{
		"{ organization { " + freshness + " } }":             1,
		"{ organization { reasons { " + freshness + " } } }": 10,
		buildEntitiesQuery(3, freshness):                     3,

		fmt.Sprintf("{ organization { reason(id: %q) { %s } } }", simulator.ReasonID(0), freshness): 1,
	} {
		runWithClient(t, nil, func(client *testClient) {
			countMatches := func(fetchedAtPrefix string, stale bool) int {
				pattern := fmt.Sprintf(`"fetchedAt":"2000-01-01T%s[^"]*","stale":%t`, fetchedAtPrefix, stale)
				return len(regexp.MustCompile(pattern).FindAllString(client.execute(query).text, -1))
			}
			assertEqual(client.t, "fresh", countMatches("00:00", false), expectedCount)
			time.Sleep(2 * ttl)
			endOutage := client.providers.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.ServerError})
			assertEqual(client.t, "stale in an outage", countMatches("00:00", true), expectedCount)
			endOutage()
			time.Sleep(2 * ttl)
			assertEqual(client.t, "fresh after the outage", countMatches("00:02", false), expectedCount)
		})
	}
}

func TestWorkspaceFreshnessKeepsItsSiblingsWhenOnlySelfFails(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		client.execute(statusQuery)
		client.providers.SetFault(simulator.Match{Resource: simulator.Self}, simulator.Fault{Kind: simulator.ServerError})
		for range 60 {
			time.Sleep(10 * time.Second)
			client.execute(statusQuery)
		}
		assertEqual(client.t, "response", client.execute("{ organization { freshness { stale } services { totalCount } } }").text,
			`{"data":{"organization":{"freshness":{"stale":true},"services":{"totalCount":40}}}}`)
	})
}

func TestReasonThatExpiresDuringASlowRequestIsStale(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		client.execute("{ organization { reasons { id } } }")
		time.Sleep(ttl - 3*time.Second)
		client.providers.SetLatency(5 * time.Second)
		response := client.execute("{ organization { reasons { freshness { stale } } services { totalCount } } }")
		if !response.stale || strings.Count(response.text, `"stale":true`) != 10 {
			client.t.Errorf("got %+v", response)
		}
	})
}
