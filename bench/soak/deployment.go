package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

const (
	defaultReplicaCount = 3
	pollInterval        = 10 * time.Millisecond
)

// deployment is the simulated providers, a Redis server and the gateway replicas.
type deployment struct {
	providers *simulator.Simulator
	server    *httptest.Server
	redis     *redistest.Server
	replicas  []*gatewaytest.Process

	binary      string
	flags       []string
	callerCount atomic.Int64
}

// deploymentConfig describes a deployment. A zero config means simulator.DefaultConfig.
type deploymentConfig struct {
	config       simulator.Config
	replicaCount int
	flags        []string
	redisURL     string // if set, the replicas use it instead of deployment.redis
}

// withDeployment starts a deployment, calls run, and stops the deployment.
func (b *runner) withDeployment(ctx context.Context, s deploymentConfig, run func(*deployment) error) error {
	redis, err := redistest.Launch(redistest.Options{})
	if err != nil {
		return err
	}
	if s.config == (simulator.Config{}) {
		s.config = simulator.DefaultConfig()
	}
	r := &deployment{providers: simulator.New(s.config), redis: redis, binary: b.binary, flags: append(s.flags, "--redis-url="+cmp.Or(s.redisURL, redis.URL()))}
	r.server = httptest.NewServer(gatewaytest.WithTimestamps(r.providers))
	defer r.close()
	if err := r.addReplicas(s.replicaCount); err != nil {
		return err
	}
	for _, replica := range r.replicas {
		if err := replica.WaitForRedis(ctx); err != nil {
			return err
		}
	}
	return run(r)
}

func (r *deployment) launchReplica() (*gatewaytest.Process, error) {
	return gatewaytest.Launch(r.binary, gatewaytest.Options{Providers: r.server.URL, Flags: r.flags})
}

func (r *deployment) addReplicas(replicas int) error {
	for range replicas {
		replica, err := r.launchReplica()
		if err != nil {
			return err
		}
		r.replicas = append(r.replicas, replica)
	}
	return nil
}

func (r *deployment) close() {
	for _, replica := range r.replicas {
		replica.Kill()
	}
	r.redis.Close()
	r.server.CloseClientConnections()
	r.server.Close()
}

// newCaller returns credentials for which nothing is cached.
func (r *deployment) newCaller() gatewaytest.Credentials {
	return gatewaytest.NewCaller(fmt.Sprint("caller-", r.callerCount.Add(1)))
}

// readFromAllReplicas reads Reason's connections from each replica sequentially, and requires fresh responses.
func (r *deployment) readFromAllReplicas(ctx context.Context, caller gatewaytest.Credentials) ([]timedResponse, error) {
	responses := make([]timedResponse, len(r.replicas))
	for i, replica := range r.replicas {
		responses[i] = readConnections(ctx, replica, caller)
		if err := responses[i].expectFresh(); err != nil {
			return nil, err
		}
	}
	return responses, nil
}
