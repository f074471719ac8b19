package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const (
	outageSubscriberCount = 3000
	maxOutageCostRatio    = 1.5
	// renewalPeriod is the interval between an entry's renewals at the default --cache-ttl.
	renewalPeriod = 28500 * time.Millisecond
)

// measureOutage compares the cost of idle subscriptions while both providers are healthy, and after Reason's entries have
// expired in an outage.
func (r *loadRun) measureOutage() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*renewalPeriod)
	defer cancel()
	r.ctx = ctx // runLoad's timeout is shorter than this load.
	var subscribers errgroup.Group
	subscribers.SetLimit(defaultConnectionCount)
	for _, caller := range getCallerNames(outageSubscriberCount) {
		subscribers.Go(func() error {
			request := withReasonKey(gatewaytest.Request{Query: `subscription { connectionUpdates { sources { state } } }`}, caller)
			request.Credentials.TurnZero = simulator.TurnZeroToken(caller)
			next, err := subscribeOverSSE(ctx, r.gateway, request)
			if err == nil {
				_, err = next()
			}
			return err
		})
	}
	if err := subscribers.Wait(); err != nil {
		return err
	}
	healthyRate, healthyCPU, err := r.measureIdleCost()
	if err != nil {
		return err
	}
	r.providers.SetFault(simulator.Match{Provider: simulator.Reason}, simulator.Fault{Kind: simulator.ServerError})
	time.Sleep(renewalPeriod + 5*time.Second)
	outageRate, outageCPU, err := r.measureIdleCost()
	r.reportLimit("executions a second, against "+formatInteger(healthyRate)+" before", outageRate, maxOutageCostRatio*healthyRate, formatInteger)
	r.reportLimit("CPU utilization, against "+formatPercent(healthyCPU)+" before", outageCPU, maxOutageCostRatio*healthyCPU, formatPercent)
	return err
}

// measureIdleCost returns the executions per second and the fraction of a core used over two renewal periods.
func (r *loadRun) measureIdleCost() (executionRate, cpuShare float64, err error) {
	const period = 2 * renewalPeriod
	sample := func() (executionCount, cpuSeconds float64) {
		executionCount, metricErr := r.readMetric("switchboard_executions_total")
		cpuSeconds, cpuErr := r.gateway.readCPUSeconds()
		err = errors.Join(err, metricErr, cpuErr)
		return executionCount, cpuSeconds
	}
	countBefore, cpuBefore := sample()
	time.Sleep(period)
	countAfter, cpuAfter := sample()
	return (countAfter - countBefore) / period.Seconds(), (cpuAfter - cpuBefore) / period.Seconds(), err
}
