package catalog

import (
	"reflect"
	"strings"
	"sync"
	"weak"

	"switchboard/graph"
)

// ConnectionList holds the connections of one provider response. It is safe for concurrent use.
type ConnectionList struct {
	*List[graph.Connection]
	FetchedAt graph.DateTime
	Snapshot  *Snapshot

	// All subscribers of a credential diff the same two lists, so the last result is cached.
	// It is weak because it refers to the previous list, which l must not retain.
	diffMu      sync.Mutex
	changedDiff weak.Pointer[cachedDiff] // omits unchanged connections
	fullDiff    weak.Pointer[cachedDiff] // includes them, for filters that depend on the fetch time
}

type cachedDiff struct {
	previous *ConnectionList
	pairs    []rowPair
}

// rowPair is one connection's rows in two lists.
type rowPair struct {
	before, after *row             // nil if that list lacks the connection
	connection    graph.Connection // from the newer list, unless only the older one has it
	changedFields []string
}

// Diff returns the changes from previous to l among the connections that match filter.
// A connection that starts or stops matching is reported as ADDED or REMOVED.
func (l *ConnectionList) Diff(previous *ConnectionList, filter Filter) []*graph.ConnectionChange {
	var changes []*graph.ConnectionChange
	for _, pair := range l.getRowPairs(previous, filter.DependsOnFetchTime()) {
		change := &graph.ConnectionChange{Connection: pair.connection}
		matchedBefore, matchesAfter := pair.before != nil && filter.matches(pair.before), pair.after != nil && filter.matches(pair.after)
		switch {
		case matchedBefore && matchesAfter && len(pair.changedFields) > 0:
			change.Kind, change.ChangedFields = graph.ChangeKindChanged, pair.changedFields
		case matchedBefore && !matchesAfter:
			change.Kind = graph.ChangeKindRemoved
		case !matchedBefore && matchesAfter:
			change.Kind = graph.ChangeKindAdded
		default:
			continue
		}
		if pair.before != nil {
			change.PreviousStatus = &pair.before.status
		}
		changes = append(changes, change)
	}
	return changes
}

// getRowPairs joins the rows of previous and l by key. The result does not depend on a filter, and must not be modified.
func (l *ConnectionList) getRowPairs(previous *ConnectionList, includeUnchanged bool) []rowPair {
	if l == previous {
		return nil
	}
	l.diffMu.Lock()
	defer l.diffMu.Unlock()
	cached := &l.changedDiff
	if includeUnchanged {
		cached = &l.fullDiff
	}
	if diff := cached.Value(); diff != nil && diff.previous == previous {
		return diff.pairs
	}

	unmatchedIndexes := make(map[string]int, len(previous.all.rows))
	for i, r := range previous.all.rows {
		unmatchedIndexes[r.key] = i
	}
	var pairs []rowPair
	for i, r := range l.all.rows {
		pair := rowPair{after: r, connection: l.all.nodes[i]}
		if j, existed := unmatchedIndexes[r.key]; existed {
			delete(unmatchedIndexes, r.key)
			pair.before, pair.changedFields = previous.all.rows[j], findChangedFields(previous.all.nodes[j], pair.connection)
			// searchText includes the service's name, which findChangedFields does not compare.
			if len(pair.changedFields) == 0 && pair.before.searchText == r.searchText && !includeUnchanged {
				continue
			}
		}
		pairs = append(pairs, pair)
	}
	for i, r := range previous.all.rows {
		if _, removed := unmatchedIndexes[r.key]; removed {
			pairs = append(pairs, rowPair{before: r, connection: previous.all.nodes[i]})
		}
	}
	*cached = weak.Make(&cachedDiff{previous, pairs})
	return pairs
}

var servicePointerType = reflect.TypeFor[*graph.Service]()

// findChangedFields returns the GraphQL names of the fields that differ, except for `service`.
func findChangedFields(previous, current graph.Connection) []string {
	before, after := reflect.ValueOf(previous).Elem(), reflect.ValueOf(current).Elem()
	var names []string
	for i := range after.NumField() {
		if a, b := before.Field(i), after.Field(i); b.Type() != servicePointerType && !reflect.DeepEqual(a.Addr().Interface(), b.Addr().Interface()) {
			name, _, _ := strings.Cut(after.Type().Field(i).Tag.Get("json"), ",")
			names = append(names, name)
		}
	}
	return names
}
