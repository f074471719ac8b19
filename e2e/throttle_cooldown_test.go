package e2e

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

// throttleOnce returns 429 for the key's next call only, so any call during the cooldown would succeed and be detected.
func throttleOnce(providers *gatewaytest.Providers, key, retryAfter string) {
	providers.SetRetryAfter(retryAfter)
	providers.SetFault(simulator.Match{Credential: key}, simulator.Fault{Status: http.StatusTooManyRequests, Times: 1})
}

func assertRateLimitedForAnHour(t *testing.T, response *gatewaytest.Response) {
	t.Helper()
	assertOnlyError(t, response, "RATE_LIMITED")
	if got := response.Errors[0].Extensions.RetryAfter; got < 3500 || got > 3601 {
		t.Errorf("retryAfter: got %d, expected about 3600", got)
	}
}

func TestLongRetryAfterStopsEveryReplica(t *testing.T) {
	t.Parallel()
	for name, retryAfter := range map[string]func() string{
		"in seconds": func() string { return "3600" },
		"as a date":  func() string { return time.Now().Add(time.Hour).UTC().Format(http.TimeFormat) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
			replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL())
			throttleOnce(providers, caller.Reason, retryAfter())

			for _, replica := range replicas {
				assertRateLimitedForAnHour(t, replica.Query(t, caller, gatewaytest.ReasonTimestampQuery))
				replica.Query(t, caller, gatewaytest.RefreshMutation).RequireOK(t)
				assertRateLimitedForAnHour(t, replica.Query(t, caller, reasonIDsQuery))
				replica.Query(t, caller, gatewaytest.TurnZeroTimestampQuery).RequireOK(t)
				getFetchTime(t, replica, gatewaytest.NewCaller("finance"))
			}
			if got := providers.Calls(simulator.Match{Credential: caller.Reason}); got != 1 {
				t.Errorf("the throttled key made %d calls, expected 1", got)
			}
		})
	}
}

func TestLongRetryAfterServesStaleDataOnEveryReplica(t *testing.T) {
	t.Parallel()
	providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
	replicas := gatewaytest.StartReplicas(t, 4, providers.URL, redistest.Start(t).URL(), "--cache-ttl=2s")
	writer, replicas := replicas[0], replicas[1:]
	fetched := getFetchTime(t, writer, caller)
	stopCleanly(t, writer) // Writes to Redis are asynchronous, and shutdown waits for them.
	time.Sleep(2 * time.Second)
	providers.ResetCalls()
	throttleOnce(providers, caller.Reason, "3600")

	for _, replica := range replicas {
		assertStaleSince(t, replica.Query(t, caller, gatewaytest.ReasonTimestampQuery), fetched)
	}
	if got := providers.Calls(simulator.Match{}); got != 1 {
		t.Errorf("the throttled key made %d calls, expected 1", got)
	}
}

func TestDefaultBackoffAppliesToEveryReplica(t *testing.T) {
	t.Parallel()
	providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, redistest.Start(t).URL())
	startTime := time.Now()
	throttleOnce(providers, caller.TurnZero, "")
	for _, response := range queryConcurrently(t, replicas, caller, gatewaytest.TurnZeroTimestampQuery, gatewaytest.TurnZeroTimestampQuery) {
		if paused := response.RequireOK(t).FindOldestTimestamp().Sub(startTime); paused < time.Second {
			t.Errorf("the provider was called again after %s, expected at least 1s", paused)
		}
	}
	assertResourceCalls(t, providers, simulator.SignIns, 2)
}

func TestOutageWithRetryAfterStopsEveryReplicaForFiveMinutesAtMost(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL())
	failOnce := func(key string, status int, retryAfter string) {
		providers.SetFault(simulator.Match{Credential: key}, simulator.Fault{Status: status, Header: http.Header{"Retry-After": {retryAfter}}, Times: 1})
	}

	for _, status := range []int{http.StatusServiceUnavailable, http.StatusBadGateway} {
		caller := gatewaytest.NewCaller(strconv.Itoa(status))
		failOnce(caller.Reason, status, "3600")
		for _, replica := range replicas {
			response := replica.Query(t, caller, gatewaytest.ReasonTimestampQuery)
			assertOnlyError(t, response, "UPSTREAM_UNAVAILABLE")
			if got := response.Errors[0].Extensions.RetryAfter; got < 280 || got > 301 {
				t.Errorf("retryAfter: got %d, expected about 300", got)
			}
		}
		assertEqual(t, "calls", providers.Calls(simulator.Match{Credential: caller.Reason}), 1)
	}

	caller, startTime := gatewaytest.NewCaller("brief"), time.Now()
	failOnce(caller.Reason, http.StatusServiceUnavailable, "1")
	if paused := getFetchTime(t, replicas[0], caller).Sub(startTime); paused < time.Second {
		t.Errorf("the provider was called again after %s, expected a second", paused)
	}
}
