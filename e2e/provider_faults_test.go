package e2e

import (
	"strings"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

// smallProviderBodyFlag rejects an endless body sooner than the default would.
const smallProviderBodyFlag = "--max-upstream-body=1MiB"

var timestampQueries = []string{gatewaytest.ReasonTimestampQuery, gatewaytest.TurnZeroTimestampQuery}

func assertStaleSince(t *testing.T, response *gatewaytest.Response, fetched time.Time) {
	t.Helper()
	if !response.RequireOK(t).Extensions.Stale || !response.FindOldestTimestamp().Equal(fetched) {
		t.Errorf("expected the earlier data, marked as stale, got %s", response)
	}
}

func TestProviderFaultServesDataMarkedStale(t *testing.T) {
	t.Parallel()
	const ttl = 2 * time.Second
	providers := gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, redistest.Start(t).URL(), "--cache-ttl="+ttl.String(), smallProviderBodyFlag)
	getCaller := func(fault gatewaytest.ProviderFault) gatewaytest.Credentials {
		return gatewaytest.NewCaller(string(fault.Kind))
	}

	fetched := map[string]time.Time{}
	for _, fault := range gatewaytest.ProviderFaults {
		for _, query := range timestampQueries {
			fetched[fault.Name+query] = replicas[0].Query(t, getCaller(fault), query).RequireOK(t).FindOldestTimestamp()
		}
	}
	time.Sleep(ttl)

	for _, fault := range gatewaytest.ProviderFaults {
		t.Run(fault.Name, func(t *testing.T) {
			caller := getCaller(fault)
			defer providers.SetFault(simulator.Match{}, simulator.Fault{Kind: fault.Kind})()
			for _, query := range timestampQueries {
				// The second replica can get the stale data only from Redis.
				for _, response := range queryConcurrently(t, replicas, caller, query, query) {
					assertStaleSince(t, response, fetched[fault.Name+query])
				}
			}
		})
	}
}

func TestProviderFaultReturnsAnErrorCodeUntilRecovery(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartTimestampSimulator(t)
	replica := gatewaytest.Start(t, providers.URL, "--timeout=2s", smallProviderBodyFlag)
	for _, fault := range gatewaytest.ProviderFaults {
		t.Run(fault.Name, func(t *testing.T) {
			caller := gatewaytest.NewCaller(string(fault.Kind))
			var clearFaults []func()
			for _, resource := range []simulator.Resource{simulator.Connections, simulator.SignIns} {
				clearFaults = append(clearFaults, providers.SetFault(simulator.Match{Resource: resource}, simulator.Fault{Kind: fault.Kind}))
			}
			for _, response := range queryConcurrently(t, []*gatewaytest.Gateway{replica}, caller, timestampQueries...) {
				assertOnlyError(t, response, fault.Code)
				if failure := response.Errors[0]; failure.Extensions.Provider == "" || strings.Contains(failure.Message, "127.0.0.1") {
					t.Errorf("expected the provider named and its address omitted, got %s", response)
				}
			}

			for _, clearFault := range clearFaults {
				clearFault()
			}
			gatewaytest.WaitUntil(t, "the provider to recover", func() bool {
				return !replica.Query(t, caller, gatewaytest.ReasonTimestampQuery).FindOldestTimestamp().IsZero()
			})
		})
	}
}
