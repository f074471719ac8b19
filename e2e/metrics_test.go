package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

const signInsQuery = `{ turnZero { connections { id } } }`

func assertMetric(t *testing.T, g *gatewaytest.Gateway, expected float64, name string, labels ...string) {
	t.Helper()
	gatewaytest.WaitUntil(t, fmt.Sprint(name, labels, " to reach ", expected), func() bool { return g.ReadMetric(t, "switchboard_"+name, labels...) >= expected })
	if got := g.ReadMetric(t, "switchboard_"+name, labels...); got != expected {
		t.Errorf("%s%q is %v, expected %v", name, labels, got, expected)
	}
}

func TestMetricsCountRequestsCallsAndSavings(t *testing.T) {
	t.Parallel()
	first, second, _ := startTwoReplicas(t)
	first.Query(t, watcher, signInsQuery).RequireOK(t)
	assertMetric(t, first, 1, "provider_calls_total", "provider", "turnzero", "status", "200")
	first.Query(t, watcher, signInsQuery).RequireOK(t)
	assertMetric(t, first, 1, "calls_saved_total", "tier", "response")
	first.Query(t, watcher, `{ turnZero { connections { name } } }`).RequireOK(t)
	assertMetric(t, first, 1, "calls_saved_total", "tier", "memory")
	second.Query(t, watcher, signInsQuery).RequireOK(t)
	assertMetric(t, second, 1, "calls_saved_total", "tier", "redis")
	assertMetric(t, second, 0, "provider_calls_total")

	first.Query(t, gatewaytest.Credentials{TurnZero: "wrong"}, signInsQuery)
	assertMetric(t, first, 1, "provider_calls_total", "status", "401")
	assertMetric(t, first, 4, "requests_total")
	assertMetric(t, first, 4, "request_duration_seconds_count")
	assertMetric(t, first, 1, "redis_up")
	if size := first.ReadMetric(t, "switchboard_cache_bytes"); size <= 0 {
		t.Errorf("cache_bytes is %v", size)
	}
}

func TestMetricsCountJoinedFetchesThrottlingAndStaleResponses(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, fastRenewalFlag)
	hold := providers.Hold(simulator.Match{})
	leader := g.SendAsync(t, gatewaytest.Request{Credentials: watcher, Query: signInsQuery})
	gatewaytest.WaitForValue(t, "the first call", hold.Arrived())
	follower := g.SendAsync(t, gatewaytest.Request{Credentials: watcher, Query: `{ turnZero { connections { name } } }`})
	assertMetric(t, g, 1, "calls_saved_total", "tier", "flight")
	hold.Release()
	leader().RequireOK(t)
	follower().RequireOK(t)

	providers.SetFault(simulator.Match{}, simulator.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3600"}}})
	gatewaytest.WaitUntil(t, "a stale response", func() bool { return g.Query(t, watcher, signInsQuery).Extensions.Stale })
	assertMetric(t, g, 1, "throttled_total", "provider", "turnzero")
	assertMetric(t, g, 1, "stale_answers_total")
	assertMetric(t, g, 0, "redis_up")
}

func TestMetricsFollowTheStateOfRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.StartReal(t, redistest.Options{})
	g := gatewaytest.Start(t, startSmallSimulator(t).URL, "--redis-url="+redis.URL(), fastRenewalFlag)
	waitForState := func(state float64) {
		gatewaytest.WaitUntil(t, fmt.Sprint("redis_up to be ", state), func() bool {
			g.Query(t, watcher, signInsQuery).RequireOK(t)
			return g.ReadMetric(t, "switchboard_redis_up") == state
		})
	}
	waitForState(1)
	redis.Kill()
	waitForState(0)
	if err := redis.Restart(); err != nil {
		t.Fatal(err)
	}
	waitForState(1)
}

func TestMetricsContainNoCallerInput(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, startSmallSimulator(t).URL)
	caller := gatewaytest.NewCaller("chosen")
	g.Query(t, caller, `query chosen { chosen: organization { pluginSettings(slugs: ["chosen"]) { id } } }`)
	g.Query(t, caller, `{ chosen }`)
	g.Get(t, g.URL+"/chosen")
	sendAsBrowser(t, g, "chosen", "", http.Header{})
	if r := g.Get(t, g.AdminURL+"/metrics"); strings.Contains(string(r.Body), "chosen") || !strings.Contains(string(r.Body), "switchboard_requests_total{") {
		t.Errorf("got %s", r.Body)
	}
}
