package resolvers_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"switchboard/upstream/simulator"
)

func TestMatrixIsCompleteSoonAfterASingle429(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		client.execute("{ organization { reasons { id } } }")
		client.providers.SetRetryAfter("5")
		client.providers.SetFault(simulator.Match{}, simulator.Fault{Status: http.StatusTooManyRequests, Times: 1})
		if response := client.execute(buildMatrixQuery("")); !response.isComplete() || client.countCalls() != 203 {
			client.t.Errorf("got %.300s after %v and %d calls; expected no errors and 203 calls", response.text, response.duration, client.countCalls())
		}
	})
}

func TestHangingCallsDelayNoOtherPairOrSingleRead(t *testing.T) {
	slugs := "slugs: [" + repeatNumbered(` "plugin-%d"`, 10) + "]"
	survey := "{ organization { pluginSurvey(filter: {" + slugs + "}) { totalCount } } }"
	matrix := "{ organization { pluginSettings(" + slugs + ") { mode } } }"
	for name, c := range map[string]struct {
		query, hangingPath string
		healthyPairCount   int
	}{
		"survey, first plugin": {survey, "/plugin-0/", 540},
		"survey, later plugin": {survey, "/plugin-6/", 540},
		"survey, one Reason":   {survey, simulator.ReasonID(0), 590},
		"matrix, one plugin":   {matrix, "/plugin-0/", 540},
	} {
		t.Run(name, func(t *testing.T) {
			runWithClient(t, func(config *simulator.Config) { config.Reasons = 60 }, func(client *testClient) {
				client.providers.SetFault(settingsCalls, simulator.Fault{Kind: simulator.Hang, PathContains: c.hangingPath})
				go client.execute(c.query)
				countSuccesses := func() int { return client.providers.CallsWithStatus(settingsCalls, http.StatusOK) }
				start := time.Now()
				for countSuccesses() < c.healthyPairCount && time.Since(start) < time.Minute {
					time.Sleep(10 * time.Millisecond)
				}
				if client.t.Logf("%d healthy pairs in %v", countSuccesses(), time.Since(start)); time.Since(start) > 4900*time.Millisecond {
					client.t.Error("expected the last healthy call to complete within 5s")
				}
				for i := range 70 { // This spans the hanging calls' timeouts and retries.
					time.Sleep(time.Second)
					response := client.execute(fmt.Sprintf(`{ organization { pluginSettings(reasonIds: %q, slugs: "plugin-%d") { mode } } }`, simulator.ReasonID(1), 100+i))
					if !strings.Contains(response.text, `"mode"`) || response.duration > 200*time.Millisecond {
						client.t.Errorf("single read %d: got %+v; expected one round trip", i, response)
					}
				}
				client.providers.ClearFaults()
			})
		})
	}
}
