package server

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"switchboard/cache"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/upstream/simulator"
)

const (
	sourcesField        = `sources { provider state error { message } }`
	sourcesQuery        = `{ connections { ` + sourcesField + ` } }`
	sourcesSubscription = `subscription { connectionUpdates { ` + sourcesField + ` } }`
	freshReason         = `{"provider":"REASON","state":"FRESH","error":null}`
	freshTurnZero       = `{"provider":"TURNZERO","state":"FRESH","error":null}`
)

var (
	smallWorkspace = simulator.Config{Services: 3, ConnectionsPerService: 1, Reasons: 2}
	reasonCalls    = simulator.Match{Provider: simulator.Reason}
	turnZeroCalls  = simulator.Match{Provider: simulator.TurnZero}
)

// TestMain discards the warnings about the provider failures that these tests inject.
func TestMain(m *testing.M) {
	slog.SetLogLoggerLevel(slog.LevelError)
	m.Run()
}

// startRequest sends a query or a subscription with the credentials in header. The response's writes go to client.received.
func startRequest(t *testing.T, s *Server, header http.Header, query string) *client {
	c := newClient()
	c.header, c.received = header, make(chan string, 256)
	close(c.mayRead)
	return c.start(t, s, "one", query)
}

func startWithBothProviders(t *testing.T, s *Server, query string) *client {
	return startRequest(t, s, http.Header{"X-Turnzero-Authorization": {"Bearer " + simulator.TurnZeroToken("one")}}, query)
}

// getLastEvent returns the newest unread event, or "" if there is none.
func (c *client) getLastEvent() (event string) {
	for synctest.Wait(); len(c.received) > 0; {
		if text := <-c.received; strings.HasPrefix(text, "{") {
			event = text
		}
	}
	return event
}

func TestSubscriptionsWithInvalidKeysDoNotBlockANewCaller(t *testing.T) {
	const subscriptionCount = 1500 // The limiter needs 30 s to try them all.
	runOnFakeClock(t, smallWorkspace, func(t *testing.T, s *Server, _ *simulator.Simulator) {
		s.Limits.Subscriptions = 2 * subscriptionCount
		for i := range subscriptionCount {
			defer startRequest(t, s, http.Header{"Authorization": {fmt.Sprint("Bearer invalid-", i)}}, sourcesSubscription).disconnect()
		}
		for i, query := range []string{sourcesQuery, sourcesSubscription, sourcesQuery, sourcesSubscription} {
			var response string
			for attempt := 0; attempt < 2 && !strings.Contains(response, freshReason); attempt++ {
				time.Sleep(700 * time.Millisecond)
				c := startRequest(t, s, http.Header{"Authorization": {"Bearer " + simulator.ReasonKey(fmt.Sprint("new", i))}}, query)
				response = c.waitForEvent(t)
				c.disconnect()
			}
			checkContains(t, response, freshReason)
		}
	})
}

func TestOpenSubscriptionIsAdmittedDuringAFloodOfQueries(t *testing.T) {
	runOnFakeClock(t, smallWorkspace, func(t *testing.T, s *Server, _ *simulator.Simulator) {
		var subscriber *client
		for i := range 1200 { // 200 a second, of which the limiter tries 50
			startRequest(t, s, http.Header{"Authorization": {fmt.Sprint("Bearer invalid-", i)}}, sourcesQuery)
			if i == 2 {
				for j := range 500 {
					startRequest(t, s, http.Header{"Authorization": {fmt.Sprint("Bearer early-", j)}}, sourcesQuery)
				}
				time.Sleep(time.Millisecond)
				subscriber = startRequest(t, s, nil, sourcesSubscription)
				defer subscriber.disconnect()
			}
			time.Sleep(5 * time.Millisecond)
		}
		checkContains(t, subscriber.waitForEvent(t), "OVERLOADED")
		checkContains(t, subscriber.getLastEvent(), freshReason)
	})
}

