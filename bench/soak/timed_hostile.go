package main

import (
	"cmp"
	"context"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

const maxRejectionTime = 100 * time.Millisecond

// timeHostileInputs starts a new process for each input, so that none benefits from an earlier input's cache entries.
func (b *runner) timeHostileInputs(ctx context.Context) error {
	caller := gatewaytest.NewCaller("hostile")
	var maxLatency time.Duration
	var name string
	var failure error
	for _, input := range gatewaytest.NewHostileInputs("IntrospectionQuery", caller) {
		if err := b.withDeployment(ctx, deploymentConfig{config: gatewaytest.HostileWorkspace, replicaCount: 1}, func(r *deployment) error {
			const warmUp = `{ connections { totalCount } organization { reasons { id } } }`
			if err := sendQuery(ctx, r.replicas[0], caller, warmUp).expectFresh(); err != nil {
				return err
			}
			result := sendRequest(ctx, r.replicas[0], input.Request)
			failure = cmp.Or(failure, result.err, input.Check(result.Response))
			if result.latency > maxLatency {
				maxLatency, name = result.latency, input.Name
			}
			return nil
		}); err != nil {
			return err
		}
	}
	b.addDuration("The slowest rejection of a costly input ("+name+")", maxRejectionTime, maxLatency, failure)
	return nil
}
