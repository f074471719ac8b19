package cache

import (
	"container/list"
	"log/slog"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// samplesPerClass is the number of entries of each size class among which one eviction chooses.
	samplesPerClass = 4
	// sweepsPerRetention is how often expired entries are removed in the shortest retention.
	sweepsPerRetention = 8
	// evictionLogInterval is the least time between two log lines about evictions.
	evictionLogInterval = time.Minute
)

// entryStore limits the memory of verified partitions' entries. Reads use Partition.table, which mirrors it.
//
// Every entry costs one call to refetch, so eviction prefers large entries. It samples each size class, and chooses with a probability
// proportional to an entry's bytes times the time since its last use. All times up to the TTL count as equal: callers poll in a
// cycle, in which the least recently used entry is the next to be read, so that LRU would miss on every read once the cache is full.
//
// A survey is useful only if all its entries are in memory at the same time, so LongTTL items in use are pinned instead, up to a limit (pins.go).
type entryStore struct {
	cache       *Cache
	maxBytes    int
	evictionLog rate.Sometimes

	mu            sync.Mutex
	entryBytes    int         // of all entries and their blocks
	entryBlocks   blockCounts // the blocks of the entries
	items, others sizeClasses // the LongTTL items that are not pinned, and all other entries
	itemBytes     int         // of all LongTTL items, pinned or not
	itemCount     int
	pins          pinList

	retainedBlocks blockCounts // see Cache.RetainBlock
	retainedBytes  int

	removed    []*entry    // since mu was acquired
	sweepTimer *time.Timer // nil unless a sweep is scheduled
	isClosed   bool
}

// placement is an entry's state in the entryStore. It is guarded by entryStore.mu.
type placement struct {
	partition    *Partition
	resourceName string
	byteCount    int // without blocks
	evictionSize int // byteCount plus an equal share of each block, which approximates what an eviction frees
	expiresAt    monotonicTime
	isStored     bool
	pin          *list.Element // nil unless it is pinned
	classIndex   int           // its index in its size class, unless it is pinned
}

// sizeClasses groups entries by the base-2 logarithm of their evictionSize, so that a sample finds a few large entries among many small ones.
type sizeClasses [bits.UintSize][]*entry

func (c *sizeClasses) getClass(e *entry) *[]*entry { return &c[bits.Len(uint(e.evictionSize))] }

func (c *sizeClasses) addEntry(e *entry) {
	class := c.getClass(e)
	e.classIndex, *class = len(*class), append(*class, e)
}

func (c *sizeClasses) removeEntry(e *entry) {
	class := c.getClass(e)
	lastIndex := len(*class) - 1
	last := (*class)[lastIndex]
	(*class)[e.classIndex], last.classIndex = last, e.classIndex
	*class = slices.Delete(*class, lastIndex, lastIndex+1)
}

func (s *entryStore) init(c *Cache, maxBytes int) {
	s.cache, s.maxBytes, s.evictionLog.Interval = c, maxBytes, evictionLogInterval
	s.entryBlocks, s.retainedBlocks = blockCounts{}, blockCounts{}
}

func (s *entryStore) getSize() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return uint64(s.entryBytes + s.retainedBytes)
}

// getCapacity returns the limit for s.entryBytes. It requires s.mu.
func (s *entryStore) getCapacity() int { return max(0, s.maxBytes-s.retainedBytes) }

// update calls change under s.mu, and then evicts entries until the rest fit.
func (s *entryStore) update(change func()) {
	s.mu.Lock()
	s.unpinIdleItems()
	change()
	changedCount := len(s.removed)
	for s.entryBytes > s.getCapacity() {
		s.removeEntry(s.chooseVictim())
	}
	if s.sweepTimer == nil && s.entryBytes > 0 && !s.isClosed {
		s.sweepTimer = time.AfterFunc(max(time.Second, s.cache.getRetention(Policy{})/sweepsPerRetention), s.removeExpiredEntries)
	}
	removed := s.removed
	s.removed = nil
	s.mu.Unlock()

	for i, e := range removed {
		if e.IsList {
			e.partition.renewals.cancelListRenewals(e)
		}
		if i >= changedCount {
			if e.IsList {
				e.partition.listEvictionCount.Add(1)
			}
			s.reportEviction(e)
		}
	}
}

// reportEviction counts only an entry that could still have been served as fresh. Evicting any other costs no call.
func (s *entryStore) reportEviction(e *entry) {
	c, maxAge := s.cache, s.cache.getRetention(e.Policy)-s.cache.options.StaleIfError
	if !e.hasResponse() || e.partition.isInvalidated(e.fetchedAt) || c.now() >= e.fetchedMonotonic+monotonicTime(maxAge) {
		return
	}
	c.options.Metrics.CacheEvictions.WithLabelValues(e.resourceName).Inc()
	s.evictionLog.Do(func() {
		slog.Warn("the cache is full and evicts fresh data, which costs provider calls; raise --cache-size", "resource", e.resourceName, "entry_bytes", e.evictionSize)
	})
}

