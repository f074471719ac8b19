package cache

// This file is the miss path, in the order in which it runs:
//
//	1. join            A read that missed in memory joins the key's fetch, or creates it.
//	2. acquirePermits  An unverified credential waits for admission control.
//	3. lookUpAndRoute  One script looks up the whole batch in Redis. A fresh value completes its fetch.
//	4. enqueue         The other fetches wait in the rate limiter's queue, without a goroutine.
//	5. run             With a token, the fetch acquires the key's lease in Redis,
//	6. callProvider    calls the provider, stores the result in memory and notifies its reads,
//	                   and then writes the result to Redis, which releases the lease.
//	7. poll            A fetch whose lease another replica holds repeats step 3 until that replica is done.
//
// If replicas A and B miss the same key at the same time:
//
//	(a) Both find nothing in Redis, and queue for a token.
//	(b) A gets a token, acquires the lease and calls the provider.
//	(c) B gets a token, finds the lease held, releases the token unused, and polls Redis.
//	(d) A writes the value and releases the lease, in one script.
//	(e) B's next poll finds the value. The provider has received one call.
//
// If A's call fails, other than with a 403 or 404, A releases the lease without a value. If A crashes, the lease expires.
// In both cases B's poll finds neither a value nor a lease, and B queues for a token again.
// Without a reply from Redis, each replica makes its own call.
//
// If A's call gets a 429:
//
//	(a) A's rate limiter starts a cooldown, in which it grants no token, and passes it to coordinator.PublishBackoff.
//	(b) That writes the cooldown to Redis and notifies A's waiting reads. A read that has a stale value, or whose deadline
//	    is before the end of the cooldown, returns now (wait.go). Its fetch continues, detached,
//	    if hasQueueCapacity allows that (waiters.go).
//	(c) Client.Do calls AcquireToken again, which returns ratelimit.ErrNoToken. The fetch stores nothing, releases its lease
//	    and returns to step 4.
//	(d) B receives the cooldown in the reply to its next script, and coordinator.applyUpdate repeats it in B's limiter.
//	    B runs a script to acquire a lease before every fetch, so it starts none during the cooldown.
//	(e) After the cooldown, both replicas take tokens from Redis, at one shared rate (see package ratelimit).
//
// A fetch that is past its first call, for another page or a retry, instead waits for the cooldown inside step 6, with its lease.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"switchboard/cache/internal/admission"
	"switchboard/cache/internal/shared"
	"switchboard/inflight"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

const (
	// The interval between polls for a held lease doubles within these limits.
	minLeasePollInterval, maxLeasePollInterval = 2 * time.Millisecond, 25 * time.Millisecond
	// The interval between sweeps is sweepIntervalPerFetch for each fetch, and at least minSweepInterval.
	minSweepInterval, sweepIntervalPerFetch = time.Second, 500 * time.Microsecond
	// maxConversionError is how far apart two conversions of one Redis timestamp to local time can be.
	maxConversionError = 50 * time.Millisecond

	// maxUnreservedBytes is the longest value that is read from Redis without a memory reservation.
	maxUnreservedBytes = 16 << 10
	// decodingOverhead is the approximate memory for each byte of JSON while it is decoded, indexed and encrypted.
	decodingOverhead = 3
	// maxMemoryWait limits a wait for memory, which does not count toward the timeout of a provider call.
	maxMemoryWait = time.Minute
)

// fetchGroup has one partition's incomplete fetches. Like a singleflight group, it shares one fetch among all reads of a key.
type fetchGroup struct {
	partition *Partition

	mu sync.Mutex
	// byKey has the fetches that a read can join. It is nil if there are none, because a map never shrinks.
	// A fetch that join has replaced is not in it, and continues only for the reads that it already has.
	byKey     map[entryKey]*fetch
	busySince time.Time // when byKey became non-nil; zero while it is nil

	probeRound *probeRound // nil unless fetches are waiting for an authorization probe

	// The state of poll.
	pollTimer         *time.Timer // set while there are fetches, unless isPolling
	isPolling         bool
	leaseWaiters      []*fetch
	leasePollInterval time.Duration // 0 after a poll that left no leaseWaiters
	leasePollAt       time.Time
	sweepAt           time.Time
	calledSinceSweep  bool // Some fetch has called the provider.
}

