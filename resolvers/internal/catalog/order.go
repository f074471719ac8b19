package catalog

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"switchboard/graph"
)

// NameKey sorts by case-folded name, then by Name, then by a unique key.
type NameKey struct{ foldedName, Name, key string }

// NewNameKey returns the NameKey for name. key breaks ties between equal names.
func NewNameKey(name, key string) NameKey { return NameKey{foldCase(name), name, key} }

// Compare returns -1, 0 or +1, as cmp.Compare does.
func (k *NameKey) Compare(other *NameKey) int {
	if result := strings.Compare(k.foldedName, other.foldedName); result != 0 {
		return result
	}
	if result := strings.Compare(k.Name, other.Name); result != 0 {
		return result
	}
	return strings.Compare(k.key, other.key)
}

// order is a graph.ConnectionOrder as an array index. Rows are sorted by the order's sortKey, and then by NameKey.
type order int8

const (
	byName order = iota // All rows have the zero sortKey.
	byStatus
	byExpiry
	byLastSuccess
	orderCount
)

var orderEnums = [orderCount]graph.ConnectionOrder{
	byName:        graph.ConnectionOrderName,
	byStatus:      graph.ConnectionOrderStatus,
	byExpiry:      graph.ConnectionOrderExpiresAt,
	byLastSuccess: graph.ConnectionOrderLastSuccess,
}

// newOrder returns -1 for an unknown value.
func newOrder(value graph.ConnectionOrder) order { return order(slices.Index(orderEnums[:], value)) }

// sortKey is an index in graph.StatusesByUrgency, or a time in Unix seconds and nanoseconds.
// Cursors contain one, so it must not depend on when the list was fetched.
type sortKey struct{ major, minor int64 }

// sortKeysByState holds the sort keys of timestamps that have no value.
var sortKeysByState = [...]sortKey{
	timeNull:         {major: math.MinInt64},
	timeInvalid:      {major: math.MaxInt64 - 1},
	timeInapplicable: {major: math.MaxInt64},
}

func (k sortKey) compare(other sortKey) int {
	return cmp.Or(cmp.Compare(k.major, other.major), cmp.Compare(k.minor, other.minor))
}

func (o order) getSortKey(r *row) sortKey {
	switch o {
	case byStatus:
		return sortKey{major: int64(slices.Index(graph.StatusesByUrgency, r.status))}
	case byExpiry:
		return r.expiry.sortKey()
	case byLastSuccess:
		return r.lastSuccess.sortKey()
	default:
		return sortKey{}
	}
}

func (o order) compareRows(a, b *row) int {
	if o != byName {
		if result := o.getSortKey(a).compare(o.getSortKey(b)); result != 0 {
			return result
		}
	}
	return a.Compare(&b.NameKey)
}

// sortBy returns a copy of v in order o. v must be sorted by name: ties are broken by index, which avoids comparing names.
func (v *view[T]) sortBy(o order) *view[T] {
	type item struct {
		key   sortKey
		index int
	}
	items := make([]item, len(v.rows))
	for i, r := range v.rows {
		items[i] = item{o.getSortKey(r), i}
	}
	slices.SortFunc(items, func(a, b item) int { return cmp.Or(a.key.compare(b.key), a.index-b.index) })
	sorted := newView[T](len(items))
	for _, item := range items {
		sorted.appendNode(v.nodes[item.index], v.rows[item.index])
	}
	return sorted
}
