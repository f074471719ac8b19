package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

// shortRedisTimeoutFlag keeps the tests of a hung Redis short.
const shortRedisTimeoutFlag = "--redis-timeout=500ms"

func noRedisError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal("Redis: ", err)
	}
}

func TestRedisFaultFailsNoRequestAndSharingResumes(t *testing.T) {
	t.Parallel()
	for _, fault := range redistest.Faults {
		t.Run(fault.Name, func(t *testing.T) {
			t.Parallel()
			redis, providers, regular := redistest.StartReal(t, redistest.Options{}), gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
			replicas := gatewaytest.StartReplicas(t, 2, providers.URL, redis.URL(), shortRedisTimeoutFlag)
			getFetchTime(t, replicas[0], regular)
			waitForSharing(t, replicas)

			noRedisError(t, fault.Begin(redis))
			for i, replica := range replicas {
				getFetchTime(t, replica, regular)
				getFetchTime(t, replica, gatewaytest.NewCaller(fmt.Sprint("caller-", i)))
				refreshed := time.Now()
				replica.Query(t, regular, gatewaytest.RefreshMutation).RequireOK(t)
				if getFetchTime(t, replica, regular).Before(refreshed) {
					t.Errorf("a refresh had no effect on replica %d itself", i)
				}
				if ready := replica.Get(t, replica.URL+"/readyz"); ready.Status != http.StatusOK {
					t.Errorf("replica %d is not ready: %s", i, ready)
				}
			}

			noRedisError(t, fault.End(redis))
			waitForSharing(t, replicas)
			gatewaytest.WaitUntil(t, "sharing for the caller whose keys were there all along", func() bool {
				replicas[0].Query(t, regular, gatewaytest.RefreshMutation).RequireOK(t)
				return isFetchShared(t, replicas, regular)
			})
		})
	}
}

func TestRedisAbsentAtStartupIsUsedOnceAvailable(t *testing.T) {
	t.Parallel()
	redis, providers := redistest.StartReal(t, redistest.Options{}), gatewaytest.StartTimestampSimulator(t)
	redis.Kill()
	var replicas []*gatewaytest.Gateway
	for range 2 {
		replicas = append(replicas, gatewaytest.Start(t, providers.URL, "--redis-url="+redis.URL(), shortRedisTimeoutFlag))
	}

	providers.SetLatency(50 * time.Millisecond)
	for _, response := range queryConcurrently(t, replicas, gatewaytest.NewCaller("platform"), slices.Repeat([]string{gatewaytest.ReasonTimestampQuery}, 40)...) {
		response.RequireOK(t)
	}
	assertResourceCalls(t, providers, simulator.Connections, len(replicas))

	noRedisError(t, redis.Restart())
	waitForSharing(t, replicas)
}

// outageFixture is three replicas whose Redis went down while it held one caller's connections.
// The first two replicas also have them in memory.
type outageFixture struct {
	providers *gatewaytest.Providers
	replicas  []*gatewaytest.Gateway
	caller    gatewaytest.Credentials
	// end restores Redis with the data that it had.
	end func()
}

func beginOutage(t *testing.T, fault redistest.Fault, flags ...string) outageFixture {
	redis, providers, caller := redistest.StartReal(t, redistest.Options{}), gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redis.URL(), append(flags, shortRedisTimeoutFlag)...)
	isFetchShared(t, replicas[:2], caller)
	noRedisError(t, redis.Client().Save(t.Context()).Err())
	noRedisError(t, fault.Begin(redis))
	return outageFixture{providers, replicas, caller, func() {
		noRedisError(t, fault.End(redis))
		waitForSharing(t, replicas)
		time.Sleep(propagationDelay)
	}}
}

func TestRedisDoesNotRestoreEntriesInvalidatedDuringAnOutage(t *testing.T) {
	t.Parallel()
	for _, fault := range []redistest.Fault{redistest.Killed, redistest.Paused, redistest.OutOfMemory} {
		t.Run("a refresh while "+fault.Name, func(t *testing.T) {
			t.Parallel()
			outage, refreshed := beginOutage(t, fault), time.Now()
			outage.replicas[0].Query(t, outage.caller, gatewaytest.RefreshMutation).RequireOK(t)
			outage.end()
			// The replica that ran the refresh is queried last, so that its read cannot be what propagates the invalidation.
			for i, replica := range slices.Backward(outage.replicas) {
				if getFetchTime(t, replica, outage.caller).Before(refreshed) {
					t.Errorf("replica %d serves the value from before the refresh", i)
				}
			}
		})
	}

	t.Run("a rejected key", func(t *testing.T) {
		t.Parallel()
		outage := beginOutage(t, redistest.Killed)
		outage.providers.Revoke(outage.caller.Reason)
		assertOnlyError(t, outage.replicas[0].Query(t, outage.caller, reasonIDsQuery), "UNAUTHENTICATED")
		outage.end()
		for _, replica := range slices.Backward(outage.replicas) {
			assertOnlyError(t, replica.Query(t, outage.caller, gatewaytest.ReasonTimestampQuery), "UNAUTHENTICATED")
		}
	})

	t.Run("a forbidden entry", func(t *testing.T) {
		t.Parallel()
		outage := beginOutage(t, redistest.Killed, "--cache-ttl=1s")
		connections := simulator.Match{Resource: simulator.Connections, Credential: outage.caller.Reason}
		outage.providers.SetFault(connections, simulator.Fault{Status: http.StatusForbidden})
		time.Sleep(time.Second)
		assertOnlyError(t, outage.replicas[0].Query(t, outage.caller, gatewaytest.ReasonTimestampQuery), "FORBIDDEN")

		// The provider is down too, so stale data would be served if any remained.
		outage.providers.SetFault(connections, simulator.Fault{Kind: simulator.ServerError})
		outage.end()
		assertOnlyError(t, outage.replicas[0].Query(t, outage.caller, gatewaytest.ReasonTimestampQuery), "UPSTREAM_UNAVAILABLE")
	})
}
