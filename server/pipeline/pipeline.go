// Package pipeline turns a GraphQL request into a response, independently of the transport that carries it.
//
// A transport calls these methods of a [Request], in this order:
//
//  1. Begin admits the caller.
//  2. ReadText receives the request's text, if the transport does not have it yet.
//  3. Prepare charges the client's rate limit, and finds a cached response or a plan.
//  4. Execute returns one [Response], which the transport must release. Alternatively, Stream sends each result to a callback.
//  5. End releases the request's memory, and writes its log line, metrics and span.
//
// A query's response comes from the response cache, from a running execution of the same query, or from a new execution.
//
// # Types
//
//   - A task is one unit of work for a caller. It owns the deadline, the request's memory reservation and the CPU slot.
//   - A planner makes an operation (a plan, which callers share) from an Input, and an executor runs it. Both borrow a task.
//   - A sharedExecution is one execution whose Response several requests receive.
//   - A subscriber waits for events. A producer, with a task of its own, executes for all subscribers in the same state.
//
// # Invariants
//
//   - Responses and executions are shared only between equal resolvers.Caller values.
//   - A Response's payload is immutable once a second goroutine can read it.
//   - A task holds no CPU slot while it waits for memory, in loader.Wait or for a client. A task that holds
//     memory may need a slot before it can release that memory, so waiting for memory with a slot could deadlock.
//   - A mutation executes at most once. A query or event whose response does not fit in memory is executed again after the wait.
//
// # Lock order
//
// executionGroup.mu, then Response.mu, then the lock of an inflight.Memory. uploadWatchdog.mu also precedes the lock of an
// inflight.Memory. subscriberCounts.mu is a leaf.
package pipeline

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"

	"switchboard/cache"
	"switchboard/engine"
	"switchboard/graph"
	"switchboard/inflight"
	"switchboard/internal/memcache"
	"switchboard/resolvers"
	"switchboard/server/clients"
	"switchboard/server/documents"
	"switchboard/telemetry"
)

// Options configure a Pipeline.
type Options struct {
	Resolvers *resolvers.Root
	Clients   *clients.Directory // nil passes callers' own credentials through
	Documents *documents.Store   // for callers whose client has no manifest; may be nil
	Redis     *cache.Redis       // for persisted queries; may be nil
	Metrics   *telemetry.Metrics
	Log       *telemetry.Log
	// Demo gives the simulator's credentials to a request that has none. It has no effect if Clients is set.
	Demo   bool
	Limits Limits
	Memory inflight.Pools
	// The sizes are in bytes. A ResponseCacheSize or EncodingCacheSize of 0 disables that cache.
	ResponseCacheSize, EncodingCacheSize, OperationCacheSize uint64
}

// Limits bound the cost of one request, and the number of subscriptions.
type Limits struct {
	Body, Batch                           int
	Subscriptions, SubscriptionsPerCaller int
	Engine                                engine.Limits
	Reads                                 resolvers.Limits
}

// Pipeline holds the caches and limits that all requests of a replica share.
type Pipeline struct {
	Options
	engine        *engine.Engine
	errOverloaded *graph.Error

	parsedDocuments  *memcache.Cache[string, *engine.Document]
	operations       *memcache.Cache[digest, *operation]
	persistedQueries persistedQueries
	responses        *responseCache // nil if disabled

	queries     executionGroup[queryKey]
	events      executionGroup[eventKey]
	subscribers subscriberCounts

	planningSlots, executionSlots inflight.CPUSlots
	sendSlots                     inflight.CPUSlots // see subscriber.waitToSend

	// StreamsContext is canceled by EndStreams, which makes Stream return ErrDraining for every subscription.
	StreamsContext context.Context
	EndStreams     context.CancelFunc
}

// New returns a Pipeline with empty caches.
func New(options Options) *Pipeline {
	p := &Pipeline{
		Options: options,
		engine:  engine.New(graph.Bind(options.Resolvers), options.Limits.Engine),
		errOverloaded: NewOverloadError(fmt.Sprintf(
			"No memory or CPU slot became available within --timeout (%v). Retry after 1 s, add replicas, or raise --max-in-flight (%s).",
			options.Limits.Reads.Timeout, humanize.IBytes(uint64(options.Memory.Size)))),
		parsedDocuments: memcache.New(memcache.Options[string, *engine.Document]{
			MaxBytes: options.OperationCacheSize / 4,
			Weigh:    func(_ string, document *engine.Document) int { return document.Size },
		}),
		operations: memcache.New(memcache.Options[digest, *operation]{
			MaxBytes: options.OperationCacheSize / 2,
			Weigh:    func(_ digest, o *operation) int { return o.Size },
		}),
		persistedQueries: newPersistedQueries(options.OperationCacheSize/4, options.Redis),
		responses:        newResponseCache(options.ResponseCacheSize),
	}
	p.engine.EnableEncodingCache(int(options.EncodingCacheSize), graph.ImmutableTypes)
	p.StreamsContext, p.EndStreams = context.WithCancel(context.Background())
	options.Metrics.WatchWaiting("processor", func() int { return p.planningSlots.WaiterCount() + p.executionSlots.WaiterCount() })
	return p
}

// CacheSize returns the estimated bytes of cached responses, encodings and operations.
func (p *Pipeline) CacheSize() uint64 {
	size := p.parsedDocuments.WeightedSize() + p.operations.WeightedSize() + p.persistedQueries.local.WeightedSize()
	size += uint64(p.engine.EncodingCacheSize())
	if p.responses != nil {
		size += p.responses.entries.WeightedSize()
	}
	return size
}

// Close stops the goroutines that remove expired responses and idle rate limiters.
func (p *Pipeline) Close() {
	p.Clients.Close()
	if p.responses != nil {
		p.responses.entries.StopAllGoroutines()
	}
}
