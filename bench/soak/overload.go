package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/wait"
)

const (
	burstSize            = 100
	stalledReaderCount   = 20
	floodConnectionCount = 300
	// After a flood, its last fetches hold their permits for up to floodGrace.
	floodGrace = 2 * soakTimeout
)

// newOverloadInjectors returns the actors that cause overload. Stalled readers and floods go to replica 0, whose memory is sampled.
func (s *soak) newOverloadInjectors(ctx context.Context) []actor {
	return []actor{
		{3 * time.Second, func(_ context.Context, rng *rand.Rand) error { s.sendBurst(ctx, rng); return nil }},
		{15 * time.Second, s.openStalledReaders},
		{20 * time.Second, s.floodWithInvalidKeys},
	}
}

// sendBurst sends one query burstSize times concurrently from two callers, to detect an execution that is shared between them.
func (s *soak) sendBurst(ctx context.Context, rng *rand.Rand) {
	s.events.increment(fmt.Sprintf("Two callers send %d identical requests at once", burstSize))
	callers := []*caller{pickRandom(rng, s.regularCallers), pickRandom(rng, s.regularCallers)}
	query, replica := pickRandom(rng, soakQueries), s.balancer.pickReplica(rng)
	var requests sync.WaitGroup
	for i := range burstSize {
		requests.Go(func() { s.sendAndCheck(ctx, callers[i%2], replica, gatewaytest.Request{Query: query}) })
	}
	requests.Wait()
}

// buildLargeQuery returns a query whose response exceeds a socket's buffers.
func buildLargeQuery(variant int) string {
	var fields strings.Builder
	for i := range 400 {
		fmt.Fprintf(&fields, " v%d_%d: connections { nodes { id name status ... on ServiceConnection { accountName recordId service { description } } } }", variant, i)
	}
	return "{" + fields.String() + " }"
}

func (s *soak) openStalledReaders(runCtx context.Context, rng *rand.Rand) error {
	s.events.increment(fmt.Sprintf("%d clients stop reading large responses", stalledReaderCount))
	stallCtx, cancel := context.WithTimeout(context.WithoutCancel(runCtx), gatewaytest.Timeout)
	defer cancel()
	target := s.newCaller()
	for range stalledReaderCount {
		if err := s.replicas[0].SendWithoutReading(stallCtx, gatewaytest.Request{Credentials: target, Query: buildLargeQuery(rng.IntN(4))}); err != nil {
			return err
		}
	}
	wait.Sleep(runCtx, pickFaultDuration(rng))
	return nil
}

func (s *soak) floodWithInvalidKeys(runCtx context.Context, rng *rand.Rand) error {
	s.events.increment(fmt.Sprintf("%d connections send a new invalid key in each request", floodConnectionCount))
	defer s.checker.floods.begin("invalid keys", floodGrace)()
	defer s.replicas[0].StartFlood(runCtx, floodConnectionCount, gatewaytest.WithInvalidKeys(gatewaytest.ReasonTimestampQuery))()
	wait.Sleep(runCtx, pickFaultDuration(rng))
	return nil
}
