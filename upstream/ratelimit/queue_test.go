package ratelimit

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// TestQueueOrdersByPriorityAndRoundRobin checks each pop of seeded runs against a plain list of what is queued.
func TestQueueOrdersByPriorityAndRoundRobin(t *testing.T) {
	type flowID struct {
		priority Priority
		flow     FlowKey // with no Operation, a client as a whole
	}
	getFlowIDs := func(t *QueuedRequest) []flowID {
		return []flowID{{t.priority, FlowKey{Client: t.flow.Client}}, {t.priority, t.flow}}
	}
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var queue requestQueue
		var queued []*QueuedRequest
		servedWhileWaiting := map[flowID][]flowID{} // for each flow, those that were served since it was last served
		for step := 0; step < 400 || len(queued) > 0; step++ {
			switch action := rng.IntN(10); {
			case step < 400 && action < 6:
				request := &QueuedRequest{priority: Priority(rng.IntN(PriorityCount)), flow: FlowKey{fmt.Sprint(rng.IntN(3)), 1 + rng.Uint64N(3)}, order: rng.Int64N(100)}
				queue.push(request)
				queued = append(queued, request)
			case len(queued) == 0:
			case action == 6:
				i := rng.IntN(len(queued))
				queue.remove(queued[i])
				queued = slices.Delete(queued, i, i+1)
			default:
				next := queue.pop()
				queued = slices.DeleteFunc(queued, func(other *QueuedRequest) bool { return other == next })
				skipped := map[flowID]flowID{}
				for _, other := range queued {
					switch {
					case other.priority < next.priority:
						t.Fatalf("seed %d: %v was popped before %v", seed, next.priority, other.priority)
					case other.priority > next.priority:
					case other.flow.Client != next.flow.Client:
						skipped[getFlowIDs(other)[0]] = getFlowIDs(next)[0]
					case other.flow != next.flow:
						skipped[getFlowIDs(other)[1]] = getFlowIDs(next)[1]
					case other.order < next.order:
						t.Fatalf("seed %d: an operation'queue requests were popped out of order", seed)
					}
				}
				for waiting, served := range skipped {
					if slices.Contains(servedWhileWaiting[waiting], served) {
						t.Fatalf("seed %d: %v was served twice while %v waited", seed, served, waiting)
					}
					servedWhileWaiting[waiting] = append(servedWhileWaiting[waiting], served)
				}
				for _, served := range getFlowIDs(next) {
					delete(servedWhileWaiting, served)
				}
			}
			for id := range servedWhileWaiting {
				if !slices.ContainsFunc(queued, func(t *QueuedRequest) bool { return slices.Contains(getFlowIDs(t), id) }) {
					delete(servedWhileWaiting, id)
				}
			}
		}
		if queue.pop() != nil || queue.sizes != [PriorityCount]int{} {
			t.Fatalf("seed %d: the empty queue has sizes %v", seed, queue.sizes)
		}
	}
}
