package server

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/telemetry"
	"switchboard/upstream/simulator"
)

const fullSurveyQuery = "{ organization { pluginSurvey { " + gatewaytest.SurveyFields + " } } }"

// runOnFakeClock runs a server with the default settings, and providers that respond in 100 ms.
func runOnFakeClock(t *testing.T, config simulator.Config, test func(*testing.T, *Server, *simulator.Simulator)) {
	runWithSettings(t, config, resolvertest.DefaultTTL, defaultResponseCacheSize, test)
}

const defaultResponseCacheSize = 64 << 20

// runWithSettings is runOnFakeClock with another --cache-ttl or response cache size.
func runWithSettings(t *testing.T, config simulator.Config, ttl time.Duration, responseCacheSize uint64, test func(*testing.T, *Server, *simulator.Simulator)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		config.Latency = 100 * time.Millisecond
		providers := simulator.New(config)
		options := newTestOptions(resolvertest.NewInMemoryWithTTL(t, providers, ttl), telemetry.NewMetrics())
		options.ResponseCacheSize, options.Keepalive = responseCacheSize, time.Hour
		options.Limits.Reads.Timeout, options.Limits.Subscriptions, options.Limits.SubscriptionsPerCaller = 10*time.Second, 1, 1
		s := New(options)
		defer s.Close()
		test(t, s, providers)
		time.Sleep(5 * time.Minute) // Background work ends.
	})
}

func TestLiveSurveyFillsAtTheQuotaAlongsideAStatusQuery(t *testing.T) {
	config := simulator.Config{Services: 300, ConnectionsPerService: 3, Reasons: 60, Quota: 50}
	if gatewaytest.RaceDetector {
		config.Services = 60
	}
	runOnFakeClock(t, config, func(t *testing.T, s *Server, providers *simulator.Simulator) {
		startTime, limit := time.Now(), time.Duration(config.Services*config.Reasons/config.Quota)*time.Second
		subscriber := newClient()
		subscriber.received = make(chan string, 100)
		close(subscriber.mayRead)
		subscriber.start(t, s, "one", "subscription { live { organization { pluginSurvey { coverage { checked done } } } } }")
		defer subscriber.disconnect()
		go func() {
			for tick := time.Tick(3 * time.Second); ; {
				select {
				case <-subscriber.done:
					return
				case sentAt := <-tick:
					if got := startQuery(t, s, "one", statusQuery).waitForBody(); !strings.HasSuffix(strings.TrimSpace(got), `"CONNECTED"}}}}`) || time.Since(sentAt) > 2*time.Second {
						t.Errorf("the status query took %v: %s", time.Since(sentAt), got)
					}
				}
			}
		}()

		var last time.Time
		for done := false; !done; last = time.Now() {
			event := subscriber.waitForEvent(t)
			done = strings.Contains(event, `"done":true`)
			if since := time.Since(last); since < time.Second || !last.IsZero() && since > 5*time.Second || strings.Contains(event, "INCOMPLETE") == done {
				t.Fatalf("%v after the previous event, got %s", since, event)
			}
		}
		duration, calls := time.Since(startTime), providers.Calls(settingsCalls)
		t.Logf("%v, with %d calls of which %d got a 429", duration, calls, providers.CallsWithStatus(settingsCalls, http.StatusTooManyRequests))
		if duration.Seconds() > 1.15*limit.Seconds() {
			t.Errorf("the survey took %v, and the quota needs %v", duration, limit)
		}
		survey, err := gatewaytest.ParseSurvey([]byte(startQuery(t, s, "one", fullSurveyQuery).waitForBody()))
		if err != nil || !slices.Equal(survey.Nodes, gatewaytest.GetExpectedSurveyRows(config)) || providers.Calls(settingsCalls) > calls {
			t.Errorf("got %d rows with %d more calls, and the error %v", len(survey.Nodes), providers.Calls(settingsCalls)-calls, err)
		}
	})
}

var settingsCalls = simulator.Match{Resource: simulator.Settings}

func TestIncompleteSurveyIsNotServedFromTheCacheAfterMoreReadsComplete(t *testing.T) {
	runOnFakeClock(t, simulator.Config{Services: 40, ConnectionsPerService: 1, Reasons: 20}, func(t *testing.T, s *Server, providers *simulator.Simulator) {
		hold := providers.HoldNext(settingsCalls)
		checkContains(t, startQuery(t, s, "one", fullSurveyQuery).waitForBody(), `"pending":1,`) // It is large enough to be cached despite its error.
		hold.Release()
		time.Sleep(200 * time.Millisecond)
		for range 2 {
			checkContains(t, startQuery(t, s, "one", fullSurveyQuery).waitForBody(), `"done":true`)
		}
		checkExecutionCount(t, s, 2)
	})
}
