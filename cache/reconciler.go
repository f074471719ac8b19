package cache

import (
	"maps"
	"slices"
	"sync"
	"time"
	"weak"

	"switchboard/cache/internal/shared"
	"switchboard/internal/memcache"
	"switchboard/internal/wait"
)

const (
	// watermarkPollInterval is a fraction of maxWatermarkAge/2, so that the syncs of many watched partitions are spread over several ticks.
	watermarkPollInterval = 100 * time.Millisecond
	// sampleSize tracked partitions are synced on one tick in sampleTickCount.
	sampleSize, sampleTickCount = 32, 2
	// minRepublishInterval limits the load on a Redis that is evicting keys continuously.
	minRepublishInterval = time.Second
	maxConcurrentScripts = 1024
	denialWeight         = 400 // bytes
)

// reconciler does the background work that keeps this replica and Redis consistent. It is nil without Redis.
//
//   - It polls the watermarks of partitions that no request is syncing (pollWatermarks).
//   - It republishes the invalidations, cooldowns, 401s, 403s and 404s that Redis may have missed or lost (republishAfterLoss).
//     The connection reports an outage, restart or failover. The reply to a script reveals a flush or eviction.
type reconciler struct {
	cache        *Cache
	lossReported chan struct{}
	denials      *memcache.Cache[string, denial] // by Redis key

	mu      sync.Mutex
	tracked map[partitionKey]weak.Pointer[Partition] // those that may have something to republish
	watched map[*Partition]struct{}                  // those for which a subscription is waiting
}

type denial struct {
	partition *Partition
	policy    Policy
	record    shared.Record
}

// startReconciler starts goroutines that run until the Redis connection is closed.
func startReconciler(cache *Cache, maxDenialBytes uint64) *reconciler {
	r := &reconciler{
		cache: cache, lossReported: make(chan struct{}, 1),
		denials: memcache.New(memcache.Options[string, denial]{
			MaxBytes: maxDenialBytes,
			Weigh:    func(string, denial) int { return denialWeight },
			TTL:      func(string, denial) time.Duration { return cache.getRetention(longestPolicy) },
		}),
		tracked: map[partitionKey]weak.Pointer[Partition]{}, watched: map[*Partition]struct{}{},
	}
	go r.pollWatermarks(cache.options.Redis)
	go r.republishAfterLoss(cache.options.Redis)
	return r
}

func (r *reconciler) track(p *Partition) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.tracked[p.partitionKey] = weak.Make(p)
	}
}

func (r *reconciler) untrack(key partitionKey) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.tracked, key)
	}
}

func (r *reconciler) setWatched(p *Partition, isWatched bool) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if isWatched {
		r.watched[p] = struct{}{}
	} else {
		delete(r.watched, p)
	}
}

// recordEntry remembers the latest record of f's entry if it is a denial, and otherwise forgets the entry.
func (r *reconciler) recordEntry(f *fetch, record shared.Record) {
	switch p := f.partition; {
	case record.Denial == nil:
		r.denials.Invalidate(f.redisKey)
	case p.IsVerified(): // Unverified credentials must not evict the denials of verified ones.
		r.denials.Set(f.redisKey, denial{p, f.resource.policy(), record})
		storeMax(&p.coordinator.deniedAt, int64(r.cache.toMonotonic(record.FetchedAt)))
		r.track(p)
	}
}

func (r *reconciler) reportLoss() { wait.Notify(r.lossReported) }

// pollWatermarks syncs each watched partition, so that its subscriptions see other replicas' invalidations, and a sample
// of the tracked ones, to detect data loss. It never waits for a reply, so an unresponsive Cluster node delays no other.
func (r *reconciler) pollWatermarks(redis *Redis) {
	for tickCount, ticks := 1, time.Tick(watermarkPollInterval); ; tickCount++ {
		select {
		case <-redis.Done():
			return
		case <-ticks:
		}
		due := r.listDueWatched(time.Now().Add(watermarkPollInterval / 2))
		if tickCount%sampleTickCount == 0 {
			due = append(due, r.listTracked(sampleSize)...)
		}
		for _, p := range due {
			if p.coordinator.redis.IsAvailable() {
				p.coordinator.startSync()
			}
		}
	}
}

// listDueWatched returns the watched partitions that a read at dueBy would sync.
func (r *reconciler) listDueWatched(dueBy time.Time) (due []*Partition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for p := range r.watched {
		if p.mayHaveEntries() && p.coordinator.getWatermarkAge(dueBy) >= maxWatermarkAge/2 {
			due = append(due, p)
		}
	}
	return due
}

// listTracked returns up to maxCount random partitions, or all if maxCount is negative. It untracks those with nothing to republish.
func (r *reconciler) listTracked(maxCount int) (partitions []*Partition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, pointer := range r.tracked {
		if len(partitions) == maxCount {
			break
		}
		if p := pointer.Value(); p != nil && p.coordinator.needsRepublishing() {
			partitions = append(partitions, p)
		} else {
			delete(r.tracked, key)
		}
	}
	return partitions
}

func (r *reconciler) republishAfterLoss(redis *Redis) {
	defer r.denials.StopAllGoroutines()
	lossReported := r.lossReported // nil until intervalElapsed, after each reported loss
	var intervalElapsed <-chan time.Time
	for {
		select {
		case <-redis.Done():
			return
		case <-redis.Recovered():
			r.republishAll()
			// The server's clock may have changed too. Only a replica with an earlier clock sample can correct a partition's offset.
			runConcurrently(r.cache.listSyncedPartitions(), syncPartition)
		case <-lossReported:
			r.republishAll()
			lossReported, intervalElapsed = nil, time.After(minRepublishInterval)
		case <-intervalElapsed:
			lossReported = r.lossReported
		}
	}
}

func (r *reconciler) republishAll() {
	runConcurrently(r.listTracked(-1), syncPartition)
	select {
	case <-r.lossReported: // by those syncs, which have also repaired it
	default:
	}
	denials := maps.Collect(r.denials.All())
	runConcurrently(slices.Collect(maps.Keys(denials)), func(key string) {
		d := denials[key]
		c := &d.partition.coordinator
		c.redis.RepublishDenial(c.getState(), key, d.record, c.getEntryTTL(d.policy))
	})
}

func syncPartition(p *Partition) { p.coordinator.sync() }

// runConcurrently calls runScript for maxConcurrentScripts items at a time, so that the scripts are pipelined.
func runConcurrently[T any](items []T, runScript func(T)) {
	for batch := range slices.Chunk(items, maxConcurrentScripts) {
		var running sync.WaitGroup
		for _, item := range batch {
			running.Go(func() { runScript(item) })
		}
		running.Wait()
	}
}
