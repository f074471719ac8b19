package pipeline

import (
	"bytes"
	"cmp"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"

	"switchboard/engine"
	"switchboard/inflight"
	"switchboard/internal/bufferpool"
	"switchboard/internal/memcache"
	"switchboard/resolvers"
)

// payload is the result of one execution. It is immutable once a second goroutine can read it.
type payload struct {
	summary       resolvers.Summary
	operationName string
	body          []byte // nil if a subscription has no event
	hasData       bool
	errors        []engine.Error // only the first, if hasData
	finalErrors   []engine.Error // end a subscription, and replace the event

	requestError *RequestError // replaces the fields above after a panic, or if no memory or CPU slot became available
	isCanceled   bool          // the executing task's context was canceled
	isTimedOut   bool          // the result has errors or stale data, and the executing task's deadline has passed
	hasParts     bool          // there is no body to share, because executor.deferred has the unfinished execution
}

// IsClean reports whether the response has neither errors nor stale data.
func (p *payload) IsClean() bool { return len(p.errors) == 0 && !p.summary.Stale }

// Body returns the response's JSON. It is valid until Release, and must not be modified.
func (p *payload) Body() []byte { return p.body }

// IsLarge reports whether the response counts against --max-in-flight until it is released.
func (p *payload) IsLarge() bool { return estimateMemory(len(p.body)) > inflight.SmallBytes }

// isExpiredAt reports whether the data is too old for a request that arrived at t. Data that was fresh
// when the execution read it can expire, without being marked stale, while the execution waits for other reads.
func (p *payload) isExpiredAt(t time.Time) bool {
	return p.hasData && !t.Before(p.summary.Validity.Until)
}

// smallBufferSize needs no reservation. A write into such a buffer also measures a larger response.
const smallBufferSize = inflight.SmallBytes / 2

// estimateMemory returns the bytes that a body takes, including its gzip encoding and its buffer's unused capacity.
func estimateMemory(bodySize int) int { return bodySize + bodySize/3 }

// bodyBuffer is the memory of one response body.
type bodyBuffer struct {
	reservation inflight.Reservation // in Memory.Responses
	pooled      *[]byte              // nil if the body has its own allocation, or there is no body
}

// write calls writeTo with a buffer of expectedSize (0 if unknown), and again with a larger one if that was too small.
// It never waits: the result's Body is nil if the memory is not available.
func (b *bodyBuffer) write(expectedSize int, writeTo func(buffer []byte) engine.Response) engine.Response {
	if !b.tryAllocate(cmp.Or(expectedSize, smallBufferSize)) {
		b.tryAllocate(smallBufferSize)
	}
	written := writeTo(*b.pooled)
	if written.Body == nil && b.tryAllocate(written.Size) {
		return writeTo(*b.pooled)
	}
	return written
}

func (b *bodyBuffer) tryAllocate(size int) bool {
	b.returnToPool()
	if !b.reservation.TryGrow(estimateMemory(size)) {
		return false
	}
	b.pooled = bufferpool.Get(size)
	return true
}

// detach copies body out of the pooled buffer, if it is in one, into an allocation of its exact size.
func (b *bodyBuffer) detach(body []byte) []byte {
	if b.pooled != nil {
		body = bytes.Clone(body)
		b.returnToPool()
		b.reservation.Shrink(estimateMemory(len(body)))
	}
	return body
}

func (b *bodyBuffer) free() {
	b.returnToPool()
	b.reservation.Release()
}

func (b *bodyBuffer) returnToPool() {
	if b.pooled != nil {
		bufferpool.Put(b.pooled)
		b.pooled = nil
	}
}

// memo is a value that is computed on first use.
type memo[T any] struct {
	once  sync.Once
	value T
}

func (m *memo[T]) get(compute func() T) T {
	m.once.Do(func() { m.value = compute() })
	return m.value
}

const gzipLevel = 2

var gzipWriters = sync.Pool{New: func() any {
	writer, _ := gzip.NewWriterLevel(nil, gzipLevel)
	return writer
}}

func compress(body []byte) []byte {
	compressed := bytes.NewBuffer(make([]byte, 0, 512+len(body)/8))
	writer := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(writer)
	writer.Reset(compressed)
	_, _ = writer.Write(body)
	_ = writer.Close()
	return compressed.Bytes()
}

// Response is a counted reference to the result of an execution. Identical requests share one, and each releases it once.
type Response struct {
	payload
	// gzipped and tag are derived from the body at most once, for all the requests that share it.
	gzipped memo[[]byte]
	tag     memo[string]

	mu sync.Mutex
	// refCount excludes the response cache, whose entries are detached and count against its own size instead.
	refCount int
	// buffer is reserved once for all references, and freed when refCount reaches 0.
	// The executor uses it without mu, while it holds a reference and before any other goroutine reads the payload.
	buffer bodyBuffer
}

// GetTag returns computeTag(Body()). The result is memoized, so every caller must pass the same function.
func (r *Response) GetTag(computeTag func(body []byte) string) string {
	return r.tag.get(func() string { return computeTag(r.body) })
}

// Release ends the caller's use of the response.
func (r *Response) Release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refCount--; r.refCount == 0 {
		r.buffer.free()
	}
}

// retain adds a reference. r.refCount must be positive.
func (r *Response) retain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refCount++
}

// tryRetain adds a reference to a cached response. It needs a reservation, because a slow client can hold the body after its eviction.
// If there is no other reference, that is reservation, so the client that executed the query is not charged for another's read.
func (r *Response) tryRetain(reservation inflight.Reservation) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refCount == 0 {
		r.buffer.reservation = reservation
	}
	if !r.buffer.reservation.TryGrow(estimateMemory(len(r.body))) {
		return false
	}
	r.refCount++
	return true
}

// responseKey is equal for requests that get the same response.
type responseKey struct {
	caller resolvers.Caller
	digest digest
}

// responseCache stores serialized responses, mainly for frontends that poll. A nil *responseCache stores nothing.
type responseCache struct {
	entries *memcache.Cache[responseKey, *Response]
}

func newResponseCache(maxBytes uint64) *responseCache {
	if maxBytes == 0 {
		return nil
	}
	return &responseCache{memcache.New(memcache.Options[responseKey, *Response]{
		MaxBytes: maxBytes,
		Weigh:    func(_ responseKey, r *Response) int { return 1000 + estimateMemory(len(r.body)) },
		TTL: func(_ responseKey, r *Response) time.Duration {
			return max(time.Until(r.summary.Validity.Until), time.Millisecond)
		},
	})}
}

// get returns nil, or a response that must be released. reservation must be empty.
func (c *responseCache) get(key responseKey, reservation inflight.Reservation) *Response {
	if c == nil {
		return nil
	}
	if r, ok := c.entries.GetIfPresent(key); ok && r.summary.Validity.ValidAt(time.Now()) && r.tryRetain(reservation) {
		return r
	}
	return nil
}

// put stores r if it is cacheable. No other goroutine may be reading r yet.
//
// A response with errors or stale data is stored only if it is large, so that a burst of requests shares one copy.
// A small one is cheap to execute again, and a client that retries then sees a provider's recovery immediately.
func (c *responseCache) put(key responseKey, r *Response) {
	switch {
	case c == nil, !r.hasData, !key.caller.IsVerified(), r.isExpiredAt(time.Now()):
	case !r.IsClean() && len(r.body) <= inflight.SmallBytes:
	case uint64(len(r.body)) <= c.entries.GetMaximum()/2:
		r.body = r.buffer.detach(r.body)
		r.operationName = strings.Clone(r.operationName) // It is a substring of the document.
		c.entries.Set(key, r)
	}
}
