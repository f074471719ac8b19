package inflight

import (
	"container/list"
	"context"
	"sync"
	"time"
)

const (
	// SmallBytes is the size up to which a reservation is not counted. A connection costs about as much anyway.
	SmallBytes = 32 << 10
	// A reservation larger than 1/largeFraction of the pool must leave 1/headroomFraction of it free.
	largeFraction, headroomFraction = 64, 8
)

// Memory is a pool of bytes. An owner gets more only while it holds less than would remain free, like the dynamic
// threshold of a network switch's shared buffer. So one owner can fill half of the pool, two a third each, and so on.
type Memory struct {
	size int

	mu           sync.Mutex
	usedBytes    int
	bytesByOwner map[Owner]int
	waiters      list.List // of *waiter, oldest first
	// overcommitted is the one reservation that may grow past the limits. Otherwise
	// reservations that each hold some memory and need more could deadlock.
	overcommitted *Reservation
}

type waiter struct {
	reservation *Reservation
	totalBytes  int
	granted     chan struct{}
}

// NewMemory returns a pool of size bytes.
func NewMemory(size int) *Memory { return &Memory{size: size, bytesByOwner: map[Owner]int{}} }

// Reservation is a number of bytes in a Memory. One goroutine uses it at a time. It must not be copied once it has grown.
type Reservation struct {
	memory *Memory
	owner  Owner
	bytes  int // written under memory.mu
}

// NewReservation returns an empty reservation. If m is nil, it can grow without limit.
func (m *Memory) NewReservation(owner Owner) Reservation { return Reservation{memory: m, owner: owner} }

// Usage returns the reserved bytes, and the number of reservations that are waiting to grow.
func (m *Memory) Usage() (usedBytes, waiterCount int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.usedBytes, m.waiters.Len()
}

// TryGrow makes r cover totalBytes, and reports whether that was possible without waiting.
func (r *Reservation) TryGrow(totalBytes int) bool {
	if r.covers(totalBytes) {
		return true
	}
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	return r.memory.tryGrant(r, totalBytes)
}

// Grow waits until r covers totalBytes. It fails with ErrOverloaded at deadline, or with the error of ctx.
func (r *Reservation) Grow(ctx context.Context, deadline time.Time, totalBytes int) error {
	if r.covers(totalBytes) {
		return nil
	}
	m := r.memory
	m.mu.Lock()
	if m.tryGrant(r, totalBytes) {
		m.mu.Unlock()
		return nil
	}
	w := &waiter{r, totalBytes, make(chan struct{})}
	element := m.waiters.PushBack(w)
	m.mu.Unlock()

	err := ErrOverloaded
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(time.Until(deadline)):
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.covers(totalBytes) { // It was granted between the select and the lock.
		return nil
	}
	m.waiters.Remove(element)
	return err
}

// Shrink releases the bytes that r holds beyond totalBytes, and lets another reservation overcommit.
func (r *Reservation) Shrink(totalBytes int) {
	if r.bytes == 0 {
		return
	}
	m := r.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resize(r, min(r.bytes, m.computeCharge(totalBytes)))
	if m.overcommitted == r {
		m.overcommitted = nil
	}
	for element := m.waiters.Front(); element != nil; {
		w, next := element.Value.(*waiter), element.Next()
		if m.tryGrant(w.reservation, w.totalBytes) {
			m.waiters.Remove(element)
			close(w.granted)
		}
		element = next
	}
}

// Release frees all of r's bytes. r can grow again afterwards.
func (r *Reservation) Release() { r.Shrink(0) }

// TakeOver moves the bytes of source to r. Both must belong to the same Memory.
func (r *Reservation) TakeOver(source *Reservation) {
	if source.bytes == 0 {
		return
	}
	m := r.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resize(r, r.bytes+source.bytes)
	m.resize(source, 0)
	if m.overcommitted == source {
		m.overcommitted = r
	}
}

// IsContended reports whether a reservation is waiting whose owner holds no more than r's owner. Any goroutine may call it.
func (r *Reservation) IsContended() bool {
	m := r.memory
	if m == nil {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for element := m.waiters.Front(); element != nil; element = element.Next() {
		if m.bytesByOwner[element.Value.(*waiter).reservation.owner] <= m.bytesByOwner[r.owner] {
			return true
		}
	}
	return false
}

func (r *Reservation) covers(totalBytes int) bool {
	return r.memory == nil || r.memory.computeCharge(totalBytes) <= r.bytes
}

// computeCharge returns the bytes that are counted for size. The cap lets a nearly idle pool grant a size larger than itself.
func (m *Memory) computeCharge(size int) int {
	if size <= SmallBytes {
		return 0
	}
	return min(size, m.size*3/4)
}

// tryGrant grows r to totalBytes if its owner's share allows that, or if r may overcommit. It requires m.mu.
func (m *Memory) tryGrant(r *Reservation, totalBytes int) bool {
	totalBytes = m.computeCharge(totalBytes)
	freeBytes, headroom := m.size-m.usedBytes-(totalBytes-r.bytes), 0
	if totalBytes > m.size/largeFraction {
		headroom = m.size / headroomFraction
	}
	if freeBytes < max(headroom, m.bytesByOwner[r.owner]-r.bytes) {
		if r.bytes == 0 || m.overcommitted != nil && m.overcommitted != r {
			return false
		}
		m.overcommitted = r
	}
	m.resize(r, totalBytes)
	return true
}

// resize requires m.mu.
func (m *Memory) resize(r *Reservation, bytes int) {
	m.usedBytes += bytes - r.bytes
	if m.bytesByOwner[r.owner] += bytes - r.bytes; m.bytesByOwner[r.owner] == 0 {
		delete(m.bytesByOwner, r.owner)
	}
	r.bytes = bytes
}
