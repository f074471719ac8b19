// Package inflight bounds the memory and CPU time of a replica's work in progress, and shares both fairly between callers.
//
// Work holds memory as a [Reservation] in a [Memory] pool, and CPU time as a [CPUSlot]. Both count against the
// share of an [Owner]. If the share is exhausted, the work waits until a deadline, and then gets [ErrOverloaded].
//
// # Invariants
//
//   - A pool's used bytes equal the sum of its reservations. At most one reservation exceeds its owner's share at a time.
//   - An owner holds at most GOMAXPROCS slots of one CPUSlots.
//
// # Lock order
//
// Memory.mu and CPUSlots.mu are leaves: no other lock is acquired, and no callback runs, while one is held.
package inflight

import (
	"errors"
	"hash/maphash"
)

// ErrOverloaded means that no memory or CPU slot became available before the deadline.
var ErrOverloaded = errors.New("no memory or CPU slot became available before the deadline")

// Owner identifies whose share some work counts against.
type Owner uint64

// UnverifiedOwner is the single Owner of all callers that no provider has accepted, because anyone can invent a credential.
const UnverifiedOwner Owner = 0

var seed = maphash.MakeSeed()

// OwnerOf returns the same Owner for equal identities. It never returns UnverifiedOwner.
func OwnerOf[T comparable](identity T) Owner { return Owner(maphash.Comparable(seed, identity) | 1) }

// Pools divide --max-in-flight. A request holds memory while it waits for a provider's response, and while it waits
// for memory to write its own. In a single pool, waiting requests could leave no memory for either.
type Pools struct {
	Size      int     // the argument of NewPools
	Requests  *Memory // request text, plans and pending reads
	Providers *Memory // bodies that are being read from a provider or from Redis
	Responses *Memory // responses and events that clients have not read yet
	Uploads   *Memory // large bodies and WebSocket messages that clients are still sending
}

// NewPools divides size bytes between Requests, Providers and Responses. Uploads gets size/4 in addition.
func NewPools(size int) Pools {
	return Pools{Size: size, Requests: NewMemory(size / 4), Providers: NewMemory(size / 4), Responses: NewMemory(size / 2), Uploads: NewMemory(size / 4)}
}
