// Package memcache is an in-memory map with a size limit and expiry, built on otter.
//
// It instantiates otter once, behind an interface. The compiler generates each otter instantiation again in every
// package that can reach its type, which takes seconds per instantiation and package.
//
// otter's key is a hash of the real key, so a lookup does not allocate. The real key is stored with the value and
// compared on every read, so a hash collision causes only a miss.
package memcache

import (
	"hash/maphash"
	"iter"
	"math"
	"time"

	"github.com/maypok86/otter/v2"
)

// Options configure a Cache.
type Options[K comparable, V any] struct {
	// MaxBytes limits the sum of Weigh over all entries. Without Weigh there is no limit.
	MaxBytes uint64
	Weigh    func(K, V) int
	// TTL, if set, is how long an entry lives after it is written, or with ExtendOnRead after any access.
	TTL          func(K, V) time.Duration
	ExtendOnRead bool
}

// Cache is safe for concurrent use.
type Cache[K comparable, V any] struct{ store store }

// store is the part of otter.Cache that Cache uses. Every value is an *item.
type store interface {
	GetIfPresent(hash uint64) (any, bool)
	Set(hash uint64, value any) (any, bool)
	Compute(hash uint64, update func(old any, found bool) (any, otter.ComputeOp)) (any, bool)
	Invalidate(hash uint64) (any, bool)
	InvalidateAll()
	Values() iter.Seq[any]
	GetMaximum() uint64
	WeightedSize() uint64
	StopAllGoroutines() bool
}

type item[K comparable, V any] struct {
	key   K
	value V
}

// The seed is secret, so no caller can choose keys that collide.
var seed = maphash.MakeSeed()

// New makes an empty cache.
func New[K comparable, V any](options Options[K, V]) *Cache[K, V] {
	untyped := Options[uint64, any]{
		MaxBytes: options.MaxBytes, ExtendOnRead: options.ExtendOnRead,
		Weigh: adaptCallback(options.Weigh), TTL: adaptCallback(options.TTL),
	}
	return &Cache[K, V]{newStore(untyped)}
}

// adaptCallback converts a function of a key and value to a function of a stored item. It returns nil for nil.
func adaptCallback[K comparable, V, Result any](callback func(K, V) Result) func(uint64, any) Result {
	if callback == nil {
		return nil
	}
	return func(_ uint64, stored any) Result {
		return callback(stored.(*item[K, V]).key, stored.(*item[K, V]).value)
	}
}

//go:noinline
func newStore(options Options[uint64, any]) store {
	var config otter.Options[uint64, any]
	if options.Weigh != nil {
		config.MaximumWeight = options.MaxBytes
		config.Weigher = func(hash uint64, stored any) uint32 { return uint32(min(options.Weigh(hash, stored), math.MaxInt32)) }
	}
	if options.TTL != nil {
		getTTL := func(e otter.Entry[uint64, any]) time.Duration { return options.TTL(e.Key, e.Value) }
		config.ExpiryCalculator = otter.ExpiryWritingFunc(getTTL)
		if options.ExtendOnRead {
			config.ExpiryCalculator = otter.ExpiryAccessingFunc(getTTL)
		}
	}
	return otter.Must(&config)
}

// unwrapValue returns the value of stored, unless stored is nil or belongs to another key.
func (c *Cache[K, V]) unwrapValue(stored any, key K) (value V, found bool) {
	if stored, ok := stored.(*item[K, V]); ok && stored.key == key {
		return stored.value, true
	}
	return value, false
}

// GetIfPresent returns the value of key, and reports the access to the eviction policy.
func (c *Cache[K, V]) GetIfPresent(key K) (V, bool) {
	stored, _ := c.store.GetIfPresent(maphash.Comparable(seed, key))
	return c.unwrapValue(stored, key)
}

// Set stores value under key.
func (c *Cache[K, V]) Set(key K, value V) {
	c.store.Set(maphash.Comparable(seed, key), &item[K, V]{key, value})
}

// GetOrCreate returns the value of key. If there is none, it stores the result of create.
func (c *Cache[K, V]) GetOrCreate(key K, create func() V) V {
	if value, found := c.GetIfPresent(key); found {
		return value
	}
	return c.Compute(key, func(old V, found bool) (V, bool) {
		if found {
			return old, false
		}
		return create(), true
	})
}

// Compute calls update under the entry's lock, and stores its value if write is true. It returns that value.
func (c *Cache[K, V]) Compute(key K, update func(old V, found bool) (value V, write bool)) (value V) {
	c.store.Compute(maphash.Comparable(seed, key), func(stored any, _ bool) (any, otter.ComputeOp) {
		var write bool
		if value, write = update(c.unwrapValue(stored, key)); !write {
			return stored, otter.CancelOp
		}
		return &item[K, V]{key, value}, otter.WriteOp
	})
	return value
}

// Invalidate removes key.
func (c *Cache[K, V]) Invalidate(key K) { c.store.Invalidate(maphash.Comparable(seed, key)) }

// InvalidateAll removes every entry.
func (c *Cache[K, V]) InvalidateAll() { c.store.InvalidateAll() }

// GetMaximum returns Options.MaxBytes.
func (c *Cache[K, V]) GetMaximum() uint64 { return c.store.GetMaximum() }

// WeightedSize returns the sum of Options.Weigh over all entries.
func (c *Cache[K, V]) WeightedSize() uint64 { return c.store.WeightedSize() }

// StopAllGoroutines stops the removal of expired entries.
func (c *Cache[K, V]) StopAllGoroutines() { c.store.StopAllGoroutines() }

// All iterates over the entries.
func (c *Cache[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for stored := range c.store.Values() {
			if stored := stored.(*item[K, V]); !yield(stored.key, stored.value) {
				return
			}
		}
	}
}