// fetchStage is the state of a fetch. It can become stageComplete at any time, which is final.
//
//	stageLookup ──→ stageQueued ⇄ stageRunning
//	     │               ↑             │
//	     └────────→ stageWaiting ←─────┘
type fetchStage uint8

const (
	stageLookup  fetchStage = iota // steps 2 and 3
	stageQueued                    // step 4
	stageRunning                   // steps 5 and 6, on a goroutine of its own
	stageWaiting                   // for another replica's lease (step 7), or for an authorization probe (authorization.go)
	stageComplete
)

// fetch is one attempt to get an entry from Redis or the provider, for all the reads that have joined it.
type fetch struct {
	Key      // Its freshnessPolicy is the strictest among the reads, and is guarded by group.mu.
	group    *fetchGroup
	spanCtx  context.Context // has only the first request's span, so that the fetch does not keep that request in memory
	request  *ratelimit.QueuedRequest
	redisKey string // set before step 3
	memory   inflight.Reservation

	isAwaitingCapacity atomic.Bool // It is waiting for memory or for a permit.
	hasPermit          atomic.Bool

	// Guarded by group.mu.
	fetchState
	waiterSet
	rejectedHeader    string    // see shared.Query
	startedAt         time.Time // when it last entered stageRunning
	hasWaitedForProbe bool
	ctx               context.Context // nil until getContext
	cancel            context.CancelFunc
}

// fetchState is what a read needs to decide whether to keep waiting.
type fetchState struct {
	stage            fetchStage
	cachedEntry      *entry // the newest that was found in memory or Redis, however old; may be nil
	firstRequestedAt time.Time

	// At stageComplete one of these is set, or neither if the fetch was canceled.
	result  *entry
	failure *apierror.Error
}

