// Package bufferpool reuses byte buffers. It has one pool per size class, so a small request never holds a large buffer.
package bufferpool

import (
	"math/bits"
	"sync"
)

const (
	minSize = 1 << 10
	// Each doubling of size has 1<<classBits classes, so a buffer is at most 25% larger than requested.
	classBits = 2
)

var pools [bits.UintSize << classBits]sync.Pool

// findSizeClass returns the pool for size, and the capacity of that pool's buffers.
func findSizeClass(size int) (pool *sync.Pool, capacity int) {
	lastIndex := max(size, minSize) - 1
	shift := bits.Len(uint(lastIndex)) - 1 - classBits
	return &pools[shift<<classBits+lastIndex>>shift], (lastIndex>>shift + 1) << shift
}

// Get returns an empty buffer whose capacity is at least size.
func Get(size int) *[]byte {
	pool, capacity := findSizeClass(size)
	if buffer, ok := pool.Get().(*[]byte); ok {
		return buffer
	}
	return new(make([]byte, 0, capacity))
}

// Put returns a buffer from Get to its pool. The caller must not have assigned to *buffer.
func Put(buffer *[]byte) {
	pool, _ := findSizeClass(cap(*buffer))
	pool.Put(buffer)
}
