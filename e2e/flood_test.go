package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

// assertWithinUnverifiedLimit checks a count against the limit for unverified credentials: a burst of 64, then 50 a second.
func assertWithinUnverifiedLimit(t *testing.T, description string, got int, startTime time.Time) {
	t.Helper()
	if limit := 64 + int(50*time.Since(startTime).Seconds()); got > limit {
		t.Errorf("%s: got %d, expected at most %d", description, got, limit)
	}
}

func TestFloodOfInvalidKeysDoesNotAffectVerifiedCallers(t *testing.T) {
	t.Parallel()
	store, providers := redistest.Start(t), gatewaytest.StartSimulator(t, simulator.DefaultConfig())
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, store.URL(), "--redis-timeout=1s", "--cache-size=16MiB")
	flooded, other := replicas[0], replicas[1]

	warm, verifiedElsewhere := gatewaytest.NewCaller("warm"), gatewaytest.NewCaller("verified-elsewhere")
	flooded.Query(t, warm, linearQuery).RequireOK(t)
	other.Query(t, verifiedElsewhere, `{ organization { id } }`).RequireOK(t)
	throttled := make([]gatewaytest.Credentials, 34)
	providers.SetFault(simulator.Match{}, simulator.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3600"}}, Times: len(throttled)})
	for i := range throttled {
		throttled[i] = gatewaytest.NewCaller(fmt.Sprint("throttled-", i))
		assertContains(t, other.Query(t, throttled[i], `{ organization { id } }`).String(), "RATE_LIMITED")
	}
	stopCleanly(t, other)
	providers.ResetCalls()
	keysBefore := store.Client().DBSize(t.Context()).Val()

	startTime, stop := time.Now(), flooded.StartFlood(t.Context(), 300, gatewaytest.WithInvalidKeys(linearQuery))
	defer stop()
	gatewaytest.WaitUntil(t, "rejections", func() bool {
		return flooded.ReadMetric(t, "switchboard_unproven_fetches_total", "outcome", "overloaded") > 0
	})
	accepted := flooded.ReadMetric(t, "switchboard_unproven_fetches_total", "outcome", "accepted")
	flooded.Query(t, warm, linearQuery).RequireOK(t)
	flooded.Query(t, verifiedElsewhere, linearQuery).RequireOK(t)
	for _, caller := range throttled {
		assertContains(t, flooded.Query(t, caller, linearQuery).String(), "RATE_LIMITED")
	}
	assertEqual(t, "unverified fetches of verified callers", flooded.ReadMetric(t, "switchboard_unproven_fetches_total", "outcome", "accepted"), accepted)
	for _, caller := range append(throttled, warm) {
		assertEqual(t, "calls of a warm or throttled caller", providers.Calls(simulator.Match{Credential: caller.Reason}), 0)
	}
	gatewaytest.WaitUntil(t, "a valid new caller to be admitted", func() bool {
		response := flooded.Query(t, gatewaytest.NewCaller("new"), linearQuery)
		if len(response.Errors) > 0 {
			assertContains(t, response.String(), "OVERLOADED", `"retryAfter":1`)
		}
		return len(response.Errors) == 0
	})
	stop()

	const ofGoodCallers, leases = 10, 64
	assertWithinUnverifiedLimit(t, "provider calls", providers.Calls(simulator.Match{})-ofGoodCallers, startTime)
	assertWithinUnverifiedLimit(t, "new keys in Redis", int(store.Client().DBSize(t.Context()).Val()-keysBefore)-ofGoodCallers-leases, startTime)
	assertNotContains(t, "the log", flooded.Logs(), "Redis is unavailable")
}

func TestRefreshesWithInvalidKeysDoNotFillRedis(t *testing.T) {
	t.Parallel()
	gateway, _, store := startOnRedis(t)
	startTime, stop := time.Now(), gateway.StartFlood(t.Context(), 20, gatewaytest.WithInvalidKeys(gatewaytest.RefreshMutation))
	defer stop()
	gatewaytest.WaitUntil(t, "1,000 refreshes", func() bool { return gateway.ReadMetric(t, "switchboard_requests_total") >= 1000 })
	stop()
	assertWithinUnverifiedLimit(t, "keys in Redis", int(store.Client().DBSize(t.Context()).Val()), startTime)
}

func TestProviderBodiesQueueForLimitedMemory(t *testing.T) {
	t.Parallel()
	config := simulator.DefaultConfig()
	config.Services = 600
	providers := gatewaytest.StartSimulator(t, config)
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, redistest.Start(t).URL(), "--max-in-flight=16MiB")
	const callers = 12
	for _, replica := range replicas { // from the provider, and then from Redis
		var responses []func() *gatewaytest.Response
		for i := range callers {
			responses = append(responses, replica.SendAsync(t, gatewaytest.Request{Credentials: gatewaytest.NewCaller(fmt.Sprint(i)), Query: linearQuery}))
		}
		for _, response := range responses {
			assertResponse(t, response(), linearHealthy)
		}
		gatewaytest.WaitUntil(t, "the memory to be released", func() bool {
			return replica.ReadMetric(t, "switchboard_in_flight_bytes", "pool", "providers") == 0
		})
	}
	assertResourceCalls(t, providers, simulator.Connections, callers)
}
