package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
)

// findCallerOnNode returns a caller whose entries the replicas have cached on node, which must be empty, and one of its keys.
func findCallerOnNode(t *testing.T, replicas []*gatewaytest.Gateway, node *redistest.Server) (caller gatewaytest.Credentials, key string) {
	for index := 0; ; index++ {
		caller = gatewaytest.Credentials{Reason: gatewaytest.NewCaller(fmt.Sprint("candidate-", index)).Reason}
		isFetchShared(t, replicas, caller)
		if keys := node.Client().Keys(t.Context(), "*:watermarks").Val(); len(keys) > 0 {
			return caller, keys[0]
		}
	}
}

func waitForRefresh(t *testing.T, replica *gatewaytest.Gateway, caller gatewaytest.Credentials, refreshedAt time.Time) {
	t.Helper()
	gatewaytest.WaitUntil(t, "the refresh to reach the other replica", func() bool { return !getFetchTime(t, replica, caller).Before(refreshedAt) })
}

func TestRefreshDuringClusterFailoverReachesOtherReplicas(t *testing.T) {
	t.Parallel()
	for _, fault := range []redistest.Fault{redistest.Killed, redistest.Paused} {
		t.Run(fault.Name, func(t *testing.T) {
			t.Parallel()
			cluster, providers := redistest.StartCluster(t), gatewaytest.StartTimestampSimulator(t)
			noRedisError(t, cluster.AddReplica())
			replicas := gatewaytest.StartReplicas(t, 2, providers.URL, cluster.URL(), "--redis-timeout=1s")
			caller, _ := findCallerOnNode(t, replicas, cluster.Nodes[0])

			noRedisError(t, fault.Begin(cluster.Nodes[0]))
			refreshedAt := time.Now()
			replicas[0].Query(t, caller, gatewaytest.RefreshMutation).RequireOK(t)
			noRedisError(t, cluster.WaitForPromotion())
			waitForRefresh(t, replicas[1], caller, refreshedAt)
			for _, replica := range replicas {
				noRedisError(t, replica.WaitForRedis(t.Context()))
			}
		})
	}
}

func TestMigratingSlotAffectsOnlyItsCallers(t *testing.T) {
	t.Parallel()
	cluster, providers := redistest.StartCluster(t), gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, cluster.URL())
	caller, key := findCallerOnNode(t, replicas, cluster.Nodes[0])
	finishMigration, err := cluster.StartMigration(cluster.Nodes[0], key)
	noRedisError(t, err)

	refreshedAt := time.Now()
	replicas[0].Query(t, caller, gatewaytest.RefreshMutation).RequireOK(t)
	getFetchTime(t, replicas[0], caller)
	gatewaytest.WaitUntil(t, "TRYAGAIN in the log", func() bool { return strings.Contains(replicas[0].Logs(), "TRYAGAIN") })
	for index := range 12 { // enough callers to reach every node
		if !isFetchShared(t, replicas, gatewaytest.NewCaller(fmt.Sprint("caller-", index))) {
			t.Errorf("caller %d, in another slot, did not share a fetch", index)
		}
	}

	noRedisError(t, finishMigration())
	waitForRefresh(t, replicas[1], caller, refreshedAt)
	for _, replica := range replicas {
		assertNotContains(t, "the log", replica.Logs(), "Redis is unavailable")
	}
}

func TestFullRedisIsLoggedOnceAndExported(t *testing.T) {
	t.Parallel()
	server, cluster := redistest.StartReal(t, redistest.Options{}), redistest.StartCluster(t)
	for name, c := range map[string]struct {
		url  string
		node *redistest.Server
	}{"a single server": {server.URL(), server}, "one Cluster node": {cluster.URL(), cluster.Nodes[1]}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			replica := gatewaytest.StartReplicas(t, 1, gatewaytest.StartTimestampSimulator(t).URL, c.url)[0]
			waitForMetric := func(expected float64) {
				gatewaytest.WaitUntil(t, fmt.Sprint("switchboard_redis_full to be ", expected), func() bool {
					return replica.ReadMetric(t, "switchboard_redis_full") == expected
				})
			}
			assertEqual(t, "switchboard_redis_full", replica.ReadMetric(t, "switchboard_redis_full"), 0)
			noRedisError(t, c.node.ExhaustMemory())
			waitForMetric(1)
			assertEqual(t, "switchboard_redis_up", replica.ReadMetric(t, "switchboard_redis_up"), 1)
			noRedisError(t, c.node.FreeMemory())
			waitForMetric(0)
			assertEqual(t, "log lines about a full Redis", strings.Count(replica.Logs(), "Redis is full"), 1)
		})
	}
}
