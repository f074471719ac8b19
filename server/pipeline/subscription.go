package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"switchboard/cache"
	"switchboard/engine"
	"switchboard/graph"
	"switchboard/inflight"
	"switchboard/internal/wait"
	"switchboard/resolvers"
)

// ErrDraining is the error of a subscription's Stream after EndStreams.
var ErrDraining = errors.New("the gateway is shutting down")

// subscribe is Stream for a subscription.
func (r *Request) subscribe(send func(body []byte) error) (finalErrors []engine.Error, err error) {
	p, caller := r.task.pipeline, r.task.caller
	if err := p.subscribers.add(caller, &p.Limits); err != nil {
		return r.Log.RecordRejection(NewRequestError(CauseInvalid, err)), nil
	}
	defer p.subscribers.remove(caller)
	p.Metrics.Subscribers.Inc()
	defer p.Metrics.Subscribers.Dec()
	return sendEvents(&r.task, r.operation, &r.Log, send)
}

// subscriberCounts enforces the limits on open subscriptions. The limit per caller leaves capacity for other callers.
type subscriberCounts struct {
	mu       sync.Mutex
	total    int
	byCaller map[resolvers.Caller]int
}

func (c *subscriberCounts) add(caller resolvers.Caller, limits *Limits) *graph.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.total >= limits.Subscriptions:
		return graph.NewTooCostlyError(limits.Subscriptions, "subscriptions on one replica", "max-subscriptions")
	case c.byCaller[caller] >= limits.SubscriptionsPerCaller:
		return graph.NewTooCostlyError(limits.SubscriptionsPerCaller, "subscriptions with the same credentials on one replica", "max-caller-subscriptions")
	case c.byCaller == nil:
		c.byCaller = map[resolvers.Caller]int{}
	}
	c.total++
	c.byCaller[caller]++
	return nil
}

func (c *subscriberCounts) remove(caller resolvers.Caller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total--
	if c.byCaller[caller]--; c.byCaller[caller] == 0 {
		delete(c.byCaller, caller)
	}
}

// eventKey is equal for subscribers with the same operation and the same last event. They share the execution of the next
// event. A slow subscriber misses that execution and starts its own, whose one event covers all the changes that it missed.
type eventKey struct {
	queryKey
	state resolvers.SubscriptionState
}

// streamState is the progress of a subscription.
type streamState struct {
	operation *operation
	state     resolvers.SubscriptionState
	validity  *cache.Validity // of the last result; nil to execute immediately
}

// subscriber receives the events of one client's subscription.
type subscriber struct {
	*task
	streamState

	admissionChanged chan struct{}
	stopWatching     func()
}

// sendEvents runs the subscription o until it ends. Its results are those of Request.Stream.
func sendEvents(t *task, o *operation, log *RequestLog, send func(body []byte) error) (finalErrors []engine.Error, err error) {
	s := &subscriber{task: t, operation: o, admissionChanged: make(chan struct{}, 1)}
	s.watchAdmission()
	defer func() { s.stopWatching() }()
	defer t.pipeline.Resolvers.ReleaseState(&s.state)
	for {
		response, err := s.waitForEvent()
		if err != nil {
			return nil, err
		}
		switch stateErr := s.replaceState(response.summary.State); {
		case stateErr != nil:
			finalErrors = log.RecordRejection(NewRequestError(CauseInvalid, stateErr))
		case response.requestError != nil:
			finalErrors = log.RecordRejection(response.requestError)
		case response.finalErrors != nil:
			log.recordResult(&response.payload)
			finalErrors = response.finalErrors
		case response.body != nil:
			s.waitToSend(len(response.body))
			log.recordEvent(&response.payload)
			err = send(response.body)
		}
		s.validity = new(response.summary.Validity)
		response.Release()
		if finalErrors != nil || err != nil || s.validity.IsConstant() {
			return finalErrors, err
		}
	}
}

// replaceState sets s.state. It fails if the cache has no room for the first state: a stream that has started is never ended for that.
func (s *subscriber) replaceState(state resolvers.SubscriptionState) *graph.Error {
	previous := s.state
	s.pipeline.Resolvers.ReleaseState(&previous)
	s.state = state
	if err := s.pipeline.Resolvers.RetainState(&state); err != nil && previous == (resolvers.SubscriptionState{}) {
		s.pipeline.Metrics.CacheRejections.Inc()
		return err
	}
	return nil
}

// waitToSend lets the subscribers of a large event start their writes one at a time per CPU. The event makes them all
// runnable at once, and a write into a socket's buffer does not block, so any other request would wait for all the writes.
// The slot is released before the write, which a slow client can block.
func (s *subscriber) waitToSend(bodySize int) {
	if bodySize <= inflight.SmallBytes {
		return
	}
	// After an error, the event is sent without a slot. The transport reports a client that has disconnected.
	slot, _ := s.pipeline.sendSlots.Acquire(s.ctx, time.Now().Add(s.pipeline.Limits.Reads.Timeout), s.owner())
	defer slot.Release()
	runtime.Gosched() // The other subscribers now block on the slot, and leave Go's run queue.
}

