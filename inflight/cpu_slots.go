package inflight

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// CPUSlots limits each owner to GOMAXPROCS running goroutines, and queues the others. Go's scheduler shares the
// CPUs evenly between goroutines, so with this limit it shares them evenly between owners. The zero value is ready for use.
type CPUSlots struct {
	mu          sync.Mutex
	queues      map[Owner]*ownerQueue // only those whose refCount is positive
	waiterCount atomic.Int64
}

type ownerQueue struct {
	semaphore.Weighted
	refCount int // goroutines that hold a slot or wait for one; guarded by CPUSlots.mu
}

// CPUSlot permits one goroutine to do CPU-bound work. The zero value is not held.
type CPUSlot struct {
	slots      *CPUSlots
	owner      Owner
	queue      *ownerQueue
	acquiredAt time.Time
}

// yieldThreshold is the time a slot must have been held for the cost of a yield to be negligible.
const yieldThreshold = 200 * time.Microsecond

var idleQueues = sync.Pool{New: func() any { return &ownerQueue{Weighted: *semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0)))} }}

// Acquire waits for a slot. It fails with ErrOverloaded at deadline, or with the error of ctx.
func (s *CPUSlots) Acquire(ctx context.Context, deadline time.Time, owner Owner) (CPUSlot, error) {
	slot := CPUSlot{slots: s, owner: owner, queue: s.retainQueue(owner)}
	if !slot.queue.TryAcquire(1) {
		s.waiterCount.Add(1)
		defer s.waiterCount.Add(-1)
		ctx, cancel := context.WithDeadlineCause(ctx, deadline, ErrOverloaded)
		defer cancel()
		if slot.queue.Acquire(ctx, 1) != nil {
			s.releaseQueue(owner, slot.queue)
			return CPUSlot{}, context.Cause(ctx)
		}
	}
	slot.acquiredAt = time.Now()
	return slot, nil
}

// WaiterCount returns the number of goroutines that are waiting for a slot.
func (s *CPUSlots) WaiterCount() int { return int(s.waiterCount.Load()) }

// IsHeld reports whether the slot has been acquired and not released.
func (s *CPUSlot) IsHeld() bool { return s.queue != nil }

// Release frees the slot, if it is held.
func (s *CPUSlot) Release() {
	if s.IsHeld() {
		// Unless Go preempts the holder, the owner's other goroutines stay in Go's run queue, ahead of other owners',
		// and each finds the slot free. A yield while the slot is still held makes them block in the owner's queue.
		if time.Since(s.acquiredAt) > yieldThreshold {
			runtime.Gosched()
		}
		s.queue.Release(1)
		s.slots.releaseQueue(s.owner, s.queue)
		*s = CPUSlot{}
	}
}

func (s *CPUSlots) retainQueue(owner Owner) *ownerQueue {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue := s.queues[owner]
	if queue == nil {
		if s.queues == nil {
			s.queues = map[Owner]*ownerQueue{}
		}
		queue = idleQueues.Get().(*ownerQueue)
		s.queues[owner] = queue
	}
	queue.refCount++
	return queue
}

func (s *CPUSlots) releaseQueue(owner Owner, queue *ownerQueue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if queue.refCount--; queue.refCount == 0 {
		delete(s.queues, owner)
		idleQueues.Put(queue)
	}
}
