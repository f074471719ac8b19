package e2e

import (
	"net/http"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

// redisLoss is a Redis that misses or loses the writes between begin and end.
type redisLoss struct {
	url        string
	begin, end func() error
}

func TestReplicaRepublishesWritesThatRedisMissedOrLost(t *testing.T) {
	t.Parallel()
	nothing := func() error { return nil }
	for name, start := range map[string]func(*testing.T) redisLoss{
		"a flush": func(t *testing.T) redisLoss {
			redis := redistest.StartReal(t, redistest.Options{})
			return redisLoss{redis.URL(), nothing, redis.Flush}
		},
		"a restart from an older snapshot": func(t *testing.T) redisLoss {
			redis := redistest.StartReal(t, redistest.Options{})
			return redisLoss{redis.URL(), func() error { return redis.Client().Save(t.Context()).Err() }, redis.Restart}
		},
		"an outage": func(t *testing.T) redisLoss {
			redis := redistest.StartReal(t, redistest.Options{})
			return redisLoss{redis.URL(), func() error { return redistest.Killed.Begin(redis) }, redis.Restart}
		},
		"out of memory": func(t *testing.T) redisLoss {
			redis := redistest.StartReal(t, redistest.Options{})
			return redisLoss{redis.URL(), redis.ExhaustMemory, redis.FreeMemory}
		},
		"a failover": func(t *testing.T) redisLoss {
			sentinel := redistest.StartSentinel(t, redistest.Options{}, redistest.Options{})
			return redisLoss{sentinel.URL(), sentinel.StopReplication, sentinel.Failover}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testRepublishing(t, start(t))
		})
	}
}

func testRepublishing(t *testing.T, loss redisLoss) {
	providers := gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, loss.url, "--redis-timeout=2s")
	observer, other := replicas[0], replicas[1]
	refresher := gatewaytest.NewCaller("refresher")
	getFetchTime(t, other, refresher)
	noRedisError(t, loss.begin())

	startTime := time.Now()
	observer.Query(t, refresher, gatewaytest.RefreshMutation).RequireOK(t)
	codes := map[int]string{
		http.StatusTooManyRequests: "RATE_LIMITED", http.StatusUnauthorized: "UNAUTHENTICATED",
		http.StatusForbidden: "FORBIDDEN", http.StatusNotFound: "UPSTREAM_INVALID",
	}
	for status, code := range codes {
		caller := gatewaytest.NewCaller(code)
		providers.SetFault(simulator.Match{Resource: simulator.Connections, Credential: caller.Reason},
			simulator.Fault{Status: status, Header: http.Header{"Retry-After": {"3600"}}, Body: `{"error": "denied"}`, Times: 1})
		assertOnlyError(t, observer.Query(t, caller, gatewaytest.ReasonTimestampQuery), code)
	}
	noRedisError(t, loss.end())
	waitForSharing(t, replicas)
	time.Sleep(propagationDelay)

	// The observer gets no more requests from these callers. The provider would now accept each of them.
	if getFetchTime(t, other, refresher).Before(startTime) {
		t.Error("the other replica serves the value from before the refresh")
	}
	for status, code := range codes {
		response := other.Query(t, gatewaytest.NewCaller(code), gatewaytest.ReasonTimestampQuery)
		if denialExpired := time.Since(startTime) > 10*time.Second; status == http.StatusTooManyRequests || !denialExpired {
			assertOnlyError(t, response, code)
		}
	}
}

func TestGuaranteesHoldUnderRedisClockSkew(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, after time.Duration }{
		"200 ms ahead":      {200 * time.Millisecond, 200 * time.Millisecond},
		"an hour behind":    {-time.Hour, -time.Hour},
		"set back a day":    {0, -24 * time.Hour},
		"set forward 20 s":  {0, 20 * time.Second},
		"set forward a day": {0, 24 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, providers := redistest.StartMini(t), gatewaytest.StartTimestampSimulator(t)
			redis.SetSkew(c.before)
			replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redis.URL())
			reader, early, late, throttled := gatewaytest.NewCaller("reader"), gatewaytest.NewCaller("early"), gatewaytest.NewCaller("late"), gatewaytest.NewCaller("throttled")
			isFetchShared(t, replicas, early)
			isFetchShared(t, replicas, late)
			refreshed := time.Now()
			replicas[0].Query(t, early, gatewaytest.RefreshMutation).RequireOK(t)
			throttleOnce(providers, throttled.Reason, "3600")
			assertRateLimitedForAnHour(t, replicas[0].Query(t, throttled, reasonIDsQuery))

			redis.SetSkew(c.after)
			replicas[0].Query(t, late, gatewaytest.RefreshMutation).RequireOK(t)
			time.Sleep(propagationDelay)
			for i, replica := range []*gatewaytest.Gateway{replicas[1], replicas[2], replicas[0]} {
				assertRateLimitedForAnHour(t, replica.Query(t, throttled, reasonIDsQuery))
				if getFetchTime(t, replica, early).Before(refreshed) || getFetchTime(t, replica, late).Before(refreshed) {
					t.Errorf("replica %d serves a value from before a refresh", i)
				}
			}
			assertEqual(t, "calls with the throttled key", providers.Calls(simulator.Match{Credential: throttled.Reason}), 1)

			// A refresh costs one more fetch, however often it is republished, and on whichever replica it runs.
			isFetchShared(t, replicas, reader)
			providers.ResetCalls()
			replicas[0].Query(t, reader, gatewaytest.RefreshMutation).RequireOK(t)
			getFetchTime(t, replicas[0], reader)
			time.Sleep(propagationDelay)
			isFetchShared(t, replicas, reader)
			assertEqual(t, "calls after a refresh", providers.Calls(simulator.Match{}), 2)
		})
	}
}
