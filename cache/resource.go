package cache

import (
	"bytes"
	"context"
	"hash/maphash"
	"io"
	"strings"
	"time"

	"switchboard/cache/internal/shared"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/strictjson"
)

// Resource describes one kind of provider data. Redis stores the provider's Payload, and memory stores the Value built from it.
type Resource[Payload, Value any] struct {
	Name string
	Policy
	Fetch func(ctx context.Context, request *ratelimit.QueuedRequest, args Args) (*Payload, error)
	// Build returns a value that is shared between requests, and must therefore never be modified.
	Build func(payload *Payload, fetchedAt time.Time) Value
	// Equal is optional. With it, a value that expires during a request is not stale if its renewal has fetched an equal one.
	Equal func(a, b Value) bool
	// Workspace is optional. It returns the id of the credential's workspace, whose other credentials may share its quota.
	Workspace func(Value) string

	// Weigh is optional. It returns the bytes that only this value retains, and the blocks that it retains with other values.
	// Without it, the weight is estimated from the size of the response.
	Weigh func(Value) (byteCount int, blocks []SharedBlock)
	// Parse is set if, and only if, *Payload is a RawPayload. It rebuilds one from the text of its chunks.
	Parse func(body io.Reader) (*Payload, error)
}

// SharedBlock is immutable memory that the values of several entries retain. It must be comparable.
type SharedBlock interface{ ByteCount() int }

// RawPayload is a payload that keeps the provider's text, which Redis then stores in place of the payload's JSON.
type RawPayload interface {
	shared.ChunkedPayload
	// Release is called after the last use of the payload.
	Release()
}

func releasePayload(payload any) {
	if raw, ok := payload.(RawPayload); ok {
		raw.Release()
	}
}

// weight is the memory that an entry's value retains.
type weight struct {
	valueBytes int // excluding blocks
	blocks     []SharedBlock
}

// Policy says how a Resource's entries are fetched and retained. A IsList entry is called a list, and any other an item.
type Policy struct {
	IsList  bool // Other reads depend on a list, so its calls are sent first, and a call for it revalidates the credential.
	LongTTL bool // It is retained for Cache.MaxAge instead of the TTL.
}

// resource is a Resource without its type parameters.
type resource interface {
	name() string
	policy() Policy
	fetch(ctx context.Context, request *ratelimit.QueuedRequest, args Args) (payload any, err error)
	decode(json []byte) (payload any, err error)
	build(payload any, fetchedAt time.Time) (value any)
	weigh(value any, payloadBytes int) weight
	equal(a, b any) bool
	getWorkspaceID(value any) string
}

func (r *Resource[P, V]) name() string { return r.Name }

func (r *Resource[P, V]) policy() Policy { return r.Policy }

func (r *Resource[P, V]) fetch(ctx context.Context, request *ratelimit.QueuedRequest, args Args) (any, error) {
	return r.Fetch(ctx, request, args)
}

func (r *Resource[P, V]) decode(json []byte) (any, error) {
	if r.Parse != nil {
		return r.Parse(bytes.NewReader(json))
	}
	payload := new(P)
	return payload, strictjson.Decode(bytes.NewBuffer(json), payload)
}

func (r *Resource[P, V]) build(payload any, fetchedAt time.Time) any {
	return r.Build(payload.(*P), fetchedAt)
}

func (r *Resource[P, V]) weigh(value any, payloadBytes int) weight {
	if r.Weigh == nil {
		return weight{valueBytes: payloadBytes * 3 / 2}
	}
	byteCount, blocks := r.Weigh(value.(V))
	return weight{byteCount, blocks}
}

func (r *Resource[P, V]) equal(a, b any) bool { return r.Equal != nil && r.Equal(a.(V), b.(V)) }

func (r *Resource[P, V]) getWorkspaceID(value any) string {
	if r.Workspace == nil || value == nil {
		return ""
	}
	return r.Workspace(value.(V))
}

// Result is the outcome of a lookup: a fresh value, a stale value with the cause in Err, or only Err.
type Result[Value any] struct {
	Value  Value
	Err    *apierror.Error
	Expiry Expiry
	// entry is nil if there is no value. A time.Time in its place would make the struct
	// too large to be kept in registers, and a warm matrix gets a Result for each cell.
	entry *entry
}

