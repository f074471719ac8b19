package main

import (
	"context"
	"time"

	"switchboard/internal/wait"
	"switchboard/upstream/simulator"
)

const (
	defaultTTL     = 30 * time.Second
	defaultTimeout = 10 * time.Second
	// responseWriteTime is the time allowed for writing a response after the timeout.
	responseWriteTime = 100 * time.Millisecond
	maxStaleWait      = 1300 * time.Millisecond
)

// timeHungProvider uses simulator.Hang, the only fault that never completes, and so measures the longest waits.
func (b *runner) timeHungProvider(ctx context.Context) error {
	return b.withDeployment(ctx, deploymentConfig{replicaCount: 1}, func(r *deployment) error {
		caller := r.newCaller()
		if _, err := r.readFromAllReplicas(ctx, caller); err != nil || !wait.Sleep(ctx, defaultTTL) {
			return err
		}
		r.providers.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.Hang})
		stale := readConnections(ctx, r.replicas[0], caller)
		b.addDuration("The provider hangs: stale data", maxStaleWait, stale.latency, stale.expectStale())
		cold := readConnections(ctx, r.replicas[0], r.newCaller())
		b.addDuration("The provider hangs: an error, with no old data", defaultTimeout+responseWriteTime, cold.latency, cold.expectCode("UPSTREAM_UNAVAILABLE"))
		return nil
	})
}
