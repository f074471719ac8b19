package catalog

import (
	"encoding/base64"
	"encoding/json/v2"
	"sort"
	"strconv"
	"strings"

	"switchboard/graph"
	"switchboard/graph/binding"
)

// PageArgs are the validated sorting and paging arguments of a field. The zero value selects all nodes, by name.
type PageArgs struct {
	First *int    // nil for no limit
	After *Cursor // nil for the first page

	listName string // written into each cursor, so that other lists reject it
	order    order
}

// ParsePageArgs validates the arguments of the list called listName. A blank after is the same as none.
func ParsePageArgs(listName string, orderBy graph.ConnectionOrder, first *int, after *string) (PageArgs, error) {
	args := PageArgs{listName: listName, order: newOrder(orderBy), First: first}
	if first != nil && *first < 0 {
		return args, graph.Errorf(graph.CodeBadUserInput, "`first` is %d, but must be 0 or more.", *first)
	}
	if after == nil || strings.TrimSpace(*after) == "" {
		return args, nil
	}
	cursor, err := parseCursor(listName, args.order, strings.TrimSpace(*after))
	args.After = &cursor
	return args, err
}

// EncodeCursor returns the cursor for key, in a list that is sorted by name.
func (a *PageArgs) EncodeCursor(key NameKey) string { return Cursor{NameKey: key}.encode(a.listName) }

// Page is one page of one or more lists.
type Page[T any] struct {
	Nodes      []T
	Cursors    graph.Cursors  // nil if Nodes is empty
	Info       graph.PageInfo // without StartCursor and EndCursor, which the caller encodes if they are selected
	TotalCount int
	Counts     graph.StatusCounts
}

// ChargeFunc is called before rowCount rows are scanned. An error cancels the scan.
type ChargeFunc func(rowCount int) error

// Pager builds the pages of one response. It retains the views that the response has been charged for, so that
// repeating a filter costs neither a charge nor a scan. The zero value is ready to use, by one goroutine at a time.
type Pager struct {
	views map[viewKey]any // Each value is a *view[T].
}

type viewKey struct {
	list   any // a *List[T]
	filter filterKey
	order  order
}

// Page merges the nodes of lists that match filter, and returns those that args selects.
// If the views are cached, it takes time proportional to the size of the page.
func (p *Pager) Page[T any](filter Filter, args PageArgs, charge ChargeFunc, lists ...*List[T]) (page Page[T], _ error) {
	tails := make([]view[T], 0, 2) // the non-empty parts of the views that follow args.After
	remainingCount := 0
	for _, list := range lists {
		v, err := p.getView(list, filter, args.order, charge)
		if err != nil {
			return page, err
		}
		page.TotalCount += len(v.rows)
		page.Counts.Connected += v.counts.Connected
		page.Counts.NeedsAttention += v.counts.NeedsAttention
		page.Counts.NotConnected += v.counts.NotConnected
		page.Counts.Unknown += v.counts.Unknown
		start := 0
		if args.After != nil {
			start = sort.Search(len(v.rows), func(i int) bool { return args.After.precedes(v.rows[i]) })
		}
		if start < len(v.rows) {
			tails = append(tails, view[T]{nodes: v.nodes[start:], rows: v.rows[start:]})
			remainingCount += len(v.rows) - start
		}
	}
	size := remainingCount
	if args.First != nil {
		size = min(size, *args.First)
	}
	page.Info.HasPreviousPage, page.Info.HasNextPage = remainingCount < page.TotalCount, size < remainingCount
	if size == 0 {
		return page, nil
	}

	merged := tails[0]
	if len(tails) > 1 {
		if err := charge(size); err != nil {
			return page, err
		}
		merged = mergeViews(tails, args.order, size)
	}
	rows, o, listName := merged.rows, args.order, args.listName
	page.Nodes = merged.nodes[:size:size]
	page.Cursors = func(i int) string { return Cursor{o, o.getSortKey(rows[i]), rows[i].NameKey}.encode(listName) }
	return page, nil
}