// FetchedAt returns the time at which the value was fetched, or zero if there is no value.
func (r Result[V]) FetchedAt() time.Time {
	if r.Failed() {
		return time.Time{}
	}
	return r.entry.fetchedAt
}

// WithValue returns r with value, which is derived from r.Value, in its place.
func (r Result[V]) WithValue[W any](value W) Result[W] {
	return Result[W]{value, r.Err, r.Expiry, r.entry}
}

// Failed reports that there is no value.
func (r Result[V]) Failed() bool { return r.entry == nil }

// Stale reports that the value is older than its Key allows. Expiry is then Expired.
func (r Result[V]) Stale() bool { return r.Err != nil && !r.Failed() }

func convertResult[V any](result Result[any]) Result[V] {
	value, _ := result.Value.(V)
	return result.WithValue(value)
}

// Args identify one entry of a Resource.
type Args [3]string

// Key identifies an entry, and has its freshness policy and all that is needed to fetch it.
type Key struct {
	readKey
	resource resource
	args     Args
}

// entryKey is the map key for an entry.
type entryKey struct {
	partition *Partition
	digest    Digest
}

// readKey is equal for two lookups that must have the same result.
type readKey struct {
	entryKey
	freshnessPolicy
}

// freshnessPolicy says which values a lookup accepts as fresh.
type freshnessPolicy struct {
	maxAge monotonicTime
	// skipCredentialCheck waives the rule that a value older than the TTL needs a successful call within the TTL.
	skipCredentialCheck bool
}

// intersect returns the policy that accepts only what both p and other accept.
func (p freshnessPolicy) intersect(other freshnessPolicy) freshnessPolicy {
	return freshnessPolicy{min(p.maxAge, other.maxAge), p.skipCredentialCheck && other.skipCredentialCheck}
}

// Digest identifies an entry within its partition. The last argument has its own hash, so that a fan-out over it hashes only that.
type Digest struct{ rest, last uint64 }

// digestSeed is random, so a caller cannot choose arguments that collide.
var digestSeed = maphash.MakeSeed()

// Key returns the key of partition's entry for args, with the TTL as its maximum age.
func (r *Resource[P, V]) Key(partition *Partition, args Args) Key {
	key := Key{readKey{entryKey{partition: partition}, freshnessPolicy{maxAge: partition.cache.ttl}}, r, args}
	key.digest.rest = maphash.Comparable(digestSeed, [...]string{r.Name, args[0], args[1]})
	key.SetLastArg(args[2])
	return key
}

// SetLastArg changes the last argument.
func (k *Key) SetLastArg(arg string) {
	k.args[len(k.args)-1], k.digest.last = arg, maphash.String(digestSeed, arg)
}

// SetMaxAge makes a LongTTL value fresh up to maxAge, which is clamped between the TTL and Cache.MaxAge.
// After the TTL, a list is fresh only if any call has succeeded within the TTL, and an item only if a call for an item has
// (authorization.go). If no such call is made anyway, the cache makes one.
func (k *Key) SetMaxAge(maxAge time.Duration) {
	c := k.partition.cache
	k.freshnessPolicy = freshnessPolicy{maxAge: max(c.ttl, monotonicTime(min(maxAge, c.MaxAge())))}
}

// SkipCredentialCheck makes a LongTTL value fresh up to Cache.MaxAge, even if the credential may have been revoked since.
// It is for a value that is used only to build other keys, and is not in the response.
func (k *Key) SkipCredentialCheck() {
	k.freshnessPolicy = freshnessPolicy{monotonicTime(k.partition.cache.MaxAge()), true}
}

// HasSiblingValue reports whether memory has a value, fresh or stale, for any LongTTL item with the same last argument.
func (k *Key) HasSiblingValue() bool {
	p := k.partition
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	return p.hasValueIn(p.table.items.groups[k.digest.last], k.freshnessPolicy)
}

// Args returns the entry's arguments.
func (k *Key) Args() Args { return k.args }

// Digest returns a value that is equal for two keys of a partition only if they identify the same entry.
func (k *Key) Digest() Digest { return k.digest }

// clone copies the arguments, which may be substrings of a request body, for a key that outlives its request.
func (k *Key) clone() Key {
	clone := *k
	for i, arg := range k.args {
		clone.args[i] = strings.Clone(arg)
	}
	return clone
}
