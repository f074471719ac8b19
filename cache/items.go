package cache

import (
	"sync/atomic"

	"switchboard/upstream/apierror"
)

// A partition's LongTTL items form a matrix. A column has the items with the same
// last argument (a plugin), and a row those with the same other arguments (a Reason).

func (p Policy) isLongTTLItem() bool { return p.LongTTL && !p.IsList }

// itemIndex summarizes the rows and columns of one table. It is guarded by table.mu, except for atomic fields.
type itemIndex struct {
	groups map[uint64]*itemGroup // rows by Digest.rest, and columns by Digest.last
	// changeCount is incremented after an item is stored with a new response, or a new kind of failure and no response.
	changeCount atomic.Uint64
}

// itemGroup is a row or a column.
type itemGroup struct {
	entryCount, valueCount int
	newestValueAt          monotonicTime // fetch time of the newest value, even if it has since been removed

	lastChange uint64 // In a column, itemIndex.changeCount after its last change.

	// These are used only in a row.
	forbiddenAt      monotonicTime // fetch time of the newest 403 for an item whose previous response was not a 403
	isForbidden      atomic.Bool   // forbiddenAt > newestValueAt
	retryColumn      uint64        // the column whose 404 is retried while the row has no value
	retryColumnUntil monotonicTime // when another column may replace retryColumn, unless that is read again
}

// count adds delta, which is 1 or -1, to the counts of e's row and column. With 1 it sets e.row, so e must not be published yet.
func (x *itemIndex) count(e *entry, delta int) {
	if e == nil || !e.isLongTTLItem() {
		return
	}
	if x.groups == nil {
		x.groups = map[uint64]*itemGroup{}
	}
	for _, id := range [...]uint64{e.digest.rest, e.digest.last} {
		group := x.groups[id]
		if group == nil {
			group = &itemGroup{newestValueAt: distantPast, forbiddenAt: distantPast}
			x.groups[id] = group
		}
		if e.value != nil {
			group.valueCount, group.newestValueAt = group.valueCount+delta, max(group.newestValueAt, e.fetchedMonotonic)
		}
		if group.entryCount += delta; group.entryCount == 0 {
			delete(x.groups, id)
		}
	}
	if delta > 0 {
		e.row = x.groups[e.digest.rest]
	} else if len(x.groups) == 0 {
		x.groups = nil // A map never shrinks.
	}
}

// recordReplacement is called after e has been published in place of old, which may be nil.
func (x *itemIndex) recordReplacement(e, old *entry) {
	x.count(old, -1)
	if e.row == nil {
		return
	}
	// A repeated 403 says nothing new about the row. Counting it would make the row's values expire at every retry.
	if e.isForbidden() && !old.isForbidden() {
		e.row.forbiddenAt = max(e.row.forbiddenAt, e.fetchedMonotonic)
	}
	e.row.isForbidden.Store(e.row.forbiddenAt > e.row.newestValueAt)
	if e.failure == nil || !e.hasResponse() && (old == nil || old.failure == nil || old.failure.Kind != e.failure.Kind) {
		x.groups[e.digest.last].lastChange = x.changeCount.Add(1)
	}
}

// hasColumnChanged reports whether an item in digest's column has changed since itemIndex.changeCount had this value.
func (t *table) hasColumnChanged(digest Digest, changeCount uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	column := t.items.groups[digest.last]
	return column != nil && column.lastChange > changeCount
}

// isForbidden reports whether e, which may be nil, is a cached 403.
func (e *entry) isForbidden() bool {
	return e != nil && e.denial != nil && e.denial.Kind == apierror.Forbidden
}

// isInForbiddenRow reports whether an item in e's row has had a 403, and no call for that row has succeeded since.
func (e *entry) isInForbiddenRow() bool { return e.row != nil && e.row.isForbidden.Load() }

// hasValueIn reports whether group, which may be nil, has a value that policy could serve, fresh or stale. The caller holds p.table.mu.
func (p *Partition) hasValueIn(group *itemGroup, policy freshnessPolicy) bool {
	return group != nil && group.valueCount > 0 && group.newestValueAt >= monotonicTime(p.invalidatedAt.Load()) &&
		p.cache.now() < group.newestValueAt+policy.maxAge+monotonicTime(p.cache.options.StaleIfError)
}

// shouldRetryNotFound reports whether e, a 404, may be wrong, because other entries show that its column exists.
// If its row has no value, the row may not exist. Then only one of the row's 404s is retried, until that one yields a value.
func (p *Partition) shouldRetryNotFound(e *entry, policy freshnessPolicy) bool {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	row, now := e.row, p.cache.now()
	switch {
	case !p.hasValueIn(p.table.items.groups[e.digest.last], policy):
		return false
	case row == nil || p.hasValueIn(row, policy):
		return true
	case row.retryColumn != e.digest.last && now < row.retryColumnUntil:
		return false
	}
	row.retryColumn, row.retryColumnUntil = e.digest.last, now+p.cache.ttl/2
	return true
}