// watchAdmission signals s.admissionChanged when the subscriber's credentials or stored documents may have changed.
func (s *subscriber) watchAdmission() {
	signal := func() { wait.Notify(s.admissionChanged) }
	stopClients, stopDocuments := s.pipeline.Clients.AfterChange(s.principal, signal), context.AfterFunc(s.documentsCtx, signal)
	s.stopWatching = func() {
		stopClients()
		stopDocuments()
	}
}

// waitForEvent returns the next event, or a response without a body if only the state has changed. The response must be released.
func (s *subscriber) waitForEvent() (*Response, error) {
	events := &s.pipeline.events
	for hasRejoined := false; ; {
		key := eventKey{caller: s.caller, digest: s.operation.digest, viewer: s.getViewer(), state: s.state}
		var joinTime time.Time
		if s.validity == nil {
			key.invalidationCount, joinTime = s.caller.InvalidationCount(), time.Now()
		}
		shared := events.follow(s.ctx, key, s.newProducer)
		var err error
		select {
		case <-shared.done:
			if s.validity != nil || hasRejoined || !shared.response.isExpiredAt(joinTime) {
				return &shared.response, nil
			}
			shared.response.Release()
			hasRejoined = true // The next execution begins after this subscription.
			continue
		case <-s.ctx.Done():
			err = s.ctx.Err()
		case <-s.pipeline.StreamsContext.Done():
			err = ErrDraining
		case <-s.admissionChanged:
			s.stopWatching()
			requestError := s.readmit(s.operation)
			s.watchAdmission()
			if s.caller != key.caller || s.getViewer() != key.viewer {
				s.validity = nil
			}
			if requestError != nil {
				events.leave(key, shared)
				return &Response{refCount: 1, requestError: requestError}, nil
			}
		}
		events.leave(key, shared)
		if err != nil {
			return nil, err
		}
	}
}

// producer executes the next event for all the subscribers with one eventKey.
// It has its own task, because it can outlive the subscriber that started it.
type producer struct {
	executor
	streamState
}

func (s *subscriber) newProducer() executeFunc {
	p := &producer{task: &task{pipeline: s.pipeline, caller: s.caller, principal: s.principal}, streamState: s.streamState}
	return p.produceEvent
}

// produceEvent executes whenever an input may have changed, until there is an event, an error or a new state.
func (p *producer) produceEvent(ctx context.Context, response *Response) {
	p.ctx, p.memory = ctx, p.pipeline.Memory.Requests.NewReservation(p.owner())
	for p.validity == nil || p.validity.Wait(ctx) == nil {
		if p.validity != nil {
			p.ctx = cache.WithAutomaticRetry(ctx)
		}
		p.resetDeadline()
		p.execute(p.operation, p.state, response)
		switch {
		case response.requestError != nil && response.requestError.Cause != CauseInternal && p.state != (resolvers.SubscriptionState{}) && !response.isCanceled:
			// Overload does not end a subscription that has had an event. The zero Validity retries after a short delay.
			response.requestError, p.validity = nil, new(cache.Validity)
			response.buffer.free()
		case response.requestError != nil || response.body != nil || response.summary.State != p.state:
			return
		default:
			p.validity = new(response.summary.Validity)
		}
	}
}

// permanentErrorCodes end a live query, because a retry cannot fix them. An outage is an event, even if it leaves no data.
var permanentErrorCodes = []graph.Code{graph.CodeUnauthenticated, graph.CodeCredentialRejected, graph.CodeTooCostly}

// setLiveResult classifies a result of `Subscription.live`: it ends the stream, repeats the last event and is discarded, or is a new event.
func setLiveResult(response *Response, written engine.Response) {
	index := slices.IndexFunc(written.Errors, func(e engine.Error) bool { return slices.Contains(permanentErrorCodes, e.Extensions.Code) })
	switch fingerprint := computeFingerprint(written, response.summary.Stale); {
	case index >= 0:
		response.finalErrors = []engine.Error{written.Errors[index]}
	case fingerprint == response.summary.State.Fingerprint:
		response.body = nil
		response.buffer.free()
	default:
		response.summary.State.Fingerprint = fingerprint
	}
}

// computeFingerprint hashes written. It omits the message of an error with RetryAfter, whose countdown would cause an event every second.
func computeFingerprint(written engine.Response, isStale bool) uint64 {
	if len(written.Errors) == 0 {
		return xxhash.Sum64(written.Body)
	}
	hash := xxhash.New()
	_, _ = hash.Write(written.Body[:bytes.LastIndex(written.Body, []byte(`,"errors":[`))])
	for _, e := range written.Errors {
		if e.Extensions.RetryAfter > 0 {
			e.Message = ""
		}
		_, _ = fmt.Fprintln(hash, e.Path, e.Extensions.Code, e.Message, isStale)
	}
	return hash.Sum64()
}
