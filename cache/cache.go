package cache

import (
	"context"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"switchboard/cache/internal/admission"
	"switchboard/cache/internal/shared"
	"switchboard/inflight"
	"switchboard/internal/memcache"
	"switchboard/telemetry"
	"switchboard/upstream"
	"switchboard/upstream/ratelimit"
)

// maxNegativeTTL is how long a 401, 403 or 404 is cached, unless Options.TTL is shorter.
const maxNegativeTTL = 10 * time.Second

// Options configure a Cache.
type Options struct {
	TTL          time.Duration
	MaxAge       time.Duration    // the upper limit for Key.SetMaxAge
	StaleIfError time.Duration    // how long after its expiry a value can be served as stale
	Size         uint64           // bytes of memory
	Concurrency  int              // calls in flight for each credential
	Rate         float64          // calls a second for each credential; 0 for no limit
	Redis        *Redis           // nil for memory only
	Memory       *inflight.Memory // for responses while they are read and decoded; nil for no limit
	Metrics      *telemetry.Metrics
}

// Redis is a connection to the Redis tier. Its Check method tests the server, and its Close method must be called.
type Redis = shared.Client

// SharedMap is a small, encrypted LRU map in Redis. Its fields are Redis, Name and Capacity, and its methods Put and Get.
type SharedMap = shared.Map

// OpenRedis returns an error only for an invalid url. timeout limits how long a request waits without bytes from Redis.
func OpenRedis(url string, timeout time.Duration, metrics *telemetry.Metrics) (*Redis, error) {
	return shared.Open(url, timeout, metrics)
}

// Cache is one replica's memory tier. It is safe for concurrent use.
type Cache struct {
	options    Options
	limits     ratelimit.Limits
	ttl        monotonicTime
	startTime  time.Time // monotonicTime 0
	reconciler *reconciler

	entries entryStore

	// These hold references to idle partitions, so that they are not garbage collected.
	// Each has its own budget, so unverified credentials cannot evict verified ones.
	active     *memcache.Cache[partitionKey, *Partition] // verified
	unverified admission.RecentSet[*Partition]
	throttled  admission.RecentSet[*Partition] // unverified, and in a cooldown

	mu sync.Mutex
	// live has every partition that anything refers to. A credential must never
	// have two partitions at the same time, or an invalidation could miss one.
	live     map[partitionKey]weak.Pointer[Partition]
	limiters map[string]*providerLimiters // by provider

	fetchCount     atomic.Int64  // incomplete fetches
	operationCount atomic.Uint64 // Readers that have needed a fetch
}

// providerLimiters are shared by all the partitions of one provider.
type providerLimiters struct {
	admission *admission.Limiter
	retries   *retryLimiter
}

// New returns an empty cache.
func New(options Options) *Cache {
	c := &Cache{
		options:   options,
		ttl:       monotonicTime(options.TTL),
		startTime: time.Now(),
		limits: ratelimit.Limits{
			Concurrency: options.Concurrency,
			Rate:        options.Rate,
			NegativeTTL: min(options.TTL, maxNegativeTTL),
			Backlog:     new(ratelimit.Backlog),
		},
		live:     map[partitionKey]weak.Pointer[Partition]{},
		limiters: map[string]*providerLimiters{},
	}
	partitionBytes, unverifiedBytes := options.Size/16, options.Size/25
	c.unverified.MaxBytes, c.throttled.MaxBytes = int(unverifiedBytes*3/4), int(unverifiedBytes/4)
	c.unverified.Weigh, c.throttled.Weigh = weighUnverifiedPartition, weighUnverifiedPartition
	c.entries.init(c, int(options.Size-partitionBytes-unverifiedBytes))
	if options.Redis != nil {
		denialBytes := partitionBytes / 10
		c.reconciler, partitionBytes = startReconciler(c, denialBytes), partitionBytes-denialBytes
	}
	c.active = memcache.New(memcache.Options[partitionKey, *Partition]{
		MaxBytes: partitionBytes,
		Weigh:    weighPartition,
		TTL: func(partitionKey, *Partition) time.Duration {
			return max(upstream.MaxCooldown, c.getRetention(longestPolicy))
		},
		ExtendOnRead: true,
	})
	for priority := range ratelimit.Priority(ratelimit.PriorityCount) {
		options.Metrics.WatchQueuedCalls(priority.String(), c.limits.Backlog[priority].Load)
	}
	return c
}

