package e2e

import (
	"testing"

	"switchboard/internal/testutil/gatewaytest"
)

func TestHostileInputCausesASmallResponseAndLittleMemory(t *testing.T) {
	t.Parallel()
	const heapCap = 256 << 20
	providers, caller := gatewaytest.StartSimulator(t, gatewaytest.HostileWorkspace), gatewaytest.NewCaller("platform")
	// Servers often exempt the second name from their limits.
	for _, operationName := range []string{"Hostile", "IntrospectionQuery"} {
		t.Run(operationName, func(t *testing.T) {
			replica := gatewaytest.Start(t, providers.URL, "--timeout=1m")
			for _, input := range gatewaytest.NewHostileInputs(operationName, caller) {
				if err := input.Check(replica.Send(t, input.Request)); err != nil {
					t.Errorf("%s: %v", input.Name, err)
				}
				// The heap's address space never shrinks, so this is its peak.
				if heap := replica.ReadMetric(t, "go_memstats_heap_sys_bytes"); heap == 0 || heap > heapCap {
					t.Fatalf("%s: the heap reached %.0f MiB, expected at most %d", input.Name, heap/(1<<20), heapCap>>20)
				}
			}
			replica.Query(t, caller, gatewaytest.MustReadQuery(t, "status")).RequireOK(t)
		})
	}
}