// join is step 1. It finds or creates the fetch for each key, and starts the new ones as one batch. It calls addWaiter under
// g.mu to register the caller's interest in keys[i]. A new fetch that is then not needed is canceled, and is not returned.
func (g *fetchGroup) join(ctx context.Context, keys []Key, flowKey ratelimit.FlowKey, addWaiter func(i int, f *fetch)) []*fetch {
	p := g.partition
	if !p.IsVerified() && !isAutomaticRetry(ctx) {
		p.admission.Promote()
	}
	spanCtx := trace.ContextWithSpanContext(context.Background(), trace.SpanContextFromContext(ctx))
	joined := make([]*fetch, 0, len(keys))
	var created []*fetch
	owner := g.registerOwner(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := range keys {
		key := &keys[i]
		f := g.byKey[key.entryKey]
		// A fetch that was running before an invalidation may return old data, so it is replaced. A queued one has sent nothing.
		isNew := f == nil || f.stage == stageRunning && p.isInvalidated(f.startedAt)
		if isNew {
			f = g.addFetch(spanCtx, key.clone())
			f.soleOwner = owner
		} else if f.soleOwner != owner {
			f.soleOwner = nil
		}
		f.freshnessPolicy, f.flowKey = f.intersect(key.freshnessPolicy), flowKey
		addWaiter(i, f)
		if isNew && f.cancelIfUnneeded() {
			continue
		}
		joined = append(joined, f)
		if isNew {
			created = append(created, f)
		}
	}
	g.setPriorities(joined, flowKey)
	if len(created) > 0 {
		go g.start(created)
	}
	return joined
}

// addFetch requires g.mu.
func (g *fetchGroup) addFetch(spanCtx context.Context, key Key) *fetch {
	p := g.partition
	f := &fetch{Key: key, group: g, spanCtx: spanCtx, memory: p.cache.options.Memory.NewReservation(inflight.OwnerOf(p))}
	f.cachedEntry = p.getEntry(key.digest)
	f.request = p.limiter.NewRequest(p.credential, f.handleToken)
	f.request.Targets, f.request.ReserveMemory = ratelimit.Targets{key.digest.rest, key.digest.last}, f.reserveMemory
	if g.byKey == nil {
		g.byKey, g.busySince, g.sweepAt = map[entryKey]*fetch{}, time.Now(), time.Now().Add(minSweepInterval)
		g.schedulePoll()
	}
	g.byKey[key.entryKey] = f
	p.cache.fetchCount.Add(1)
	return f
}

// start runs steps 2 to 4 for new fetches.
func (g *fetchGroup) start(fetches []*fetch) {
	g.mu.Lock()
	// An earlier fetch may have stored the entry between a read's miss and its join.
	fetches = slices.DeleteFunc(fetches, (*fetch).completeIfRedundant)
	g.mu.Unlock()
	if g.partition.needsPermit() {
		fetches = g.acquirePermits(fetches)
	}
	g.lookUpAndRoute(fetches)
}

// acquirePermits is step 2. It passes fetches to step 3 as they get permits, which they hold until they complete.
// When the credential needs no more permits, typically because one of those fetches has verified it, it returns the rest.
func (g *fetchGroup) acquirePermits(fetches []*fetch) (remaining []*fetch) {
	p := g.partition
	p.coordinator.syncIfDue(time.Now()) // Another replica may have verified the credential.
	setAwaitingCapacity(fetches, true)
	for len(fetches) > 0 && p.needsPermit() {
		grant := p.admission.Acquire(fetches[0].getContext(), len(fetches), p.needsPermit)
		if grant.ShouldRetain {
			p.cache.unverified.Add(p)
		}
		if grant.TimedOut {
			for _, f := range fetches {
				p.cache.options.Metrics.UnverifiedOverloaded.Inc()
				f.complete(nil, apierror.ErrOverloaded)
			}
			return nil
		}
		admitted := fetches[:grant.PermitCount]
		for _, f := range admitted {
			f.hasPermit.Store(true)
			if f.isComplete() { // It completed during Acquire, when it had no permit to release.
				f.releasePermit(admission.Canceled)
			}
		}
		setAwaitingCapacity(admitted, false)
		g.lookUpAndRoute(admitted)
		fetches = slices.DeleteFunc(fetches[grant.PermitCount:], (*fetch).isComplete)
	}
	setAwaitingCapacity(fetches, false)
	return fetches
}

func setAwaitingCapacity(fetches []*fetch, isAwaiting bool) {
	for _, f := range fetches {
		f.isAwaitingCapacity.Store(isAwaiting)
	}
}

// lookUpAndRoute is step 3.
func (g *fetchGroup) lookUpAndRoute(fetches []*fetch) {
	c := &g.partition.coordinator
	if c.redis == nil {
		g.enqueue(fetches...)
		return
	}
	for batch := range slices.Chunk(fetches, shared.MaxLookupSize) {
		c.isAdmitted.Store(true)
		for _, f := range batch {
			if f.redisKey == "" {
				f.redisKey = c.redis.FormatKey(f.resource.name(), f.args[:])
			}
		}
		g.route(batch, g.lookUp(batch, maxUnreservedBytes))
	}
}

// lookUp reads the entries of fetches from Redis in one round trip, and passes each value that it finds to storeRedisValue.
func (g *fetchGroup) lookUp(fetches []*fetch, maxValueBytes int) []shared.Result {
	c := &g.partition.coordinator
	if !c.redis.IsAvailable() {
		return make([]shared.Result, len(fetches))
	}
	results, update := c.redis.Lookup(c.getState(), g.newQueries(fetches...), maxValueBytes)
	c.applyUpdate(update)
	for i, result := range results {
		if result.Status == shared.Found {
			fetches[i].storeRedisValue(result)
		}
	}
	return results
}

func (g *fetchGroup) newQueries(fetches ...*fetch) []shared.Query {
	queries := make([]shared.Query, len(fetches))
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, f := range fetches {
		queries[i] = shared.Query{Key: f.redisKey, RejectedHeader: f.rejectedHeader}
	}
	return queries
}

// storeRedisValue copies a value from Redis to memory, and completes f if the value is fresh enough.
// Otherwise the value becomes f.cachedEntry, which reads can serve as stale.
func (f *fetch) storeRedisValue(result shared.Result) {
	p := f.partition
	e := f.decodeRedisValue(result)
	if e != nil {
		p.cache.reconciler.recordEntry(f, shared.Record{FetchedAt: e.fetchedAt, Denial: e.denial})
		f.storeEntry(e)
	}
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	f.rejectedHeader = result.Header()
	if e == nil || f.stage == stageComplete {
		return
	}
	f.cachedEntry = e
	if f.isSatisfiedBy(e) {
		p.cache.options.Metrics.SavedByRedis.Inc()
		f.completeLocked(e, nil)
		return
	}
	f.updatePriority()
	f.notifyReads()
}

// decodeRedisValue returns nil if the value is corrupt, invalidated or no newer than f.cachedEntry.
func (f *fetch) decodeRedisValue(result shared.Result) *entry {
	p := f.partition
	record, ok := p.coordinator.redis.Open(result)
	if !ok || p.isInvalidated(record.FetchedAt) {
		return nil
	}
	if cached := f.getState().cachedEntry; cached != nil && cached.hasResponse() && !p.isInvalidated(cached.fetchedAt) {
		// A payload within maxConversionError is probably the one in memory, and is not worth decoding. A newer denial always is.
		if newerBy := record.FetchedAt.Sub(cached.fetchedAt); newerBy <= 0 || newerBy <= maxConversionError && !record.IsDenial {
			return nil
		}
	}
	if result.ValueBytes > maxUnreservedBytes && f.reserveMemory(f.getContext(), record.DecodedLen()) != nil {
		f.complete(nil, nil)
		return nil
	}
	text, denial, err := p.coordinator.redis.Decode(f.redisKey, record)
	if err != nil {
		return nil
	}
	e := &entry{denial: denial, fetchedAt: record.FetchedAt, clampOffset: record.ClampOffset}
	if denial == nil {
		if e.value, err = decodeValue(f.resource, text, record.FetchedAt); err != nil {
			return nil
		}
		e.weight = f.resource.weigh(e.value, len(text))
	}
	return e
}

func decodeValue(resource resource, payloadJSON []byte, fetchedAt time.Time) (value any, err error) {
	defer recoverPanic("panic in building a value from Redis", &err)
	payload, err := resource.decode(payloadJSON)
	if err != nil {
		return nil, err
	}
	defer releasePayload(payload)
	return resource.build(payload, fetchedAt), nil
}

// route passes each fetch to its next step, according to its result from Redis.
func (g *fetchGroup) route(fetches []*fetch, results []shared.Result) {
	var ready, blocked []*fetch
	for i, f := range fetches {
		switch results[i].Status {
		case shared.Missing, shared.Found: // enqueue skips a fetch that the value has completed.
			ready = append(ready, f)
		case shared.LeaseHeld:
			blocked = append(blocked, f)
		case shared.TooLarge:
			go f.lookUpLargeValue(results[i].ValueBytes)
		}
	}
	g.enqueue(ready...)
	g.addLeaseWaiters(blocked)
}

// lookUpLargeValue repeats step 3 with a memory reservation. It has its own goroutine, so that the rest of the batch does not wait.
func (f *fetch) lookUpLargeValue(valueBytes int) {
	if f.reserveMemory(f.getContext(), valueBytes*shared.CompressionRatio) != nil {
		f.complete(nil, nil)
		return
	}
	fetches := []*fetch{f}
	results := f.group.lookUp(fetches, valueBytes)
	f.memory.Release()
	f.group.route(fetches, results)
}

// enqueue is step 4. The rate limiter calls handleToken for each fetch, in order of priority.
func (g *fetchGroup) enqueue(fetches ...*fetch) {
	p := g.partition
	requests := make([]*ratelimit.QueuedRequest, 0, len(fetches))
	g.mu.Lock()
	defer g.mu.Unlock()
	inCooldown := p.limiter.CooldownError() != nil
	for _, f := range fetches {
		if g.byKey[f.entryKey] != f || f.ctx != nil && f.ctx.Err() != nil {
			f.completeLocked(nil, nil) // It was replaced or canceled while it ran. Any reads that it has will call join again.
		}
		if f.completeIfRedundant() {
			continue
		}
		if g.waitForProbe(f) {
			f.stage = stageWaiting
		} else {
			f.stage, requests = stageQueued, append(requests, f.request)
		}
		if inCooldown {
			f.handleCooldown()
		}
	}
	p.limiter.Enqueue(requests...)
}

// handleToken is called by the rate limiter when f has a token, or without one after the credential has had a 401. It must not block.
func (f *fetch) handleToken() {
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	if authError := f.partition.limiter.AuthError(); authError != nil {
		f.completeLocked(nil, authError)
	}
	if f.completeIfRedundant() {
		f.request.ReleaseToken()
		return
	}
	f.stage, f.startedAt = stageRunning, time.Now()
	go f.run()
}

// run is steps 5 and 6. A fetch acquires the lease only after it has a token,
// so it holds no lease while it waits for its first token. It keeps the lease while it waits for a later page's or retry's token.
func (f *fetch) run() {
	g, wasVerified := f.group, f.partition.IsVerified()
	result, mayCall := f.acquireLease()
	if !mayCall {
		f.request.ReleaseToken()
		g.route([]*fetch{f}, []shared.Result{result})
		return
	}
	g.mu.Lock()
	g.calledSinceSweep = true
	g.mu.Unlock()

	record, needsToken := f.callProvider()
	f.request.ReleaseToken() // no-op if a call has used it
	if result.Lease != nil {
		f.storeAndReleaseLease(result.Lease, record)
		if !wasVerified && g.partition.IsVerified() {
			g.partition.coordinator.logUnverifiedToken()
		}
	}
	if record != nil {
		releasePayload(record.Payload)
	}
	f.memory.Release()
	if needsToken {
		g.enqueue(f)
	}
}

// acquireLease is step 5. Another replica may have stored the entry while f was queued, so it is also a second lookup.
// mayCall is true if f has the lease, or if Redis is unavailable or not configured.
func (f *fetch) acquireLease() (_ shared.Result, mayCall bool) {
	c := &f.partition.coordinator
	if c.redis == nil {
		return shared.Result{}, true
	}
	for !f.isComplete() {
		result, update := c.redis.Acquire(c.getState(), f.group.newQueries(f)[0], maxUnreservedBytes)
		c.applyUpdate(update)
		switch result.Status {
		case shared.Missing:
			c.keepLeaseAlive(result.Lease)
			return result, true
		case shared.LeaseHeld, shared.TooLarge:
			return result, false
		case shared.Found: // This either completes f, or sets rejectedHeader so that the next Acquire ignores the value.
			oldPriority := f.getPriority()
			if f.storeRedisValue(result); f.getPriority() > oldPriority { // It is now a renewal, and must not overtake missing entries.
				return result, false
			}
		}
	}
	return shared.Result{}, false
}

// callProvider is step 6. It completes f, unless needsToken is true. record is what to write to Redis, or nil.
func (f *fetch) callProvider() (record *shared.Record, needsToken bool) {
	p := f.partition
	e, payload, err := f.fetchEntry()
	failure, _ := errors.AsType[*apierror.Error](err)
	switch {
	case err == nil:
	case errors.Is(err, ratelimit.ErrNoToken): // A cooldown has started, after this call's 429 or another's.
		return nil, true
	case failure == nil: // f.ctx was canceled.
		f.complete(nil, nil)
		return nil, false
	case failure.Kind == apierror.Unauthorized: // The rate limiter caches a 401 for the whole partition.
		f.complete(nil, failure)
		return nil, false
	case failure.IsDenial(): // A 403 or 404 is cached and shared like a value.
		e = &entry{denial: failure, fetchedAt: f.request.SentAt}
	default: // The entry keeps its old value and gets a backoff, on this replica only.
		f.storeEntry(p.cache.newFailedEntry(p.getEntry(f.digest), f.startedAt, failure))
		f.complete(nil, failure)
		return nil, false
	}
	f.storeEntry(e)
	f.complete(e, nil)
	return &shared.Record{FetchedAt: e.fetchedAt, Payload: payload, Denial: e.denial}, false
}

// fetchEntry runs Resource.Fetch, which sends the HTTP requests through package upstream, and then Resource.Build.
func (f *fetch) fetchEntry() (e *entry, payload any, err error) {
	defer recoverPanic("panic in a fetch", &err)
	if payload, err = f.resource.fetch(f.getContext(), f.request, f.args); err != nil {
		return nil, nil, err
	}
	sentAt := f.request.SentAt
	value := f.resource.build(payload, sentAt)
	return &entry{value: value, fetchedAt: sentAt, fetchDuration: time.Since(sentAt), weight: f.resource.weigh(value, int(f.request.Size))}, payload, nil
}

// recoverPanic must be deferred around a Resource's functions. They run outside any HTTP handler, where a panic would end the process.
func recoverPanic(message string, err *error) {
	if cause := recover(); cause != nil {
		slog.Error(message, "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
		*err = apierror.Invalidf("the gateway could not process it")
	}
}

// storeEntry puts e in memory.
func (f *fetch) storeEntry(e *entry) {
	p := f.partition
	e.Policy, e.resourceName = f.resource.policy(), f.resource.name()
	p.storeEntry(f.digest, e)
	if id := f.resource.getWorkspaceID(e.value); id != "" {
		p.limiter.JoinWorkspace(p.cache.getWorkspace(p.provider, id))
	}
}

// storeAndReleaseLease ends step 6: it writes record, which may be nil, to Redis and releases lease.
func (f *fetch) storeAndReleaseLease(lease *shared.Lease, record *shared.Record) {
	c := &f.partition.coordinator
	if record != nil {
		f.partition.cache.reconciler.recordEntry(f, *record)
		if record.Denial != nil && !lease.IsHeld() { // A denial is written even without the lease, which needs a current clock sample.
			c.sync()
		}
	}
	c.redis.Store(c.getState(), lease, record, c.getEntryTTL(f.resource.policy()))
}

// addLeaseWaiters passes fetches to step 7.
func (g *fetchGroup) addLeaseWaiters(fetches []*fetch) {
	if len(fetches) == 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.leaseWaiters) == 0 {
		g.leasePollInterval = min(max(2*g.leasePollInterval, minLeasePollInterval), maxLeasePollInterval)
		g.leasePollAt = time.Now().Add(g.leasePollInterval)
	}
	authError, inCooldown := g.partition.limiter.AuthError(), g.partition.limiter.CooldownError() != nil
	for _, f := range fetches {
		if authError != nil {
			f.completeLocked(nil, authError)
		}
		if f.completeIfRedundant() {
			continue
		}
		if f.stage != stageWaiting && inCooldown {
			f.handleCooldown()
		}
		f.stage, g.leaseWaiters = stageWaiting, append(g.leaseWaiters, f)
	}
	g.schedulePoll()
}

// poll is step 7, and the group's only periodic work. It repeats step 3 for all leaseWaiters,
// which adds those whose lease is still held again. If a sweep is due, it also looks up the queued fetches.
func (g *fetchGroup) poll() {
	g.mu.Lock()
	if g.isPolling { // A timer fired just before schedulePoll replaced it.
		g.mu.Unlock()
		return
	}
	leaseWaiters := g.leaseWaiters
	g.leaseWaiters, g.isPolling = nil, true
	queued := g.sweepIfDue()
	g.mu.Unlock()

	g.lookUpAndRoute(leaseWaiters)
	for batch := range slices.Chunk(queued, shared.MaxLookupSize) {
		g.lookUp(batch, maxUnreservedBytes) // Those that this does not complete keep their positions in the queue.
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.leaseWaiters) == 0 {
		g.leasePollInterval = 0
	}
	g.isPolling = false
	g.schedulePoll()
}

// sweepIfDue cancels the fetches that are no longer needed. It returns the queued ones to look up in Redis, in case another
// replica is getting all the tokens. A group that is making calls returns none, because step 5 finds those entries. It requires g.mu.
func (g *fetchGroup) sweepIfDue() (queued []*fetch) {
	if time.Now().Before(g.sweepAt) {
		return nil
	}
	queued = slices.DeleteFunc(slices.Collect(maps.Values(g.byKey)), func(f *fetch) bool {
		return f.cancelIfUnneeded() || f.stage != stageQueued || f.completeIfRedundant()
	})
	if g.calledSinceSweep || g.partition.limiter.BlockingError() != nil {
		queued = nil
	}
	g.calledSinceSweep, g.sweepAt = false, time.Now().Add(max(minSweepInterval, sweepIntervalPerFetch*time.Duration(len(g.byKey))))
	return queued
}

// schedulePoll sets or stops pollTimer according to the group's state. It requires g.mu.
func (g *fetchGroup) schedulePoll() {
	if g.pollTimer != nil {
		g.pollTimer.Stop()
	}
	switch {
	case g.isPolling: // poll calls schedulePoll when it is done.
	case len(g.leaseWaiters) > 0:
		g.pollTimer = time.AfterFunc(time.Until(g.leasePollAt), g.poll)
	case g.byKey != nil:
		g.pollTimer = time.AfterFunc(time.Until(g.sweepAt), g.poll)
	}
}

// The remaining methods are used by several steps, or by reads.

func (g *fetchGroup) isFetching(key entryKey) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.byKey[key] != nil
}

