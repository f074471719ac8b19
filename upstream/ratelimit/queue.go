package ratelimit

import (
	"cmp"
	"container/heap"
	"container/list"
	"math"
	"math/rand/v2"
)

// Priority orders requests. A lower number is a higher priority.
type Priority int

// The priorities, from highest to lowest.
const (
	PriorityList       Priority = iota // lists, on which all other reads depend
	PrioritySingle                     // a single entry that a caller waits for
	PriorityFanOut                     // missing entries of a fan-out that a caller waits for
	PriorityBackground                 // missing entries of a survey, or of an operation that timed out
	PriorityRenewal                    // entries that have cached data to serve in the meantime
	PriorityPoll                       // entries that no caller has requested
	PriorityCount      = iota
)

// String returns the value of the metric label "rank".
func (p Priority) String() string {
	return [...]string{"list", "single", "fanout", "background", "renewal", "poll"}[p]
}

// FlowKey is the fairness key of a request. Within a Priority, clients are served round-robin, and so are each client's operations.
type FlowKey struct {
	Client    string
	Operation uint64
}

// Targets are hashes of what a call reads, such as a Reason and a plugin. Calls with a common target may hang together.
type Targets [2]uint64

const (
	// highTargetLoad is the number of calls in flight on a request's targets at which its operation yields to one with
	// a lower load. It is also the number of overdue calls on them at which the request is stalled.
	highTargetLoad = 4
	// stalledLoad is the load of a stalled request, which is served only if its priority has no other.
	stalledLoad = math.MaxInt
	// exhaustiveScanLength is the number of an operation's requests that findLeastLoaded compares before it starts to sample.
	exhaustiveScanLength = 128
)

// queuePosition is a request's position in a requestQueue.
type queuePosition struct {
	priority  Priority
	flow      FlowKey
	order     int64 // within the operation; the lowest is first
	isAwaited bool  // the request is a renewal that a caller waits for

	operationQueue *operationQueue // nil if the request is not queued
	heapIndex      int             // in operationQueue
}

func (p *queuePosition) isQueued() bool { return p.operationQueue != nil }

// requestQueue orders one credential's queued requests:
//
//	priority → clients, round-robin → operations, round-robin → requests, by target load and then by order
//
// It has no clock, lock or goroutine. Unless requests are stalled, each method takes at most logarithmic time.
type requestQueue struct {
	clients             [PriorityCount]roundRobin[string, roundRobin[uint64, operationQueue]]
	sizes               [PriorityCount]int
	awaitedRenewalCount int
	inFlight, overdue   targetCounts // maintained by QueuedRequest.setToken and markOverdue
}

func (q *requestQueue) push(r *QueuedRequest) {
	r.operationQueue = q.clients[r.priority].getOrAdd(r.flow.Client).getOrAdd(r.flow.Operation)
	heap.Push(r.operationQueue, r)
	q.updateCounts(r, 1)
}

func (q *requestQueue) remove(r *QueuedRequest) {
	heap.Remove(r.operationQueue, r.heapIndex)
	if r.operationQueue.Len() == 0 {
		operations := q.clients[r.priority].getOrAdd(r.flow.Client)
		operations.delete(r.flow.Operation)
		if operations.isEmpty() {
			q.clients[r.priority].delete(r.flow.Client)
		}
	}
	r.operationQueue = nil
	q.updateCounts(r, -1)
}

func (q *requestQueue) updateCounts(r *QueuedRequest, delta int) {
	q.sizes[r.priority] += delta
	if r.isAwaited {
		q.awaitedRenewalCount += delta
	}
}

// isBackground reports whether no caller waits for the requests of this priority.
func (q *requestQueue) isBackground(priority Priority) bool {
	return priority == PriorityBackground || priority == PriorityPoll || priority == PriorityRenewal && q.awaitedRenewalCount == 0
}

// getNextPriority returns the priority that pop serves next. ok is false if the queue is empty.
func (q *requestQueue) getNextPriority() (_ Priority, ok bool) {
	for priority := range Priority(PriorityCount) {
		if q.sizes[priority] > 0 && (priority != PriorityBackground || !q.shouldRenewalsOvertake()) {
			return priority, true
		}
	}
	return 0, false
}

// shouldRenewalsOvertake reports whether every background request is stalled, and some renewal is not.
func (q *requestQueue) shouldRenewalsOvertake() bool {
	return len(q.overdue) > 0 && q.sizes[PriorityRenewal] > 0 && q.findUnstalled(PriorityBackground) == nil && q.findUnstalled(PriorityRenewal) != nil
}

