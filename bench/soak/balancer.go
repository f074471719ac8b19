package main

import (
	"math/rand/v2"
	"slices"
	"sync"

	"switchboard/internal/testutil/gatewaytest"
)

// balancer distributes requests over the replicas that are in service. It never retries, so the checker sees every failed request.
type balancer struct {
	mu       sync.Mutex
	replicas []*gatewaytest.Process
}

func newBalancer(replicas []*gatewaytest.Process) *balancer {
	return &balancer{replicas: slices.Clone(replicas)}
}

func (b *balancer) pickReplica(rng *rand.Rand) *gatewaytest.Process {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.replicas[rng.Uint64()%uint64(len(b.replicas))]
}

func (b *balancer) add(replica *gatewaytest.Process) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.replicas = append(b.replicas, replica)
}

func (b *balancer) remove(replica *gatewaytest.Process) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.replicas = slices.DeleteFunc(b.replicas, func(other *gatewaytest.Process) bool { return other == replica })
}
