package cache

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// table is the index of one partition's entries: a hash table with linear probing, which is read without a lock.
// Cache.entries has the same entries and decides which to evict. Its bookkeeping on every read
// would be most of the cost of a warm fan-out, and even a map's lock would be a large part.
type table struct {
	slots atomic.Pointer[[]atomic.Pointer[entry]] // The length is a power of two, and at most half are used. nil if entryCount is 0.

	mu         sync.Mutex // held by writers
	entryCount int
	usedCount  int // slots with an entry or a tombstone
	items      itemIndex
}

// tombstone replaces a removed entry, so that a search continues past its slot.
var tombstone = new(entry)

// findSlot returns the entry with this digest and its slot, or else nil and the slot in which to insert it.
func findSlot(slots []atomic.Pointer[entry], digest Digest) (*entry, *atomic.Pointer[entry]) {
	for i := digest.rest ^ digest.last; ; i++ {
		slot := &slots[i&uint64(len(slots)-1)]
		if e := slot.Load(); e == nil || e.digest == digest {
			return e, slot
		}
	}
}

func (t *table) getEntry(digest Digest) (e *entry) {
	if slots := t.slots.Load(); slots != nil {
		e, _ = findSlot(*slots, digest)
	}
	return e
}

const (
	// A larger table's entries would not stay in the CPU cache until they are used.
	maxPreloadSlots = 4096
	// Preloading this many slots takes about as long as one lookup that misses the CPU cache.
	preloadSlotsPerLookup = 32
)

// preloadIfDue loads a small table's entries into the CPU cache, once a request's lookupCount lookups have cost as much as that does.
// A fan-out's lookups stall on one entry at a time, but the CPU overlaps the misses of this loop. The result only keeps the loads.
func (t *table) preloadIfDue(lookupCount int) (checksum uint64) {
	slots := t.slots.Load()
	if slots == nil || lookupCount != len(*slots)/preloadSlotsPerLookup || len(*slots) > maxPreloadSlots {
		return 0
	}
	return preloadEntries(*slots)
}

//go:noinline
func preloadEntries(slots []atomic.Pointer[entry]) (checksum uint64) {
	for i := range slots {
		if e := slots[i].Load(); e != nil {
			checksum += e.digest.rest + uint64(e.ttlUsage.nextTouchAt.Load())
		}
	}
	return checksum
}

func (t *table) isEmpty() bool { return t.slots.Load() == nil }

// putEntry inserts e, or replaces the entry with the same digest. It requires t.mu.
func (t *table) putEntry(e *entry) {
	if t.isEmpty() || 2*t.usedCount >= len(*t.slots.Load()) {
		t.rebuild()
	}
	old, slot := findSlot(*t.slots.Load(), e.digest)
	t.items.count(e, 1)
	slot.Store(e)
	t.items.recordReplacement(e, old)
	if old == nil {
		t.entryCount++
		t.usedCount++
	}
}

// removeEntry does nothing if another entry has replaced e. It requires t.mu.
func (t *table) removeEntry(e *entry) {
	if t.getEntry(e.digest) != e {
		return
	}
	_, slot := findSlot(*t.slots.Load(), e.digest)
	slot.Store(tombstone)
	t.items.count(e, -1)
	if t.entryCount--; t.entryCount == 0 {
		t.slots.Store(nil)
	} else if 32*t.entryCount < len(*t.slots.Load()) {
		t.rebuild()
	}
}

// listEntries requires t.mu.
func (t *table) listEntries() (entries []*entry) {
	if slots := t.slots.Load(); slots != nil {
		for i := range *slots {
			if e := (*slots)[i].Load(); e != nil && e != tombstone {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// rebuild removes the tombstones, and resizes the table so that entryCount can grow by half before the next rebuild.
func (t *table) rebuild() {
	slots := make([]atomic.Pointer[entry], 1<<bits.Len(uint(3*t.entryCount+3)))
	for _, e := range t.listEntries() {
		_, slot := findSlot(slots, e.digest)
		slot.Store(e)
	}
	t.slots.Store(&slots)
	t.usedCount = t.entryCount
}
