package catalog

import (
	"crypto/sha256"
	"slices"
	"sort"
	"sync"

	"switchboard/graph"
	"switchboard/upstream/reason"
)

// serviceSet is services with unique ids, sorted by name.
type serviceSet struct {
	list      *List[*graph.Service]
	getIndex  func() *serviceIndex // built on first use
	byteCount int                  // of the models, rows and indexes
}

// serviceIndex maps ids to indexes in a serviceSet's list.
type serviceIndex struct {
	byID       map[string]int32
	byFoldedID map[string][]int32 // ascending; only for the services whose id changes when it is case-folded
}

// newServiceSet calls getService for each of inputs, and passes the input and its index in the list to setIndex.
func newServiceSet[Input any](inputs []Input, getService func(*Input) *reason.Service, setIndex func(*Input, int)) serviceSet {
	arena, nodeCount, byteCount := newStringArena(), 0, serviceSetBytes
	newRow := func(input *Input) row {
		s := getService(input)
		return row{NameKey: NewNameKey(s.Name, s.ID), status: parseStatus(s.Status), searchText: newSearchText(s.Name, s.ID), hasConnections: len(s.Connections) > 0}
	}
	list := newList(inputs, newRow, func(input *Input, r *row) *graph.Service {
		service := newService(*getService(input), arena)
		r.Name, r.key = service.Name, service.ID // The row must not retain the decoded strings.
		if r.foldedName == r.Name {
			r.foldedName = r.Name
		}
		setIndex(input, nodeCount)
		nodeCount, byteCount = nodeCount+1, byteCount+weighService(service, r)
		return service
	})
	return serviceSet{list, sync.OnceValue(func() *serviceIndex { return newServiceIndex(list.Nodes()) }), byteCount + arena.byteCount}
}

func newServiceIndex(services []*graph.Service) *serviceIndex {
	index := &serviceIndex{byID: make(map[string]int32, len(services)), byFoldedID: map[string][]int32{}}
	for i, service := range services {
		index.byID[service.ID] = int32(i)
		if folded := foldCase(service.ID); folded != service.ID {
			index.byFoldedID[folded] = append(index.byFoldedID[folded], int32(i))
		}
	}
	return index
}

// Segment holds the services with no connection that one response was the first to have. All credentials share it,
// so a Catalog may use it only through a segmentReference.
type Segment struct {
	serviceSet
	members []member // in the order of that response
	// batches[i] identifies the text of batchSize members from i*batchSize, with their separators. Hashing that is twice as fast
	// as hashing each member. It is zero if other services were between them.
	batches []fingerprint
	version uint64 // Interner.version after it was added

	digestsMu sync.Mutex
	digests   []digest // by index in members; each is zero until first used
}

const batchSize = 32

type digest = [sha256.Size]byte

// getDigest returns the SHA-256 of text, which is the JSON of a member. It computes that once.
func (s *Segment) getDigest(memberIndex int32, text []byte) *digest {
	s.digestsMu.Lock()
	defer s.digestsMu.Unlock()
	if s.digests == nil {
		s.digests = make([]digest, len(s.members))
	}
	d := &s.digests[memberIndex]
	if *d == (digest{}) {
		*d = sha256.Sum256(text)
	}
	return d
}

type member struct {
	fingerprint
	nodeIndex int32 // in Segment.list
}

// newSegment requires that items are decoded, and have unique ids. Their offsets are in body.
func newSegment(items []*item, body []byte) *Segment {
	members, indexes := make([]member, len(items)), make([]int, len(items))
	for i, it := range items {
		members[i].fingerprint, indexes[i] = it.fingerprint, i
	}
	getService := func(i *int) *reason.Service { return items[*i].decoded }
	return &Segment{serviceSet: newServiceSet(indexes, getService, func(i *int, nodeIndex int) { members[*i].nodeIndex = int32(nodeIndex) }), members: members, batches: newBatches(items, body)}
}

func newBatches(items []*item, body []byte) []fingerprint {
	batches := make([]fingerprint, len(items)/batchSize)
	for i := range batches {
		if first, last := items[i*batchSize], items[(i+1)*batchSize-1]; last.index-first.index == batchSize-1 {
			text := body[first.offset : last.offset+last.length]
			batches[i].length = len(text)
			batches[i].tag.compute(text)
		}
	}
	return batches
}

// segmentReference is the services of a Segment that one caller's response had.
type segmentReference struct {
	*Segment
	omittedIndexes []int32 // ascending indexes in Segment.list of the services that the response lacked
}

func (r *segmentReference) includes(nodeIndex int32) bool {
	_, isOmitted := slices.BinarySearch(r.omittedIndexes, nodeIndex)
	return !isOmitted
}

// mergeWith returns the services of r and of other, sorted by name. It copies runs of r, so it compares few names.
// It does not compute view.counts, which no page of services reports.
func (r *segmentReference) mergeWith(other view[*graph.Service]) view[*graph.Service] {
	all := &r.list.all
	merged := *newView[*graph.Service](len(other.rows) + len(all.rows) - len(r.omittedIndexes))
	omittedIndexes, start := r.omittedIndexes, 0
	appendIncluded := func(end int) {
		for start < end {
			runEnd, next := end, end
			if len(omittedIndexes) > 0 && int(omittedIndexes[0]) < end {
				runEnd, next, omittedIndexes = int(omittedIndexes[0]), int(omittedIndexes[0])+1, omittedIndexes[1:]
			}
			merged.nodes, merged.rows = append(merged.nodes, all.nodes[start:runEnd]...), append(merged.rows, all.rows[start:runEnd]...)
			start = next
		}
	}
	for i, otherRow := range other.rows {
		rest := all.rows[start:]
		appendIncluded(start + sort.Search(len(rest), func(j int) bool { return otherRow.Compare(&rest[j].NameKey) < 0 }))
		merged.nodes, merged.rows = append(merged.nodes, other.nodes[i]), append(merged.rows, otherRow)
	}
	appendIncluded(len(all.rows))
	return merged
}
