package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const updatesQuery = `subscription Updates {
  connectionUpdates { connections { name status } changes { kind connection { name status } } }
}`

// subscribers is a set of subscriptions to updatesQuery, all with one credential.
type subscribers struct {
	streams                []stream
	subscriptionsPerStream int
}

// eventLog records when events arrive. Each distinct event is checked once, after all have arrived, so that the checks do
// not delay the readers.
type eventLog struct {
	mu             sync.Mutex
	arrivalTimes   []time.Time
	distinctEvents [][]byte
}

func (a *eventLog) receiveEvents(next stream, count int) error {
	for range count {
		event, err := next()
		if err != nil {
			return err
		}
		a.mu.Lock()
		a.arrivalTimes = append(a.arrivalTimes, time.Now())
		if !slices.ContainsFunc(a.distinctEvents, func(seen []byte) bool { return bytes.Equal(seen, event) }) {
			a.distinctEvents = append(a.distinctEvents, bytes.Clone(event))
		}
		a.mu.Unlock()
	}
	return nil
}

// computeLatencies returns the seconds from start to each event. Every event must be complete and contain changeCount changes.
func (a *eventLog) computeLatencies(start time.Time, changeCount int) ([]float64, error) {
	for _, event := range a.distinctEvents {
		if _, err := checkComplete(event); err != nil {
			return nil, err
		}
		if got := bytes.Count(event, []byte(`"kind":"CHANGED"`)); got != changeCount {
			return nil, fmt.Errorf("expected an event with %d changes, got %d: %.300s", changeCount, got, event)
		}
	}
	return mapValues(a.arrivalTimes, func(t time.Time) float64 { return t.Sub(start).Seconds() }), nil
}

// subscribe opens the streams, concurrency at a time, and returns the seconds from the call to each subscription's first event.
func (a *subscribers) subscribe(ctx context.Context, s *server, open transport, concurrency int) ([]float64, error) {
	var first eventLog
	var group errgroup.Group
	group.SetLimit(concurrency)
	start := time.Now()
	for i := range a.streams {
		group.Go(func() (err error) {
			if a.streams[i], err = open(ctx, s, withReasonKey(gatewaytest.Request{Query: updatesQuery}, getCallerName(0))); err != nil {
				return err
			}
			return first.receiveEvents(a.streams[i], a.subscriptionsPerStream)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return first.computeLatencies(start, 0)
}

// timeChange changes a connection's status, and returns the seconds from the provider's next response to each event. It
// holds that response until onPoll returns, so that the time of its release is known.
func (a *subscribers) timeChange(ctx context.Context, p providers, onPoll func()) ([]float64, error) {
	poll := p.HoldNext(simulator.Match{Resource: simulator.Connections})
	defer poll.Release()
	p.SetConnectionStatus(p.Connections()[0].ID, simulator.NeedsAttention)
	var events eventLog
	var readers errgroup.Group
	for _, next := range a.streams {
		readers.Go(func() error { return events.receiveEvents(next, a.subscriptionsPerStream) })
	}
	select {
	case <-poll.Arrived():
	case <-ctx.Done():
		return nil, errors.New("the server did not poll the provider")
	}
	onPoll()
	released := time.Now()
	poll.Release()
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	return events.computeLatencies(released, 1)
}
