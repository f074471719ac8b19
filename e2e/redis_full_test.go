package e2e

import (
	"fmt"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

// persistQuery registers a query of its own for each n.
func persistQuery(t *testing.T, replica *gatewaytest.Gateway, n int) {
	t.Helper()
	replica.Send(t, withHash(fmt.Sprintf("{ n%d: __typename }", n))).RequireOK(t)
}

func TestFullRedisDoesNotGrowAndStillSharesWatermarks(t *testing.T) {
	t.Parallel()
	redis, providers := redistest.StartReal(t, redistest.Options{}), gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, redis.URL(), "--upstream-rate=1000")
	refresher, throttled := gatewaytest.NewCaller("refresher"), gatewaytest.NewCaller("throttled")
	isFetchShared(t, replicas, refresher)
	isFetchShared(t, replicas, throttled)
	persistQuery(t, replicas[0], 0)
	// Watermarks that are about to expire are extended, which is a write that a full Redis allows.
	for _, key := range redis.Client().Keys(t.Context(), "*:watermarks").Val() {
		redis.Client().Expire(t.Context(), key, time.Minute)
	}
	noRedisError(t, redis.ExhaustMemory())
	before, err := redis.GetKeySizes()
	noRedisError(t, err)

	for i := range 20 {
		getFetchTime(t, replicas[i%2], gatewaytest.NewCaller(fmt.Sprint("caller-", i)))
		persistQuery(t, replicas[0], i)
	}
	replicas[0].Query(t, refresher, everyResourceQuery).RequireOK(t)
	refreshed := time.Now()
	replicas[0].Query(t, refresher, gatewaytest.RefreshMutation).RequireOK(t)
	providers.ResetCalls()
	throttleOnce(providers, throttled.Reason, "3600")
	for _, replica := range replicas {
		assertRateLimitedForAnHour(t, replica.Query(t, throttled, reasonIDsQuery))
	}
	assertEqual(t, "calls with the throttled key", providers.Calls(simulator.Match{Credential: throttled.Reason}), 1)
	time.Sleep(propagationDelay)
	if getFetchTime(t, replicas[1], refresher).Before(refreshed) {
		t.Error("the refresh did not reach the other replica")
	}

	after, err := redis.GetKeySizes()
	noRedisError(t, err)
	for key, size := range after {
		if size > before[key] {
			t.Errorf("%s grew from %d to %d bytes", key, before[key], size)
		}
	}
}
