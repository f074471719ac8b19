// Package catalog builds immutable, sorted lists of graph models from provider responses, and filters, pages and diffs them.
// It does no I/O, and has no knowledge of callers or of the cache.
//
// Interner.Parse and Interner.Build build Reason's services, and NewAccount builds TurnZero's connections. Pager.Page returns
// one page of one or more lists, and ConnectionList.Diff returns the changes since an earlier list.
//
// # Terms
//
//	node    a graph model in a List: a service or a connection
//	row     the precomputed values by which one node is filtered and sorted
//	view    the nodes of a List that match one Filter, in one order
//	cursor  an encoded sort position, which stays valid if its node is removed
//	segment the services with no connection that one response was the first to have, which all credentials share
//
// # Invariants
//
//   - All requests of a credential share a List and its nodes, so neither is modified after it is built.
//     Indexes, views and diffs are computed on first use and then cached.
//   - A Catalog includes a segment's service only if its own response had the same JSON (fingerprint.go). No result, count or
//     charge depends on the segment's other services, or on which segments exist. A service with a connection is in no segment.
//   - Keys are unique within a List. Duplicates in a provider's response are merged before it is built.
//   - Clients store cursors and keys, so their formats and the order of names must not change.
//   - Time conditions are relative to the fetch time, so a Filter always selects the same nodes of a given List.
//
// # Lock order
//
// List.viewsMu, ConnectionList.diffMu, Catalog.mergedMu, Segment.digestsMu and Interner.mu are leaf locks: no other lock
// is acquired, and no callback is called, while one is held.
// Snapshot.mu, and then restoreMu, are held while a list is rebuilt.
package catalog

import (
	"slices"
	"strings"
	"sync"
	"weak"

	"switchboard/graph"
)

// maxCachedViews is the number of filtered views that a List caches, so that paging or polling with one filter scans it once.
const maxCachedViews = 4

// List holds the nodes of one provider response. It is safe for concurrent use.
type List[T any] struct {
	all             view[T]        // sorted by name
	invalidTimeRows []*row         // the rows of all that have an invalid timestamp
	indexesByKey    func() []int32 // indexes in all, sorted by key; a map would be 6% of a caller's memory

	// Views are weak, since they are cheap to rebuild after a garbage collection. A List's weight then need not include them.
	viewsMu  sync.Mutex
	sorted   [orderCount]weak.Pointer[view[T]] // unfiltered; unused for byName
	filtered []filteredView[T]                 // newest first; at most maxCachedViews
}

type filteredView[T any] struct {
	filter filterKey
	order  order
	view   weak.Pointer[view[T]]
}

// row holds the values by which one node is filtered and sorted.
type row struct {
	NameKey
	status     graph.ConnectionStatus
	searchText string // from newSearchText

	expiry, lastSuccess timestampKey
	renewal             timeState
	hasConnections      bool                     // set only for a service
	connection          *graph.ServiceConnection // nil if the node has another type
}

// hasInvalidTime must check every timestamp field of row.
func (r *row) hasInvalidTime() bool {
	return r.expiry.state == timeInvalid || r.lastSuccess.state == timeInvalid || r.renewal == timeInvalid
}

// view is a sorted sequence of nodes. rows[i] describes nodes[i].
type view[T any] struct {
	nodes  []T
	rows   []*row
	counts graph.StatusCounts
}

func newView[T any](capacity int) *view[T] {
	return &view[T]{nodes: make([]T, 0, capacity), rows: make([]*row, 0, capacity)}
}

func (v *view[T]) appendNode(node T, r *row) {
	v.nodes, v.rows = append(v.nodes, node), append(v.rows, r)
	switch r.status {
	case graph.ConnectionStatusConnected:
		v.counts.Connected++
	case graph.ConnectionStatusNeedsAttention:
		v.counts.NeedsAttention++
	case graph.ConnectionStatusNotConnected:
		v.counts.NotConnected++
	default:
		v.counts.Unknown++
	}
}

