package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

const everyResourceQuery = `{
  organization {
    services(first: 1) { totalCount }
    reasons { id pluginSettings(slug: "linear") { mode } }
  }
  turnZero { connections { id } }
}`

func TestReplicasFetchEachResourceOnce(t *testing.T) {
	for name, redisURL := range map[string]func(*testing.T) string{
		"one server": func(t *testing.T) string { return redistest.Start(t).URL() },
		"cluster":    func(t *testing.T) string { return redistest.StartCluster(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			providers := gatewaytest.StartTimestampSimulator(t)
			providers.SetLatency(200 * time.Millisecond)
			replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redisURL(t))

			queries := slices.Repeat([]string{everyResourceQuery}, 300)
			responses := queryConcurrently(t, replicas, gatewaytest.NewCaller("platform"), queries...)
			for _, response := range responses {
				if !bytes.Equal(response.RequireOK(t).Data, responses[0].Data) {
					t.Fatalf("responses differ:\n%s\n%s", response, responses[0])
				}
			}
			for _, resource := range []simulator.Resource{simulator.Self, simulator.Connections, simulator.Reasons, simulator.SignIns} {
				assertResourceCalls(t, providers, resource, 1)
			}
			assertResourceCalls(t, providers, simulator.Settings, simulator.DefaultConfig().Reasons)
		})
	}
}

func TestReplicasServeEveryCallerWithAClusterNodeDown(t *testing.T) {
	t.Parallel()
	cluster, providers := redistest.StartCluster(t), gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, cluster.URL(), "--redis-timeout=1s")

	cluster.Nodes[0].Kill()
	for i := range 12 { // enough callers to reach every node
		isFetchShared(t, replicas, gatewaytest.NewCaller(fmt.Sprint("caller-", i)))
	}
	if err := cluster.Nodes[0].Restart(); err != nil {
		t.Fatal(err)
	}
	waitForSharing(t, replicas)
}

func TestReplicasServeThroughASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel, providers := redistest.StartSentinel(t, redistest.Options{}, redistest.Options{}), gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, sentinel.URL(), "--redis-timeout=1s")
	waitForSharing(t, replicas)

	promoted := make(chan error, 1)
	go func() { promoted <- sentinel.Failover() }()
	for i := 0; len(promoted) == 0; i++ {
		getFetchTime(t, replicas[i%len(replicas)], gatewaytest.NewCaller("regular"))
		getFetchTime(t, replicas[i%len(replicas)], gatewaytest.NewCaller(fmt.Sprint("caller-", i)))
		time.Sleep(20 * time.Millisecond)
	}
	if err := <-promoted; err != nil {
		t.Fatal(err)
	}
	waitForSharing(t, replicas)
}

const threeSecondLeaseFlag = "--redis-timeout=1s"

func TestReplicaTakesOverTheFetchOfAKilledReplica(t *testing.T) {
	t.Parallel()
	providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL(), threeSecondLeaseFlag)
	request := gatewaytest.Request{Credentials: caller, Query: gatewaytest.ReasonTimestampQuery}

	hold := providers.HoldNext(simulator.Match{Resource: simulator.Connections})
	replicas[0].SendAsync(t, request)
	gatewaytest.WaitForValue(t, "the first replica's call", hold.Arrived())
	replicas[0].Kill()

	for _, response := range queryConcurrently(t, replicas[1:], caller, request.Query, request.Query) {
		response.RequireOK(t)
	}
	assertResourceCalls(t, providers, simulator.Connections, 2)
}

func TestReplicaWaitsForASlowFetchWhoseCallerDisconnected(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, redistest.Start(t).URL(), threeSecondLeaseFlag)
	request := gatewaytest.Request{Credentials: gatewaytest.NewCaller("platform"), Query: gatewaytest.ReasonTimestampQuery}

	hold := providers.HoldNext(simulator.Match{Resource: simulator.Connections})
	disconnect := sendCancelable(t, replicas[0], request)
	gatewaytest.WaitForValue(t, "the first replica's call", hold.Arrived())
	waitForResponse := replicas[1].SendAsync(t, request)
	disconnect()
	time.Sleep(4 * time.Second) // longer than a lease that is not extended
	hold.Release()

	waitForResponse().RequireOK(t)
	assertResourceCalls(t, providers, simulator.Connections, 1)
}

// Connecting takes several round trips, and the matrix has more commands than a pool has connections. Neither is a failure.
func TestReplicasKeepUsingAHighLatencyRedis(t *testing.T) {
	const latency, timeout = 300 * time.Millisecond, 750 * time.Millisecond // the ratio of 60 ms to the default timeout, scaled up for a loaded machine
	t.Parallel()
	providers := gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.StartLatencyProxy(t, redistest.Start(t), latency), "--redis-timeout="+timeout.String(), "--upstream-concurrency=200")
	for _, response := range queryConcurrently(t, replicas, gatewaytest.NewCaller("platform"), slices.Repeat([]string{gatewaytest.MustReadQuery(t, "matrix")}, 3)...) {
		response.RequireOK(t)
	}
	assertEqual(t, "provider calls", providers.Calls(simulator.Match{}), 202)
	for _, replica := range replicas {
		stopCleanly(t, replica)
		assertNotContains(t, "the log", replica.Logs(), "Redis is unavailable")
	}
}
