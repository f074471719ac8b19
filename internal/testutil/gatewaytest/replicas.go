package gatewaytest

import (
	"context"
	"testing"

	"switchboard/internal/testutil/poll"
)

// WaitForRedis returns once the gateway reports that it is using Redis.
func (p *Process) WaitForRedis(ctx context.Context) error {
	return poll.Until(ctx, "the gateway to connect to Redis", pollInterval, func() (bool, error) {
		metrics, err := p.ReadMetrics(ctx)
		return metrics.Sum("switchboard_redis_up") == 1, err
	})
}

// StartReplicas runs replicaCount gateways on one Redis until the test ends. Unless flags override them, the timeouts and
// the TTL are long, so that a busy machine does not change the counts that a test checks.
func StartReplicas(t testing.TB, replicaCount int, providers, redisURL string, flags ...string) []*Gateway {
	t.Helper()
	replicas := make([]*Gateway, replicaCount)
	for i := range replicas {
		replicas[i] = StartWith(t, Options{Providers: providers, Flags: flags, Env: []string{
			"GATEWAY_REDIS_URL=" + redisURL, "GATEWAY_REDIS_TIMEOUT=10s", "GATEWAY_TIMEOUT=2m", "GATEWAY_CACHE_TTL=10m",
		}})
		requireNoError(t, replicas[i].WaitForRedis(t.Context()))
	}
	return replicas
}
