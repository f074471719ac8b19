package cache

import "container/list"

// A LongTTL item is pinned from each use until the pin timeout, and is then evicted like any other entry. A survey reserves pins for its
// missing items before it fetches them. So surveys that do not fit together are rejected at no cost, instead of evicting each other forever.

const (
	// minReservationBytes is the estimated size of an item while none is stored.
	minReservationBytes = entryOverheadBytes + 400
	// maxPinnedToFreeRatio bounds a partition's pinned bytes, as a multiple of the bytes that then remain under the pin limit
	// (a dynamic threshold). So one credential pins at most 3/4 of the limit, and the next at most 3/4 of the rest.
	maxPinnedToFreeRatio = 3
)

// pin keeps an item in memory, or reserves the memory for one.
type pin struct {
	entry     *entry // nil in a reservation
	key       entryKey
	byteCount int
	usedAt    monotonicTime
}

// pinList is guarded by entryStore.mu.
type pinList struct {
	order        list.List // of *pin; the most recently used is first
	byteCount    int
	reservations map[entryKey]*list.Element // nil if there are none, because a map never shrinks
}

func (l *pinList) addPin(p *pin) *list.Element {
	l.byteCount += p.byteCount
	p.key.partition.pinnedBytes += p.byteCount
	element := l.order.PushFront(p)
	if p.entry == nil {
		if l.reservations == nil {
			l.reservations = map[entryKey]*list.Element{}
		}
		l.reservations[p.key] = element
	}
	return element
}

func (l *pinList) removePin(element *list.Element) {
	p := l.order.Remove(element).(*pin)
	l.byteCount -= p.byteCount
	p.key.partition.pinnedBytes -= p.byteCount
	if p.entry != nil {
		p.entry.pin = nil
	} else if delete(l.reservations, p.key); len(l.reservations) == 0 {
		l.reservations = nil
	}
}

func (l *pinList) extendPin(element *list.Element, now monotonicTime) {
	element.Value.(*pin).usedAt = now
	l.order.MoveToFront(element)
}

func (l *pinList) cancelReservation(key entryKey) (wasReserved bool) {
	element := l.reservations[key]
	if element != nil {
		l.removePin(element)
	}
	return element != nil
}

// findNewestItem returns the most recently used item, which must exist. Evicting that one keeps the others of a scan that repeats.
func (l *pinList) findNewestItem() *entry {
	element := l.order.Front()
	for element.Value.(*pin).entry == nil {
		element = element.Next()
	}
	return element.Value.(*pin).entry
}

// getPinLimit returns the bytes up to which surveys may reserve pins. It requires s.mu.
func (s *entryStore) getPinLimit() int { return s.getCapacity() / 4 * 3 }

// canPin reports whether p may pin byteCount more bytes. It requires s.mu.
func (s *entryStore) canPin(p *Partition, byteCount int) bool {
	return p.pinnedBytes+byteCount <= maxPinnedToFreeRatio*(s.getPinLimit()-s.pins.byteCount-byteCount)
}

// pinItem extends the pin of e. If e has none, it adds one if e is stored, and either isReserved or canPin is true. It requires s.mu.
func (s *entryStore) pinItem(e *entry, now monotonicTime, isReserved bool) {
	switch {
	case e.pin != nil:
		s.pins.extendPin(e.pin, now)
	case e.isStored && (isReserved || s.canPin(e.partition, e.byteCount)):
		s.items.removeEntry(e)
		e.pin = s.pins.addPin(&pin{entry: e, key: entryKey{e.partition, e.digest}, byteCount: e.byteCount, usedAt: now})
	}
}

// unpinIdleItems requires s.mu. The timeout outlasts a survey's detached fetches, and the interval between a subscription's reads.
func (s *entryStore) unpinIdleItems() {
	cutoff := s.cache.now() - max(monotonicTime(detachedTimeout), 2*s.cache.ttl)
	for oldest := s.pins.order.Back(); oldest != nil && oldest.Value.(*pin).usedAt < cutoff; oldest = s.pins.order.Back() {
		s.pins.removePin(oldest)
		if e := oldest.Value.(*pin).entry; e != nil {
			s.items.addEntry(e)
		}
	}
}

// ReserveItems reserves memory for the LongTTL items of keys, which have one partition and which a survey is about to pass to Prefetch.
// If that partition may not pin them, it returns false and reserves nothing. Close cancels the reservations for which no fetch has been started.
func (r *Reader) ReserveItems(keys []Key) (isReserved bool) {
	s, now := &r.cache.entries, r.cache.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unpinIdleItems()
	itemBytes, neededBytes := max(minReservationBytes, s.itemBytes/max(1, s.itemCount)), 0
	for i := range keys {
		switch e := keys[i].partition.table.getEntry(keys[i].digest); {
		case e == nil && s.pins.reservations[keys[i].entryKey] == nil:
			neededBytes += itemBytes
		case e != nil && e.pin == nil:
			neededBytes += e.byteCount
		}
	}
	if neededBytes > 0 && !s.canPin(keys[0].partition, neededBytes) {
		r.cache.options.Metrics.CacheRejections.Inc()
		return false
	}
	for i := range keys {
		key := keys[i].entryKey
		if e := key.partition.table.getEntry(key.digest); e != nil {
			s.pinItem(e, now, true)
		} else if reservation := s.pins.reservations[key]; reservation != nil {
			s.pins.extendPin(reservation, now)
		} else {
			s.pins.addPin(&pin{key: key, byteCount: itemBytes, usedAt: now})
			r.reservedKeys = append(r.reservedKeys, key)
		}
	}
	return true
}

func (r *Reader) cancelUnusedReservations() {
	s := &r.cache.entries
	for _, key := range r.reservedKeys {
		if !key.partition.fetches.isFetching(key) {
			s.mu.Lock()
			s.pins.cancelReservation(key)
			s.mu.Unlock()
		}
	}
}
