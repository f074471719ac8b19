package e2e

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

// queryConcurrently sends the queries to the replicas round-robin, and waits for all responses.
func queryConcurrently(t *testing.T, replicas []*gatewaytest.Gateway, caller gatewaytest.Credentials, queries ...string) []*gatewaytest.Response {
	t.Helper()
	var waits []func() *gatewaytest.Response
	for i, query := range queries {
		waits = append(waits, replicas[i%len(replicas)].SendAsync(t, gatewaytest.Request{Credentials: caller, Query: query}))
	}
	var responses []*gatewaytest.Response
	for _, wait := range waits {
		responses = append(responses, wait())
	}
	return responses
}

// getFetchTime reads Reason's connections, requires them to be fresh and the caller's own, and returns the provider's
// timestamp.
func getFetchTime(t *testing.T, replica *gatewaytest.Gateway, caller gatewaytest.Credentials) time.Time {
	t.Helper()
	response := replica.Query(t, caller, gatewaytest.ReasonTimestampQuery).RequireOK(t)
	if response.Extensions.Stale || response.FindOldestTimestamp().IsZero() || !bytes.Contains(response.Data, []byte(simulator.Marker(caller.Reason))) {
		t.Fatalf("expected the caller's own fresh connections, got %s", response)
	}
	return response.FindOldestTimestamp()
}

// waitForSharing returns once every replica serves a new caller from a single fetch.
func waitForSharing(t *testing.T, replicas []*gatewaytest.Gateway) {
	t.Helper()
	gatewaytest.WaitUntil(t, "the replicas to share a fetch", func() bool {
		return isFetchShared(t, replicas, gatewaytest.NewCaller(fmt.Sprint("new-caller-", time.Now().UnixNano())))
	})
}

func isFetchShared(t *testing.T, replicas []*gatewaytest.Gateway, caller gatewaytest.Credentials) bool {
	t.Helper()
	first, same := getFetchTime(t, replicas[0], caller), true
	for _, replica := range replicas[1:] {
		same = getFetchTime(t, replica, caller).Equal(first) && same
	}
	return same
}

// sendCancelable starts a request. The returned function cancels it, and waits until the gateway has recorded its end.
func sendCancelable(t *testing.T, replica *gatewaytest.Gateway, request gatewaytest.Request) (disconnect func()) {
	ended := replica.ReadMetric(t, "switchboard_requests_total")
	ctx, cancel := context.WithCancel(t.Context())
	go func() { _, _ = replica.Do(ctx, request) }()
	return func() {
		t.Helper()
		cancel()
		gatewaytest.WaitUntil(t, "the canceled request to end", func() bool {
			return replica.ReadMetric(t, "switchboard_requests_total") > ended
		})
	}
}