// getView charges once for each list, filter and order. It charges even if list has the view cached,
// so that the cost of an operation does not depend on earlier requests.
func (p *Pager) getView[T any](list *List[T], f Filter, o order, charge ChargeFunc) (*view[T], error) {
	if f.matchesAll() && o == byName {
		return &list.all, nil
	}
	key := viewKey{list, f.filterKey, o}
	if p.views[key] == nil {
		if err := charge(len(list.all.rows)); err != nil {
			return nil, err
		}
		if p.views == nil {
			p.views = map[viewKey]any{}
		}
		p.views[key] = list.getView(f, o)
	}
	return p.views[key].(*view[T]), nil
}

// mergeViews removes the first size nodes, in order o, from views and returns them.
func mergeViews[T any](views []view[T], o order, size int) view[T] {
	merged := view[T]{nodes: make([]T, size), rows: make([]*row, size)}
	for i := range size {
		var next *view[T]
		for j := range views {
			if v := &views[j]; len(v.rows) > 0 && (next == nil || o.compareRows(v.rows[0], next.rows[0]) < 0) {
				next = v
			}
		}
		merged.nodes[i], merged.rows[i] = next.nodes[0], next.rows[0]
		next.nodes, next.rows = next.nodes[1:], next.rows[1:]
	}
	return merged
}

// Cursor is a position in a sorted list. It stays valid if the node at that position is removed.
//
// It is encoded as a JSON array of strings in unpadded base64url: [listName, name, key] for the order NAME,
// and [listName, name, key, order, sortKey.major, sortKey.minor] for the others.
type Cursor struct {
	order   order
	sortKey sortKey
	NameKey
}

func (c *Cursor) precedes(r *row) bool {
	if result := c.sortKey.compare(c.order.getSortKey(r)); result != 0 {
		return result < 0
	}
	return c.Compare(&r.NameKey) < 0
}

func (c Cursor) encode(listName string) string {
	text := binding.AppendString(append(make([]byte, 0, 192), '['), listName)
	text = binding.AppendString(append(text, ','), c.Name)
	text = binding.AppendString(append(text, ','), c.key)
	if c.order != byName {
		text = binding.AppendName(append(text, ','), string(orderEnums[c.order]))
		text = strconv.AppendInt(append(text, `,"`...), c.sortKey.major, 10)
		text = append(strconv.AppendInt(append(text, `","`...), c.sortKey.minor, 10), '"')
	}
	return string(base64.RawURLEncoding.AppendEncode(make([]byte, 0, 256), append(text, ']')))
}

func parseCursor(listName string, expectedOrder order, text string) (Cursor, error) {
	c, ok := decodeCursor(listName, text)
	switch {
	case !ok:
		return c, graph.NewInputError("cursor", text, "is not from this list", "Set `after` to the `endCursor` of an earlier page")
	case c.order != expectedOrder:
		return c, graph.NewInputError("cursor", text, "is from the order "+string(orderEnums[c.order])+", not "+string(orderEnums[expectedOrder]),
			"Use the same `orderBy` for every page, or omit `after` to get the first page")
	}
	return c, nil
}

func decodeCursor(listName, text string) (c Cursor, ok bool) {
	var parts []string
	decoded, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || json.Unmarshal(decoded, &parts) != nil || len(parts) != 3 && len(parts) != 6 || parts[0] != listName {
		return c, false
	}
	c.NameKey = NewNameKey(parts[1], parts[2])
	if len(parts) == 3 {
		return c, true
	}
	major, majorErr := strconv.ParseInt(parts[4], 10, 64)
	minor, minorErr := strconv.ParseInt(parts[5], 10, 64)
	c.order, c.sortKey = newOrder(graph.ParseEnum(parts[3], orderEnums[:])), sortKey{major, minor}
	return c, c.order > byName && majorErr == nil && minorErr == nil
}