// storeEntry puts e in s and in p.table, unless they have a newer response.
func (s *entryStore) storeEntry(p *Partition, e *entry) {
	s.cache.options.Metrics.CacheEvictions.WithLabelValues(e.resourceName) // An alert sees the first eviction only if the series began at 0.
	s.update(func() {
		now := s.cache.now()
		e.partition, e.byteCount = p, entryOverheadBytes+len(p.credential)+e.valueBytes
		e.expiresAt = now + monotonicTime(s.cache.getRetention(e.Policy))
		e.usedAt.Store(int64(now))

		p.table.mu.Lock()
		old := p.table.getEntry(e.digest)
		isSuperseded := old.supersedes(e)
		if !isSuperseded {
			p.table.putEntry(e)
		}
		p.table.mu.Unlock()
		if isSuperseded {
			return
		}
		isReserved := s.pins.cancelReservation(entryKey{p, e.digest}) || old != nil && old.pin != nil
		if old != nil && old.isStored { // An entry from before p was verified is only in the table.
			s.removeEntry(old)
		}
		s.addEntry(e)
		if e.isLongTTLItem() {
			s.pinItem(e, now, isReserved)
		}
	})
}

// addEntry requires s.mu.
func (s *entryStore) addEntry(e *entry) {
	e.isStored, e.evictionSize = true, e.byteCount
	s.entryBytes += e.byteCount
	for _, block := range e.blocks {
		s.entryBytes += s.entryBlocks.addReference(block)
		e.evictionSize += block.ByteCount() / s.entryBlocks[block]
	}
	if !e.isLongTTLItem() {
		s.others.addEntry(e)
		return
	}
	s.itemBytes, s.itemCount = s.itemBytes+e.byteCount, s.itemCount+1
	s.items.addEntry(e)
}

// removeEntry removes e from s, and from its table unless another entry has replaced it. It requires s.mu.
func (s *entryStore) removeEntry(e *entry) {
	e.isStored, s.removed = false, append(s.removed, e)
	s.entryBytes -= e.byteCount
	for _, block := range e.blocks {
		s.entryBytes -= s.entryBlocks.removeReference(block)
	}
	if e.isLongTTLItem() {
		s.itemBytes, s.itemCount = s.itemBytes-e.byteCount, s.itemCount-1
	}
	switch {
	case e.pin != nil:
		s.pins.removePin(e.pin)
	case e.isLongTTLItem():
		s.items.removeEntry(e)
	default:
		s.others.removeEntry(e)
	}
	t := &e.partition.table
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeEntry(e)
}

// recordUse reports a read of e to the eviction policy.
func (s *entryStore) recordUse(e *entry, now monotonicTime) {
	e.usedAt.Store(int64(now))
	if e.isLongTTLItem() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pinItem(e, now, false)
	}
}

// chooseVictim requires s.mu, and at least one entry.
func (s *entryStore) chooseVictim() *entry {
	// Items cannot take all the memory, because every request needs a list.
	if s.itemBytes > s.getPinLimit() {
		if e := s.sampleVictim(&s.items); e != nil {
			return e
		}
		// The margin is for surveys whose items are larger than their reservations.
		if s.itemBytes > (s.getPinLimit()+s.getCapacity())/2 {
			return s.pins.findNewestItem()
		}
	}
	if e := s.sampleVictim(&s.items, &s.others); e != nil {
		return e
	}
	return s.pins.findNewestItem()
}

// sampleVictim returns nil if groups have no entry.
func (s *entryStore) sampleVictim(groups ...*sizeClasses) (victim *entry) {
	now, totalScore := s.cache.now(), 0.0
	for _, classes := range groups {
		for _, class := range classes {
			for range min(len(class), samplesPerClass) {
				e := class[rand.IntN(len(class))]
				score := float64(e.evictionSize) * float64(max(now-monotonicTime(e.usedAt.Load()), s.cache.ttl, 1))
				if totalScore += score; rand.Float64()*totalScore <= score {
					victim = e
				}
			}
		}
	}
	return victim
}

// removeExpiredEntries removes the entries that can no longer be served. A pinned one waits for a later sweep.
func (s *entryStore) removeExpiredEntries() {
	s.update(func() {
		s.sweepTimer = nil
		now := s.cache.now()
		for _, class := range slices.Concat(s.items[:], s.others[:]) {
			for _, e := range slices.Backward(class) { // removeEntry moves the last entry, which has been visited.
				if now >= e.expiresAt {
					s.removeEntry(e)
				}
			}
		}
	})
}

func (s *entryStore) stopSweeps() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed = true; s.sweepTimer != nil {
		s.sweepTimer.Stop()
	}
}
