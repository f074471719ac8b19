package engine

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"weak"
)

const (
	// The cache has one slot and one candidate for each bytesPerSlot of its size. They take slotBytes.
	bytesPerSlot, slotBytes = 512, 12
	encodingBytes           = 128
	// weakPointerBytes includes the runtime's handle and its record outside the heap.
	weakPointerBytes = 56
	// One encoding may take 1/maxEncodingFraction of the cache.
	maxEncodingFraction = 32
)

// encoding is the JSON of one segment, which had no error. It is immutable, except for isUsed.
type encoding struct {
	hash       uint64
	selection  selectionDigest
	models     []weak.Pointer[byte] // A collected model matches nothing, even if another one has its address.
	json       []byte
	fieldCount int
	isUsed     atomic.Bool // since the last pass of encodingCache.hand
}

func (e *encoding) estimateSize() int {
	return encodingBytes + cap(e.json) + len(e.models)*weakPointerBytes
}

func (e *encoding) matches(s *segment) bool {
	if e.hash != s.hash || e.selection != *s.selection || len(e.models) != len(s.models) {
		return false
	}
	for i, model := range s.models {
		if e.models[i].Value() != model || model == nil && e.models[i] != (weak.Pointer[byte]{}) {
			return false
		}
	}
	return true
}

// encodingCache is a two-way set-associative cache with CLOCK eviction. A response looks up hundreds of segments, so unlike in
// package memcache a lookup takes no lock, and a hit usually writes no memory.
type encodingCache struct {
	immutableTypes []string
	maxBytes       int // of the encodings
	slots          []atomic.Pointer[encoding]
	// candidates has the hashes of recent misses. A segment is stored only if it is among them, so one that
	// never repeats, or repeats too rarely to stay in the cache, costs no allocation and evicts nothing.
	candidates []atomic.Uint32

	mu        sync.Mutex // held by writers of slots
	usedBytes int
	hand      int // the index of the slot that eviction examines next
}

// EnableEncodingCache makes later plans reuse the JSON of lists of immutableTypes, in at most maxBytes of memory.
// A model of such a type must not change once a resolver has returned it.
func (e *Engine) EnableEncodingCache(maxBytes int, immutableTypes []string) {
	if slotCount := maxBytes / bytesPerSlot &^ 1; slotCount > 0 {
		e.encodings = &encodingCache{
			immutableTypes: immutableTypes, maxBytes: maxBytes - slotCount*slotBytes,
			slots: make([]atomic.Pointer[encoding], slotCount), candidates: make([]atomic.Uint32, slotCount),
		}
	}
}

// EncodingCacheSize returns the estimated bytes of the cached encodings.
func (e *Engine) EncodingCacheSize() int {
	if e.encodings == nil {
		return 0
	}
	e.encodings.mu.Lock()
	defer e.encodings.mu.Unlock()
	return e.encodings.usedBytes
}

// getIndex maps the high half of hash to a slot. The other slot of its set is at index^1.
func (c *encodingCache) getIndex(hash uint64) int {
	return int(hash >> 32 * uint64(len(c.slots)) >> 32)
}

// find returns nil if s is not cached.
func (c *encodingCache) find(s *segment) *encoding {
	index := c.getIndex(s.hash)
	for _, i := range [...]int{index, index ^ 1} {
		if e := c.slots[i].Load(); e != nil && e.matches(s) {
			if !e.isUsed.Load() {
				e.isUsed.Store(true)
			}
			return e
		}
	}
	return nil
}

// offer stores a copy of json if s is a candidate, and otherwise makes s one.
func (c *encodingCache) offer(s *segment, json []byte, fieldCount int) {
	if len(json)+len(s.models)*weakPointerBytes > c.maxBytes/maxEncodingFraction {
		return
	}
	candidate, tag := &c.candidates[c.getIndex(s.hash)], uint32(s.hash)|1
	if previous := candidate.Load(); previous != tag {
		if previous == 0 || rand.IntN(2) == 0 { // Otherwise two segments that alternate would always displace each other.
			candidate.Store(tag)
		}
		return
	}
	candidate.Store(0)
	e := &encoding{hash: s.hash, selection: *s.selection, models: make([]weak.Pointer[byte], len(s.models)), json: bytes.Clone(json), fieldCount: fieldCount}
	for i, model := range s.models {
		e.models[i] = weak.Make(model)
	}
	c.insert(e)
}

func (c *encodingCache) insert(e *encoding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	index := c.getIndex(e.hash) ^ rand.IntN(2)
	if other := c.slots[index^1].Load(); other == nil || other.hash == e.hash {
		index ^= 1
	}
	c.evict(index)
	for c.usedBytes += e.estimateSize(); c.usedBytes > c.maxBytes; c.hand = (c.hand + 1) % len(c.slots) {
		if old := c.slots[c.hand].Load(); old != nil && !old.isUsed.Swap(false) {
			c.evict(c.hand)
		}
	}
	c.slots[index].Store(e)
}

// evict empties the slot at index. It requires c.mu.
func (c *encodingCache) evict(index int) {
	if old := c.slots[index].Swap(nil); old != nil {
		c.usedBytes -= old.estimateSize()
	}
}
