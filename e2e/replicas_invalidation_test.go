package e2e

import (
	"net/http"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

const (
	reasonIDsQuery = `{ organization { reasons { id } } }`
	// propagationDelay is the maximum time for an invalidation to reach the other replicas.
	propagationDelay = time.Second
)

func TestRefreshReachesEveryReplica(t *testing.T) {
	t.Parallel()
	providers, caller, otherCaller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform"), gatewaytest.NewCaller("finance")
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL())
	if !isFetchShared(t, replicas, caller) || !isFetchShared(t, replicas, otherCaller) {
		t.Fatal("the replicas did not share their first fetch")
	}

	refreshed := time.Now()
	replicas[0].Query(t, caller, gatewaytest.RefreshMutation).RequireOK(t)
	if getFetchTime(t, replicas[0], caller).Before(refreshed) {
		t.Error("the same replica's next read is old")
	}
	time.Sleep(propagationDelay)
	for i, replica := range replicas {
		if getFetchTime(t, replica, caller).Before(refreshed) {
			t.Errorf("replica %d still serves the old value", i)
		}
		if getFetchTime(t, replica, otherCaller).After(refreshed) {
			t.Errorf("replica %d invalidated another caller's value", i)
		}
	}
	assertResourceCalls(t, providers, simulator.Connections, 3)
}

func TestSlowFetchCannotUndoARefreshOnAnyReplica(t *testing.T) {
	t.Parallel()
	for name, refresher := range map[string]int{"on the fetching replica": 0, "on another replica": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
			replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL())
			hold := providers.HoldNext(simulator.Match{Resource: simulator.Connections})
			slow := replicas[0].SendAsync(t, gatewaytest.Request{Credentials: caller, Query: gatewaytest.ReasonTimestampQuery})
			gatewaytest.WaitForValue(t, "the slow call", hold.Arrived())

			refreshed := time.Now()
			replicas[refresher].Query(t, caller, gatewaytest.RefreshMutation).RequireOK(t)
			if getFetchTime(t, replicas[refresher], caller).Before(refreshed) {
				t.Error("a read after the refresh got the slow fetch's value")
			}
			hold.Release()
			slow().RequireOK(t)

			time.Sleep(propagationDelay)
			for i, replica := range replicas {
				if getFetchTime(t, replica, caller).Before(refreshed) {
					t.Errorf("replica %d serves the value from before the refresh", i)
				}
			}
		})
	}
}

func TestRevokedKeyEndsWithinTheTTLOnEveryReplica(t *testing.T) {
	t.Parallel()
	const ttl = 2 * time.Second
	providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL(), "--cache-ttl="+ttl.String())
	isFetchShared(t, replicas, caller)

	providers.Revoke(caller.Reason)
	time.Sleep(ttl)
	for _, replica := range replicas {
		assertOnlyError(t, replica.Query(t, caller, gatewaytest.ReasonTimestampQuery), "UNAUTHENTICATED")
	}
}

func TestOne401InvalidatesTheKeyOnEveryReplica(t *testing.T) {
	t.Parallel()
	providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL())
	isFetchShared(t, replicas, caller)

	providers.Revoke(caller.Reason)
	assertOnlyError(t, replicas[0].Query(t, caller, reasonIDsQuery), "UNAUTHENTICATED")
	time.Sleep(propagationDelay)
	for _, replica := range replicas {
		assertOnlyError(t, replica.Query(t, caller, gatewaytest.ReasonTimestampQuery), "UNAUTHENTICATED")
		replica.Query(t, caller, gatewaytest.TurnZeroTimestampQuery).RequireOK(t)
	}
}

func TestReplicasCacheDenialsForTenSeconds(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL())
	for _, denial := range []struct {
		name, key, query, code string
		status                 int
	}{
		{"rejected key", "reason_unknown", gatewaytest.ReasonTimestampQuery, "UNAUTHENTICATED", http.StatusUnauthorized},
		{"missing scope", simulator.NoMCPScopePrefix + "platform", gatewaytest.ReasonTimestampQuery, "FORBIDDEN", http.StatusForbidden},
		{
			"unknown slug", simulator.ReasonKey("platform"),
			`{ organization { pluginSettings(reasonIds: ["` + simulator.ReasonID(0) + `"], slugs: ["unknown"]) { id } } }`,
			"NOT_FOUND", http.StatusNotFound,
		},
	} {
		t.Run(denial.name, func(t *testing.T) {
			startTime := time.Now()
			for i := range 60 {
				assertOnlyError(t, replicas[i%len(replicas)].Query(t, gatewaytest.Credentials{Reason: denial.key}, denial.query), denial.code)
				time.Sleep(10 * time.Millisecond)
			}
			allowed := 1 + int(time.Since(startTime)/(10*time.Second))
			if got := providers.CallsWithStatus(simulator.Match{Credential: denial.key}, denial.status); got < 1 || got > allowed {
				t.Errorf("the provider returned %d %d times, expected at most %d", denial.status, got, allowed)
			}
		})
	}
}