// newList sorts inputs by name and then calls newNode for each, so that nodes are allocated in the order in which
// responses read them. That reduces the time to write a list that exceeds the CPU cache by a third.
func newList[Input, T any](inputs []Input, newRow func(*Input) row, newNode func(*Input, *row) T) *List[T] {
	rows, indexes := make([]row, len(inputs)), make([]int32, len(inputs))
	for i := range inputs {
		rows[i], indexes[i] = newRow(&inputs[i]), int32(i)
	}
	slices.SortFunc(indexes, func(a, b int32) int { return rows[a].Compare(&rows[b].NameKey) })
	l := newSortedList(*newView[T](len(inputs)))
	for _, i := range indexes {
		r := &rows[i]
		l.all.appendNode(newNode(&inputs[i], r), r)
		if r.hasInvalidTime() {
			l.invalidTimeRows = append(l.invalidTimeRows, r)
		}
	}
	return l
}

// newSortedList requires that all is sorted by name, and has no invalid timestamp.
func newSortedList[T any](all view[T]) *List[T] {
	l := &List[T]{all: all}
	l.indexesByKey = sync.OnceValue(func() []int32 {
		indexes := make([]int32, len(l.all.rows))
		for i := range indexes {
			indexes[i] = int32(i)
		}
		slices.SortFunc(indexes, func(a, b int32) int { return strings.Compare(l.all.rows[a].key, l.all.rows[b].key) })
		return indexes
	})
	return l
}

// Nodes returns all nodes, sorted by name. The caller must not modify the slice.
func (l *List[T]) Nodes() []T { return l.all.nodes }

// FindNode returns the node with exactly this key, or the zero value.
func (l *List[T]) FindNode(key string) (node T) {
	indexes := l.indexesByKey()
	if i, found := slices.BinarySearchFunc(indexes, key, func(i int32, key string) int { return strings.Compare(l.all.rows[i].key, key) }); found {
		return l.all.nodes[indexes[i]]
	}
	return node
}

// getView returns the nodes that match f, in order o. It filters a cached sorted view, so a new filter costs a scan but no sort.
func (l *List[T]) getView(f Filter, o order) *view[T] {
	l.viewsMu.Lock()
	defer l.viewsMu.Unlock()
	for _, cached := range l.filtered {
		if cached.filter == f.filterKey && cached.order == o {
			if matches := cached.view.Value(); matches != nil {
				return matches
			}
		}
	}
	all := &l.all
	if o != byName {
		if all = l.sorted[o].Value(); all == nil {
			all = l.all.sortBy(o)
			l.sorted[o] = weak.Make(all)
		}
	}
	if f.matchesAll() {
		return all
	}
	indexes := make([]int32, 0, len(all.rows)) // collected first, so that the view is allocated at its final size
	for i, r := range all.rows {
		if f.matches(r) {
			indexes = append(indexes, int32(i))
		}
	}
	matches := newView[T](len(indexes))
	for _, i := range indexes {
		matches.appendNode(all.nodes[i], all.rows[i])
	}
	l.filtered = slices.Insert(l.filtered[:min(len(l.filtered), maxCachedViews-1)], 0, filteredView[T]{f.filterKey, o, weak.Make(matches)})
	return matches
}

// CountUndecided returns the number of nodes that f omits only because a timestamp that it tests is invalid.
func (l *List[T]) CountUndecided(f Filter, charge ChargeFunc) (int, error) {
	if f.matchesAll() {
		return 0, nil
	}
	return l.countInvalidTimeRows(charge, func(r *row) bool { return f.evaluate(r) == undecided })
}

// CountMisordered returns the number of nodes that match f, but whose timestamp for the order of args is invalid.
func (l *List[T]) CountMisordered(f Filter, args PageArgs, charge ChargeFunc) (int, error) {
	if args.order != byExpiry && args.order != byLastSuccess {
		return 0, nil
	}
	return l.countInvalidTimeRows(charge, func(r *row) bool { return args.order.getSortKey(r) == sortKeysByState[timeInvalid] && f.matches(r) })
}

func (l *List[T]) countInvalidTimeRows(charge ChargeFunc, isAffected func(*row) bool) (count int, err error) {
	if len(l.invalidTimeRows) == 0 {
		return 0, nil
	}
	if err := charge(len(l.invalidTimeRows)); err != nil {
		return 0, err
	}
	for _, r := range l.invalidTimeRows {
		if isAffected(r) {
			count++
		}
	}
	return count, nil
}
