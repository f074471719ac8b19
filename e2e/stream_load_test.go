package e2e

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

func waitForSubscriberCount(t *testing.T, g *gatewaytest.Gateway, count float64) {
	t.Helper()
	waitUntilMetricEquals(t, g, count, "switchboard_subscribers")
}

func TestThousandSubscribersOnThreeReplicasCostOneFetchForEachRenewal(t *testing.T) {
	const ttl = 2 * time.Second
	providers := startSmallSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 3, providers.URL, redistest.Start(t).URL(), "--cache-ttl="+ttl.String())
	onlyChanges := gatewaytest.Request{Credentials: watcher, Query: `subscription { connectionUpdates { changes { kind previousStatus connection { id status } } } }`}
	startTime := time.Now()
	streams := make([]stream, 1000)
	var connecting errgroup.Group
	connecting.SetLimit(50)
	for i := range streams {
		connecting.Go(func() error {
			streams[i] = []subscriber{subscribeOverWebSocket, subscribeOverSSE}[i%2](t, replicas[i%3], onlyChanges)
			return nil
		})
	}
	if _ = connecting.Wait(); t.Failed() {
		return
	}
	for _, events := range streams {
		events.readUpdate(t)
	}
	for _, step := range [][2]string{
		{simulator.NeedsAttention, linearFailureChange},
		{simulator.Connected, "CHANGED linear-c0 NEEDS_ATTENTION>CONNECTED"},
		{simulator.NeedsAttention, linearFailureChange},
	} {
		providers.SetConnectionStatus("linear-c0", step[0])
		for _, events := range streams {
			events.expectChanges(t, step[1])
		}
	}

	for _, resource := range []simulator.Resource{simulator.Self, simulator.Connections, simulator.SignIns} {
		calls := providers.Calls(simulator.Match{Resource: resource})
		// An entry is renewed no sooner than two thirds into its TTL.
		renewals := int(time.Since(startTime) / (ttl * 2 / 3))
		t.Logf("%s: %d calls in the time of at most %d renewals", resource, calls, renewals)
		if calls > 1+renewals {
			t.Errorf("%s got more than one call for each renewal", resource)
		}
	}
}

func TestDisconnectedSubscribersLeakNothing(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		const count = 40
		providers := startSmallSimulator(t)
		g := gatewaytest.Start(t, providers.URL, fastRenewalFlag, "--upstream-concurrency=1")
		before := g.ReadMetric(t, "go_goroutines")
		for i := range count {
			events := subscribe(t, g, gatewaytest.Request{Credentials: gatewaytest.NewCaller(fmt.Sprint("subscriber-", i)), Query: updatesQuery})
			events.readUpdate(t)
			events.disconnect()
		}
		waitForSubscriberCount(t, g, 0)

		gatewaytest.WaitUntil(t, "the polling to stop", func() bool {
			providers.ResetCalls()
			time.Sleep(time.Second)
			return providers.Calls(simulator.Match{}) == 0
		})
		// Pooled connections to the providers keep a few goroutines; a leak would keep one for each subscriber.
		gatewaytest.WaitUntil(t, "the goroutines to end", func() bool { return g.ReadMetric(t, "go_goroutines") < before+count })
	})
}

func TestSubscriberThatSendsNoPongIsDisconnected(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, fastRenewalFlag, "--keepalive=2s")
	responsive := []stream{subscribeOverWebSocket(t, g, allUpdatesRequest), subscribeOverSSE(t, g, allUpdatesRequest)}
	unresponsive := openSocket(t, g, nil)
	unresponsive.send(t, "connection_init", "", newInitPayload(watcher))
	unresponsive.send(t, "subscribe", "1", allUpdatesRequest)
	waitForSubscriberCount(t, g, 3)
	waitForSubscriberCount(t, g, 2)

	breakLinear(providers)
	for _, events := range responsive {
		events.expectChanges(t, linearFailureChange)
	}
}

func TestStalledSubscriberIsDisconnectedAndDelaysNoOther(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	names := buildLargeSelection(providers)
	g := gatewaytest.Start(t, providers.URL, fastRenewalFlag, "--keepalive=2s")
	responsive := subscribeOverSSE(t, g, allUpdatesRequest)
	openSSE(t.Context(), t, g, gatewaytest.Request{Credentials: watcher, Query: "subscription { connectionUpdates { connections {" + names + " } } }"}) // and never read
	waitForSubscriberCount(t, g, 2)

	responsive.readUpdate(t)
	breakLinear(providers)
	responsive.expectChanges(t, linearFailureChange)
	waitForSubscriberCount(t, g, 1)
}

func TestSubscriptionLimit(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		g := gatewaytest.Start(t, startSmallSimulator(t).URL, "--max-subscriptions=2")
		first := subscribeOverWebSocket(t, g, allUpdatesRequest)
		first.readUpdate(t)
		subscribeOverSSE(t, g, allUpdatesRequest).readUpdate(t)
		if f := gatewaytest.WaitForValue(t, "the rejection", subscribe(t, g, allUpdatesRequest).frames); len(f.Errors) != 1 ||
			f.Errors[0].Extensions.Code != "TOO_COSTLY" || string(f.Errors[0].Extensions.Limit) != "2" {
			t.Errorf("expected TOO_COSTLY with the limit, got %s %s", f.kind, f.Body)
		}
		g.Query(t, watcher, `{ connections { totalCount } }`).RequireOK(t)

		first.disconnect()
		waitForSubscriberCount(t, g, 1)
		subscribe(t, g, allUpdatesRequest).readUpdate(t)
	})
}

func TestOpenStreamsDoNotBlockShutdown(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, startSmallSimulator(t).URL)
	streams := []stream{subscribeOverWebSocket(t, g, allUpdatesRequest), subscribeOverSSE(t, g, allUpdatesRequest)}
	for _, events := range streams {
		events.readUpdate(t)
	}
	stopCleanly(t, g)
	// After a "complete", clients would not reconnect to another replica.
	for _, events := range streams {
		events.expect(t, "closed")
	}
}

func TestClientThatStopsReadingAResponseIsDisconnected(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, "--keepalive=2s")
	request, err := g.NewRequest(t.Context(), gatewaytest.Request{Credentials: watcher, Query: "{ connections { nodes {" + buildLargeSelection(providers) + " } } }"})
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Accept-Encoding", "identity")
	stalled, err := g.Client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer stalled.Body.Close()
	gatewaytest.WaitUntil(t, "its memory to be released", func() bool { return g.ReadMetric(t, "switchboard_in_flight_bytes") == 0 })
	if _, err := io.Copy(io.Discard, stalled.Body); err == nil {
		t.Error("the complete response arrived")
	}
}

// buildLargeSelection returns a selection with a 20 MB result, which exceeds any socket buffer.
func buildLargeSelection(providers *gatewaytest.Providers) string {
	providers.UpdateConnection("linear-c0", func(c *simulator.Connection) { c.Name = strings.Repeat("x", 100<<10) })
	var names strings.Builder
	for i := range 200 {
		fmt.Fprintf(&names, " n%d: name", i)
	}
	return names.String()
}