func weighUnverifiedPartition(p *Partition) int {
	return weighPartition(p.partitionKey, p) + maxUnverifiedEntries*200
}

// Close stops the removal of expired entries and partitions.
func (c *Cache) Close() {
	c.entries.stopSweeps()
	c.active.StopAllGoroutines()
}

// Size returns the estimated memory in use, in bytes.
func (c *Cache) Size() uint64 {
	return c.entries.getSize() + c.active.WeightedSize() + c.unverified.Size() + c.throttled.Size()
}

// MaxAge returns the greatest age at which any value is fresh.
func (c *Cache) MaxAge() time.Duration { return max(c.options.TTL, c.options.MaxAge) }

// longestPolicy has the longest retention, which a partition's watermarks must outlive.
var longestPolicy = Policy{LongTTL: true}

// getRetention returns the age at which an entry can no longer be served, even as stale.
func (c *Cache) getRetention(policy Policy) time.Duration {
	if policy.LongTTL {
		return c.MaxAge() + c.options.StaleIfError
	}
	return c.options.TTL + c.options.StaleIfError
}

// GetPartition returns the partition of a credential. Two servers that can return different data must have different provider strings.
func (c *Cache) GetPartition(provider, credential string) *Partition {
	key := partitionKey{provider, credential}
	if p, ok := c.active.GetIfPresent(key); ok {
		return p
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p, isNew := c.getOrCreatePartition(key)
	if isNew {
		c.unverified.Add(p)
	}
	if p.IsVerified() {
		c.active.Set(p.partitionKey, p)
	}
	return p
}

// getOrCreatePartition requires c.mu.
func (c *Cache) getOrCreatePartition(key partitionKey) (_ *Partition, isNew bool) {
	if p := c.live[key].Value(); p != nil {
		return p, false
	}
	if c.limiters[key.provider] == nil {
		c.limiters[key.provider] = &providerLimiters{admission.NewLimiter(c.options.Metrics), newRetryLimiter()}
	}
	key.credential = strings.Clone(key.credential) // It may be a substring of a whole request.
	p := newPartition(c, key, c.limiters[key.provider])
	c.live[key] = weak.Make(p)
	runtime.AddCleanup(p, c.removeCollectedPartition, key)
	return p, true
}

func (c *Cache) removeCollectedPartition(key partitionKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.live[key].Value() == nil { // Otherwise the credential already has a new partition.
		delete(c.live, key)
		c.reconciler.untrack(key)
	}
}

// listSyncedPartitions returns the partitions that may have entries in Redis.
func (c *Cache) listSyncedPartitions() (partitions []*Partition) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pointer := range c.live {
		if p := pointer.Value(); p != nil && p.coordinator.getWatermarkAge(now) < c.getRetention(longestPolicy) {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// getWorkspace returns the state with which the rate limiters of a workspace's credentials detect that they share a quota.
// Replicas share it through a partition of its own, which has no credential and no entries.
func (c *Cache) getWorkspace(provider, id string) *ratelimit.Workspace {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, _ := c.getOrCreatePartition(partitionKey{provider: provider + "\x00" + id})
	if p.workspace == nil {
		p.coordinator.isAdmitted.Store(true)
		p.workspace = ratelimit.NewWorkspace(&p.coordinator)
	}
	return p.workspace
}

// monotonicTime is the time since Cache.startTime, or a duration to add to such a time.
// It is cheaper to compare than a time.Time, fits an atomic.Int64, and is unaffected by changes to the system clock.
type monotonicTime time.Duration

// Any age can be added to these without overflow.
const distantPast, distantFuture monotonicTime = math.MinInt64 / 2, math.MaxInt64 / 2

func (c *Cache) now() monotonicTime { return monotonicTime(time.Since(c.startTime)) }

func (c *Cache) toMonotonic(t time.Time) monotonicTime { return monotonicTime(t.Sub(c.startTime)) }

func (c *Cache) toTime(t monotonicTime) time.Time { return c.startTime.Add(time.Duration(t)) }

type automaticRetryKey struct{}

// WithAutomaticRetry marks the reads under ctx as repeated by the gateway, and not requested by a client.
// Those of unverified credentials then get at most half of the permits while clients' requests wait.
func WithAutomaticRetry(ctx context.Context) context.Context {
	return context.WithValue(ctx, automaticRetryKey{}, true)
}

func isAutomaticRetry(ctx context.Context) bool { return ctx.Value(automaticRetryKey{}) != nil }
