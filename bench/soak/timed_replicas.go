package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

const maxTakeoverDelay = 2 * time.Second

func (b *runner) timeLeaseTakeover(ctx context.Context) error {
	return b.withDeployment(ctx, deploymentConfig{replicaCount: 2}, func(r *deployment) error {
		caller, hold := r.newCaller(), r.providers.HoldNext(simulator.Match{Resource: simulator.Connections})
		killedResult := make(chan timedResponse, 1)
		go func() { killedResult <- readConnections(ctx, r.replicas[0], caller) }()
		select {
		case <-hold.Arrived():
		case early := <-killedResult:
			return early.expect("a pending request", false)
		}
		r.replicas[0].Kill()
		result := readConnections(ctx, r.replicas[1], caller)
		b.addDuration("A replica killed while it fetches delays another", maxTakeoverDelay, result.latency, result.expectFresh())
		return nil
	})
}

// queryConcurrently sends queries concurrently for one new caller, round-robin over the replicas.
func (r *deployment) queryConcurrently(ctx context.Context, queries []string) []timedResponse {
	caller, responses := r.newCaller(), make([]timedResponse, len(queries))
	var requests sync.WaitGroup
	for i, query := range queries {
		requests.Go(func() { responses[i] = sendQuery(ctx, r.replicas[i%len(r.replicas)], caller, query) })
	}
	requests.Wait()
	return responses
}

// countBurstCalls checks that a busy replica does not mark Redis unavailable at the default --redis-timeout, which the tests raise.
func (b *runner) countBurstCalls(ctx context.Context) error {
	matrix, err := gatewaytest.ReadQuery("matrix")
	if err != nil {
		return err
	}
	cluster, err := redistest.LaunchCluster()
	if err != nil {
		return err
	}
	defer cluster.Close()
	server, err := redistest.Launch(redistest.Options{})
	if err != nil {
		return err
	}
	defer server.Close()
	proxy, err := redistest.LaunchProxy(server, 60*time.Millisecond)
	if err != nil {
		return err
	}
	defer proxy.Close()
	burst := func(guarantee, redisURL string) error {
		return b.withDeployment(ctx, deploymentConfig{replicaCount: defaultReplicaCount, redisURL: redisURL}, func(r *deployment) error {
			var failure error
			for _, result := range r.queryConcurrently(ctx, slices.Repeat([]string{matrix}, 300)) {
				failure = cmp.Or(failure, result.expectFresh())
			}
			b.addCount(guarantee, 202, r.providers.Calls(simulator.Match{}), failure)
			return nil
		})
	}
	return errors.Join(
		burst("Provider calls for 300 cold matrices at once, over 3 replicas", ""),
		burst("The same on a 3-node Cluster", cluster.URL()),
		burst("The same with Redis 60 ms away", proxy.URL()),
	)
}