func TestOutageCostsASubscriptionFewExecutions(t *testing.T) {
	const period = 270 * time.Second // shorter than --stale-if-error
	faults := map[string]func(*simulator.Simulator) (restore func()){
		"503": func(providers *simulator.Simulator) func() {
			return providers.SetFault(reasonCalls, simulator.Fault{Kind: simulator.ServerError})
		},
		"429": func(providers *simulator.Simulator) func() {
			return providers.SetFault(reasonCalls, simulator.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"5"}}})
		},
		"hang": func(providers *simulator.Simulator) func() { return providers.Hold(reasonCalls).Release },
	}
	for faultName, injectFault := range faults {
		for queryName, query := range map[string]string{"connectionUpdates": sourcesSubscription, "live": "subscription { live " + sourcesQuery + " }"} {
			t.Run(faultName+"/"+queryName, func(t *testing.T) {
				runOnFakeClock(t, smallWorkspace, func(t *testing.T, s *Server, providers *simulator.Simulator) {
					subscriber := startWithBothProviders(t, s, query)
					defer subscriber.disconnect()
					countExecutions := func() float64 {
						before := testutil.ToFloat64(s.Metrics.Executions)
						synctest.Sleep(period)
						return testutil.ToFloat64(s.Metrics.Executions) - before
					}
					healthyCount := countExecutions()
					restore := injectFault(providers)
					for _, state := range []string{"STALE", "FAILED"} {
						outageCount := countExecutions()
						t.Logf("%s: %v executions, against %v while healthy", state, outageCount, healthyCount)
						if outageCount > 1.5*healthyCount {
							t.Error("expected at most 1.5 times as many")
						}
						event := subscriber.getLastEvent()
						checkContains(t, event, `"REASON","state":"`+state)
						checkContains(t, event, freshTurnZero)
					}
					restore()
					time.Sleep(resolvertest.DefaultTTL)
					checkContains(t, subscriber.getLastEvent(), freshReason)
				})
			})
		}
	}
}

func TestSubscriberGetsAnEventWhenAFailureChanges(t *testing.T) {
	runOnFakeClock(t, smallWorkspace, func(t *testing.T, s *Server, providers *simulator.Simulator) {
		providers.SetFault(reasonCalls, simulator.Fault{Kind: simulator.ServerError})
		subscriber := startRequest(t, s, nil, sourcesSubscription)
		defer subscriber.disconnect()
		checkContains(t, subscriber.waitForEvent(t), "UPSTREAM_UNAVAILABLE")
		providers.ClearFaults()
		providers.SetFault(reasonCalls, simulator.Fault{Kind: simulator.Null})
		time.Sleep(2 * time.Second)
		checkContains(t, subscriber.getLastEvent(), "UPSTREAM_INVALID")
	})
}

func TestSlowProviderDoesNotMakeAnotherSourceStale(t *testing.T) {
	const hang = 20 * time.Second // longer than --timeout
	for name, c := range map[string]struct {
		ttl, age, delay time.Duration // age is that of TurnZero's cached list, or 0 for none; delay is Reason's
		query           string
		expectedCalls   int // to TurnZero, during the request
	}{
		"hang":                   {3 * time.Second, 0, hang, sourcesQuery, 2},
		"hang, first event":      {3 * time.Second, 0, hang, sourcesSubscription, 2},
		"hang, cached list":      {3 * time.Second, time.Second, hang, sourcesQuery, 1},
		"late response":          {3 * time.Second, 0, 5 * time.Second, sourcesQuery, 2},
		"response within TTL":    {3 * time.Second, 0, 2 * time.Second, sourcesQuery, 1},
		"hang, the default TTL":  {resolvertest.DefaultTTL, 25 * time.Second, hang, sourcesQuery, 1},
		"hang, list never stale": {resolvertest.DefaultTTL, 0, hang, sourcesQuery, 1},
	} {
		t.Run(name, func(t *testing.T) {
			runWithSettings(t, smallWorkspace, c.ttl, defaultResponseCacheSize, func(t *testing.T, s *Server, providers *simulator.Simulator) {
				if c.age > 0 {
					startWithBothProviders(t, s, `{ turnZero { connections { id } } }`).waitForEvent(t)
					time.Sleep(c.age)
				}
				providers.ResetCalls()
				time.AfterFunc(c.delay, providers.Hold(reasonCalls).Release)
				request := startWithBothProviders(t, s, c.query)
				response := request.waitForEvent(t)
				request.disconnect()
				checkContains(t, response, freshTurnZero)
				if strings.Contains(response, `"stale"`) {
					t.Errorf("expected no stale extension in %s", response)
				}
				time.Sleep(time.Minute)
				if callCount := providers.Calls(turnZeroCalls); callCount != c.expectedCalls {
					t.Errorf("got %d calls to TurnZero, expected %d", callCount, c.expectedCalls)
				}
			})
		})
	}
}