func (g *fetchGroup) getBusySince() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.busySince
}

func (f *fetch) complete(result *entry, failure *apierror.Error) {
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	f.completeLocked(result, failure)
}

// completeLocked ends f at any stage, and notifies its reads. Only the first call has an effect. It requires group.mu.
func (f *fetch) completeLocked(result *entry, failure *apierror.Error) {
	g := f.group
	switch f.stage {
	case stageComplete:
		return
	case stageQueued:
		f.request.Dequeue()
	}
	if result == nil && failure == nil {
		f.releasePermit(admission.Canceled)
	} else {
		f.releasePermit(admission.Rejected) // It substitutes Accepted if the credential is now verified.
	}
	f.stage, f.result, f.failure = stageComplete, result, failure
	f.notifyReads()
	if f.cancel != nil {
		f.cancel()
	}
	g.endProbe(f)
	f.partition.cache.fetchCount.Add(-1)
	if g.byKey[f.entryKey] == f {
		delete(g.byKey, f.entryKey)
		if len(g.byKey) == 0 {
			g.byKey, g.busySince = nil, time.Time{}
			g.schedulePoll()
		}
	}
}

// completeIfRedundant completes f if f.cachedEntry satisfies it or nothing needs it, and reports whether f is complete.
// It requires group.mu.
func (f *fetch) completeIfRedundant() bool {
	switch {
	case f.stage == stageComplete:
	case f.isSatisfiedBy(f.cachedEntry):
		f.completeLocked(f.cachedEntry, nil)
	case !f.isNeeded():
		f.completeLocked(nil, nil)
	}
	return f.stage == stageComplete
}

