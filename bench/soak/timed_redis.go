package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/poll"
	"switchboard/internal/testutil/redistest"
	"switchboard/internal/testutil/results"
	"switchboard/internal/wait"
)

const (
	maxRedisWait       = 200 * time.Millisecond
	maxResumeTime      = 2 * time.Second
	redisFaultDuration = 2 * time.Second
)

func (b *runner) timeRedisFaults(ctx context.Context) error {
	for _, fault := range redistest.Faults {
		if err := b.withDeployment(ctx, deploymentConfig{replicaCount: defaultReplicaCount}, func(r *deployment) error {
			regularCaller := r.newCaller()
			healthy, err := r.sampleLatency(ctx, regularCaller, redisFaultDuration/4)
			if err != nil {
				return err
			}
			if err := fault.Begin(r.redis); err != nil {
				return err
			}
			return b.timeRedisFault(ctx, r, fault, regularCaller, results.Median(healthy))
		}); err != nil {
			return err
		}
	}
	return errors.Join(
		b.timeClusterFailover(ctx, redistest.Killed, defaultReplicaCount, 3*time.Second),
		b.timeClusterFailover(ctx, redistest.Paused, 10, 10*time.Second),
	)
}

// timeClusterFailover applies fault to a Cluster master, and measures the time from its replica's promotion
// until all gatewayCount gateways report Redis as up and share a fetch through the promoted replica.
func (b *runner) timeClusterFailover(ctx context.Context, fault redistest.Fault, gatewayCount int, limit time.Duration) error {
	cluster, err := redistest.LaunchCluster()
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := cluster.AddReplica(); err != nil {
		return err
	}
	return b.withDeployment(ctx, deploymentConfig{replicaCount: gatewayCount, redisURL: cluster.URL()}, func(r *deployment) error {
		if err := errors.Join(fault.Begin(cluster.Nodes[0]), cluster.WaitForPromotion()); err != nil {
			return err
		}
		promotedAt, promoted := time.Now(), cluster.Replica.Client()
		failure := poll.Until(ctx, "the gateways to share a fetch through the promoted replica", pollInterval, func() (bool, error) {
			for _, gateway := range r.replicas {
				if err := gateway.WaitForRedis(ctx); err != nil {
					return false, err
				}
			}
			// A caller's keys are on the promoted replica if its first read adds keys there.
			caller := gatewaytest.Credentials{Reason: r.newCaller().Reason}
			keyCount := promoted.DBSize(ctx).Val()
			if err := readConnections(ctx, r.replicas[0], caller).expectFresh(); err != nil || promoted.DBSize(ctx).Val() <= keyCount {
				return false, err
			}
			return r.checkSharing(ctx, caller)
		})
		b.addDuration(fmt.Sprintf("Cluster master %s, %d gateways: sharing resumes", fault.Name, gatewayCount), limit, time.Since(promotedAt), failure)
		return nil
	})
}

// checkSharing reports whether every replica serves caller from the same fetch.
func (r *deployment) checkSharing(ctx context.Context, caller gatewaytest.Credentials) (bool, error) {
	responses, err := r.readFromAllReplicas(ctx, caller)
	isSeparateFetch := func(other timedResponse) bool {
		return !other.FindOldestTimestamp().Equal(responses[0].FindOldestTimestamp())
	}
	return !slices.ContainsFunc(responses, isSeparateFetch), err
}

// timeRedisAbsent has no baseline latency to subtract, so it counts a request's entire latency as added wait.
func (b *runner) timeRedisAbsent(ctx context.Context) error {
	return b.withDeployment(ctx, deploymentConfig{}, func(r *deployment) error {
		r.redis.Kill()
		if err := r.addReplicas(defaultReplicaCount); err != nil {
			return err
		}
		return b.timeRedisFault(ctx, r, redistest.Fault{Name: "absent at start", End: redistest.Killed.End}, r.newCaller(), 0)
	})
}

// timeRedisFault measures the added latency of an active fault, ends the fault, and measures the recovery time.
func (b *runner) timeRedisFault(ctx context.Context, r *deployment, fault redistest.Fault, regularCaller gatewaytest.Credentials, baselineLatency time.Duration) error {
	hasFault, failure := r.sampleLatency(ctx, regularCaller, redisFaultDuration)
	b.addDuration("Redis "+fault.Name+": longest added wait", maxRedisWait, slices.Max(append(hasFault, baselineLatency))-baselineLatency, failure)

	if err := fault.End(r.redis); err != nil {
		return err
	}
	ended := time.Now()
	failure = poll.Until(ctx, "the replicas to share a fetch", pollInterval, func() (bool, error) { return r.checkSharing(ctx, r.newCaller()) })
	b.addDuration("Redis "+fault.Name+": sharing resumes", maxResumeTime, time.Since(ended), failure)
	return nil
}

// sampleLatency times cold and warm reads on every replica for duration.
func (r *deployment) sampleLatency(ctx context.Context, regularCaller gatewaytest.Credentials, duration time.Duration) ([]time.Duration, error) {
	var values []time.Duration
	for end := time.Now().Add(duration); time.Now().Before(end); wait.Sleep(ctx, 20*time.Millisecond) {
		cold, coldErr := r.readFromAllReplicas(ctx, r.newCaller())
		warm, warmErr := r.readFromAllReplicas(ctx, regularCaller)
		if err := errors.Join(coldErr, warmErr); err != nil {
			return values, err
		}
		for _, result := range append(cold, warm...) {
			values = append(values, result.latency)
		}
	}
	return values, nil
}