func TestSourceThatExpiresDuringAnotherFieldsWaitIsNotReportedAsSlow(t *testing.T) {
	runWithSettings(t, smallWorkspace, 3*time.Second, defaultResponseCacheSize, func(t *testing.T, s *Server, providers *simulator.Simulator) {
		defer providers.Hold(reasonCalls).Release()
		response := startWithBothProviders(t, s, `{ connections(filter: {providers: [TURNZERO]}) { `+sourcesField+` } organization { name } }`).waitForEvent(t)
		checkContains(t, response, `"STALE","error":{"message":"TurnZero responded, but its data expired`)
		checkContains(t, response, `"stale":true`)
	})
}

func TestOutageCostsALiveSurveyFewExecutions(t *testing.T) {
	const period = 270 * time.Second // shorter than --stale-if-error
	const query = `subscription { live { organization { services { nodes { connections { dependents { coverage { done } } } } } } } }`
	throttled := simulator.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"5"}}}
	for faultName, fault := range map[string]simulator.Fault{"503": {Kind: simulator.ServerError}, "429": throttled, "hang": {Kind: simulator.Hang}} {
		for callsName, calls := range map[string]simulator.Match{"all calls": reasonCalls, "settings calls": settingsCalls} {
			t.Run(faultName+"/"+callsName, func(t *testing.T) {
				runOnFakeClock(t, simulator.Config{Services: 10, ConnectionsPerService: 1, Reasons: 10}, func(t *testing.T, s *Server, providers *simulator.Simulator) {
					subscriber := startRequest(t, s, nil, query)
					defer subscriber.disconnect()
					countExecutions := func() float64 {
						before := testutil.ToFloat64(s.Metrics.Executions)
						synctest.Sleep(period)
						return testutil.ToFloat64(s.Metrics.Executions) - before
					}
					healthyCount := countExecutions()
					restore := providers.SetFault(calls, fault)
					for range 2 {
						if outageCount := countExecutions(); outageCount > 1.5*healthyCount {
							t.Errorf("%v executions, expected at most 1.5 times the %v while healthy", outageCount, healthyCount)
						}
					}
					checkContains(t, subscriber.getLastEvent(), `"errors"`)
					restore()
					time.Sleep(2 * resolvertest.DefaultTTL)
					if event := subscriber.getLastEvent(); !strings.Contains(event, `"done":true`) || strings.Contains(event, `"done":false`) {
						t.Errorf("after the outage: got %q", event)
					}
				})
			})
		}
	}
}

func TestFilterErrorsDoNotRemoveAFailedProvidersConnections(t *testing.T) {
	const (
		query        = `subscription { connectionUpdates(filter: {statuses: [CONNECTED]}) { connections { provider } } }`
		signInFormat = `{"id":%q,"client_id":"cli","signed_in_at":"2000-01-01T00:00:00Z","renewed_at":null,"expires_at":%q}`
	)
	for _, failedProvider := range []simulator.Provider{simulator.Reason, simulator.TurnZero} {
		t.Run(string(failedProvider), func(t *testing.T) {
			runWithCacheSize(t, simulator.Config{Services: 3, ConnectionsPerService: 1}, 1<<20, func(t *testing.T, s *Server, providers *simulator.Simulator, _ *cache.Cache) {
				setSecondExpiry := func(expiry string) (remove func()) {
					signIns := fmt.Sprintf(signInFormat+","+signInFormat, "first", "2100-01-01T00:00:00Z", "second", expiry)
					return providers.SetFault(turnZeroCalls, simulator.Fault{Body: `{"contract_version":1,"connections":[` + signIns + `]}`})
				}
				removeFault := setSecondExpiry("invalid")
				c := newClient()
				c.received, c.header = make(chan string, 1000), http.Header{"X-Turnzero-Authorization": {"Bearer " + simulator.TurnZeroToken("one")}}
				close(c.mayRead)
				defer c.start(t, s, "subscriber", query).disconnect()
				time.Sleep(time.Second)

				if failedProvider == simulator.TurnZero {
					removeFault()
				}
				providers.SetFault(simulator.Match{Provider: failedProvider}, simulator.Fault{Kind: simulator.ServerError})
				time.Sleep(7 * time.Minute) // The stale list expires.
				if failedProvider == simulator.Reason {
					removeFault()
					setSecondExpiry("1999-01-01T00:00:00Z") // This changes only the filter's errors.
					time.Sleep(time.Minute)
				}

				events := strings.Split(c.takeEvents(), `"connectionUpdates":`)[1:]
				if len(events) < 3 {
					t.Fatalf("got the events %q, expected at least 3", events)
				}
				for _, event := range events {
					checkContains(t, event, `{"provider":"REASON"}`)
					checkContains(t, event, `{"provider":"TURNZERO"}`)
				}
			})
		})
	}
}