func (f *fetch) isSatisfiedBy(e *entry) bool {
	return f.partition.isFresh(e, f.freshnessPolicy) && e.fetchedAt.After(f.mustBeNewerThan)
}

func (f *fetch) getState() fetchState {
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	return f.fetchState
}

func (f *fetch) getPriority() ratelimit.Priority {
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	return f.priority
}

func (f *fetch) isComplete() bool { return f.getState().stage == stageComplete }

// getContext returns a context that is canceled when f is complete or not needed.
// That ends a wait for a token, a permit or memory, but not a call that has been sent.
func (f *fetch) getContext() context.Context {
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	if f.cancel == nil {
		f.ctx, f.cancel = context.WithCancel(f.spanCtx)
		if f.stage == stageComplete || !f.isNeeded() {
			f.cancel()
		}
	}
	return f.ctx
}

// releasePermit releases f's permit, if it has one. The outcome is Accepted if the credential has been verified meanwhile.
func (f *fetch) releasePermit(outcomeIfUnverified admission.Outcome) {
	switch p := f.partition; {
	case !f.hasPermit.Swap(false):
	case p.IsVerified():
		p.admission.Release(admission.Accepted)
	default:
		p.admission.Release(outcomeIfUnverified)
	}
}

// reserveMemory waits until there is memory to decode jsonBytes of JSON.
func (f *fetch) reserveMemory(ctx context.Context, jsonBytes int) error {
	if f.memory.TryGrow(jsonBytes * decodingOverhead) {
		return nil
	}
	f.isAwaitingCapacity.Store(true)
	defer f.isAwaitingCapacity.Store(false)
	return f.memory.Grow(ctx, time.Now().Add(maxMemoryWait), jsonBytes*decodingOverhead)
}
