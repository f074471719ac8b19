package admission

import "sync"

// RecentSet holds references to the most recently added values, so that they are not garbage collected.
// It evicts in FIFO order when their total weight exceeds MaxBytes.
type RecentSet[T comparable] struct {
	MaxBytes int
	Weigh    func(T) int // must always return the same weight for a value

	mu         sync.Mutex
	totalBytes int
	queue      []T       // oldest first
	counts     map[T]int // of each value's occurrences in queue
}

// Add appends value to the queue, unless it is there twice already, so that one value cannot evict all others.
func (s *RecentSet[T]) Add(value T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counts == nil {
		s.counts = map[T]int{}
	}
	if s.counts[value] > 1 {
		return
	}
	s.counts[value]++
	s.queue, s.totalBytes = append(s.queue, value), s.totalBytes+s.Weigh(value)
	for s.totalBytes > s.MaxBytes {
		oldest := s.queue[0]
		clear(s.queue[:1])
		s.queue, s.totalBytes = s.queue[1:], s.totalBytes-s.Weigh(oldest)
		if s.counts[oldest]--; s.counts[oldest] == 0 {
			delete(s.counts, oldest)
		}
	}
}

// Size returns the total weight in bytes.
func (s *RecentSet[T]) Size() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return uint64(s.totalBytes)
}
