package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

const (
	maxFanOutMemory  = 600 << 20
	maxFanOutLatency = 0.5  // seconds
	maxFanOutIdleCPU = 0.02 // fraction of a core
	minFanOutSpeedup = 2    // relative to the peer
	// subscriptionsPerSharedSocket applies to the row in which subscriptions share WebSockets.
	subscriptionsPerSharedSocket = 100
)

// fanOutResult measures the delivery of one change to all subscribers.
type fanOutResult struct{ medianLatency, maxLatency, idleCPU, peakMemory float64 }

func (h *harness) compareFanOut() error {
	results.PrintTable("Fan-out to "+formatInteger(float64(h.FanOut))+" subscribers of one credential",
		fmt.Sprintf("Each event lists 120 connections. Mercurius has no JIT for subscriptions. Both servers poll the provider every 20 s, and a change is timed from the response that contains it. "+
			"Idle is the CPU utilization between the last subscriber's first event and that poll. The targets are %s, %s, %s idle, and %d times the speed of Mercurius.",
			formatMilliseconds(maxFanOutLatency), results.FormatMiB(maxFanOutMemory), formatPercent(maxFanOutIdleCPU), minFanOutSpeedup),
		"Transport", "Server", "Change reaches half", "the last", "Ratio", "Idle", "Peak memory", "Verdict")
	for _, row := range []struct {
		name                   string
		open                   transport
		subscriptionsPerStream int
		hasPeer                bool
	}{
		{"A WebSocket each", subscribeOverWebSocket, 1, true},
		{fmt.Sprint(subscriptionsPerSharedSocket, " to a WebSocket"), newWebSocketTransport(subscriptionsPerSharedSocket), subscriptionsPerSharedSocket, true},
		{"SSE", subscribeOverSSE, 1, false},
	} {
		if !h.isRowSelected(row.name) {
			continue
		}
		report := func(title string, f fanOutResult, ratio, verdict string) {
			results.PrintRow(row.name, title, formatMilliseconds(f.medianLatency), formatMilliseconds(f.maxLatency), ratio, fmt.Sprintf("%.1f%%", 100*f.idleCPU), results.FormatMiB(f.peakMemory), verdict)
		}
		gateway, err := h.measureFanOut(cached, row.open, row.subscriptionsPerStream)
		if err != nil {
			return err
		}
		isMet, ratio := gateway.maxLatency <= maxFanOutLatency && gateway.peakMemory <= maxFanOutMemory && gateway.idleCPU <= maxFanOutIdleCPU, ""
		if row.hasPeer {
			peer, err := h.measureFanOut(mercuriusUpdates, row.open, row.subscriptionsPerStream)
			if err != nil {
				return fmt.Errorf("the peer: %w", err)
			}
			report("Mercurius", peer, "", "")
			isMet, ratio = isMet && peer.maxLatency >= minFanOutSpeedup*gateway.maxLatency, formatRatio(peer.maxLatency/gateway.maxLatency)
		}
		report("Switchboard", gateway, ratio, formatVerdict(isMet))
	}
	return nil
}

func (h *harness) measureFanOut(kind string, open transport, subscriptionsPerStream int) (f fanOutResult, err error) {
	p := startProviders(simulator.DefaultConfig())
	defer p.Close()
	var s *server
	if isPeer(kind) {
		s, err = h.startPeer(kind, p)
	} else {
		s, err = h.startGateway(kind, p)
	}
	if err != nil {
		return f, err
	}
	defer s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), 4*gatewaytest.Timeout)
	defer cancel()

	a := subscribers{make([]stream, max(h.FanOut/subscriptionsPerStream, 1)), subscriptionsPerStream}
	if _, err := a.subscribe(ctx, s, open, defaultConnectionCount); err != nil {
		return f, err
	}
	idleSince := time.Now()
	before, err := s.readCPUSeconds()
	if err != nil {
		return f, err
	}
	latencies, err := a.timeChange(ctx, p, func() {
		after, _ := s.readCPUSeconds() // If the server has exited, the streams return the error.
		f.idleCPU = (after - before) / time.Since(idleSince).Seconds()
	})
	if err != nil {
		return f, err
	}
	f.medianLatency, f.maxLatency = results.Median(latencies), slices.Max(latencies)
	f.peakMemory, err = s.readPeakMemory()
	return f, err
}