// pop removes and returns the next request, or returns nil if the queue is empty.
func (q *requestQueue) pop() *QueuedRequest {
	priority, ok := q.getNextPriority()
	if !ok {
		return nil
	}
	r, load := q.findLeastLoaded(*q.clients[priority].next().next())
	if load >= highTargetLoad { // An operation with only hanging calls left must not take every slot that another frees.
		if other, otherLoad := q.findLeastLoaded(*q.clients[priority].next().next()); otherLoad < load {
			r, load = other, otherLoad
		}
	}
	if load == stalledLoad {
		r = cmp.Or(q.findUnstalled(priority), r)
	}
	q.remove(r)
	return r
}

// getLoad returns the number of calls in flight on r's targets, or stalledLoad.
func (q *requestQueue) getLoad(r *QueuedRequest) int {
	if q.overdue.sum(r.Targets) >= highTargetLoad {
		return stalledLoad
	}
	return q.inFlight.sum(r.Targets)
}

// findLeastLoaded returns the request with the lowest load, and that load. This is least-outstanding-requests
// balancing: a target whose calls hang keeps its share of the concurrency, and gets no more.
//
// The scan follows the heap's array, which approximates the requests' order, so with no load it returns the first in order.
// Its stride grows with the index, which makes the cost logarithmic, and is random, so that no index is always skipped.
func (q *requestQueue) findLeastLoaded(requests operationQueue) (best *QueuedRequest, bestLoad int) {
	best, bestLoad = requests[0], q.getLoad(requests[0])
	for i := 1; i < len(requests) && bestLoad > 0; i += 1 + rand.IntN(1+i/exhaustiveScanLength) {
		if load := q.getLoad(requests[i]); load < bestLoad || load == bestLoad && requests[i].order < best.order {
			best, bestLoad = requests[i], load
		}
	}
	return best, bestLoad
}

// findUnstalled returns a request that is not stalled, or nil. The priority must have a queued request.
func (q *requestQueue) findUnstalled(priority Priority) *QueuedRequest {
	for operations := range q.clients[priority].values {
		for requests := range operations.values {
			if r, load := q.findLeastLoaded(*requests); load != stalledLoad {
				return r
			}
		}
	}
	return nil
}

// targetCounts is a number of calls for each target. It is nil when empty, so an idle Limiter retains no map.
type targetCounts map[uint64]int

func (c targetCounts) sum(targets Targets) int { return c[targets[0]] + c[targets[1]] }

func (c *targetCounts) add(targets Targets, delta int) {
	if *c == nil {
		*c = targetCounts{}
	}
	for _, target := range targets {
		if (*c)[target] += delta; (*c)[target] == 0 {
			delete(*c, target)
		}
	}
	if len(*c) == 0 {
		*c = nil
	}
}

// roundRobin is a map whose next method cycles through its values.
type roundRobin[K comparable, V any] struct {
	byKey map[K]*list.Element
	order *list.List // of *V; the front is next
}

// getOrAdd returns the value for key. For a new key it adds a zero value at the back.
func (r *roundRobin[K, V]) getOrAdd(key K) *V {
	if r.isEmpty() {
		r.byKey, r.order = map[K]*list.Element{}, list.New()
	}
	if r.byKey[key] == nil {
		r.byKey[key] = r.order.PushBack(new(V))
	}
	return r.byKey[key].Value.(*V)
}

func (r *roundRobin[K, V]) next() *V {
	r.order.MoveToBack(r.order.Front())
	return r.order.Back().Value.(*V)
}

// values iterates from the front, and does not advance the cycle.
func (r *roundRobin[K, V]) values(yield func(*V) bool) {
	for element := r.order.Front(); element != nil && yield(element.Value.(*V)); {
		element = element.Next()
	}
}

func (r *roundRobin[K, V]) delete(key K) {
	r.order.Remove(r.byKey[key])
	delete(r.byKey, key)
	if r.isEmpty() {
		*r = roundRobin[K, V]{} // This frees the map, which never shrinks.
	}
}

func (r *roundRobin[K, V]) isEmpty() bool { return len(r.byKey) == 0 }

// operationQueue is the queued requests of one operation. It implements heap.Interface.
type operationQueue []*QueuedRequest

func (o *operationQueue) Len() int           { return len(*o) }
func (o *operationQueue) Less(i, j int) bool { return (*o)[i].order < (*o)[j].order }

func (o *operationQueue) Swap(i, j int) {
	(*o)[i], (*o)[j] = (*o)[j], (*o)[i]
	(*o)[i].heapIndex, (*o)[j].heapIndex = i, j
}

func (o *operationQueue) Push(r any) {
	r.(*QueuedRequest).heapIndex = len(*o)
	*o = append(*o, r.(*QueuedRequest))
}

func (o *operationQueue) Pop() any {
	lastIndex := len(*o) - 1
	r := (*o)[lastIndex]
	(*o)[lastIndex], *o = nil, (*o)[:lastIndex]
	return r
}
