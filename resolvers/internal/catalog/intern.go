package catalog

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math/bits"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"switchboard/upstream/reason"
	"switchboard/upstream/strictjson"
)

const (
	// maxReusedSegments bounds the segments that a lookup or a merge visits. A Catalog that would reuse more keeps
	// only the larger half, and the services of the others are compacted into its new segment.
	maxReusedSegments = 8
	// maxCandidateSegments bounds the segments that are compared with one Response.
	maxCandidateSegments = 32
	// maxBuildRetries bounds how often Build starts again because a concurrent Build has interned the same services.
	maxBuildRetries = 2
)

// Interner builds catalogs that share the models of their services with no connection. It refers to those weakly,
// so a Segment is freed with its last Catalog. The zero value is ready to use, and is safe for concurrent use.
type Interner struct {
	mu        sync.RWMutex
	locations map[uint64]location // by getIndexKey; a service that is in several segments has the newest
	version   atomic.Uint64       // the number of segments added; written under mu
}

type location struct {
	segment     weak.Pointer[Segment]
	memberIndex int32
}

func getIndexKey(t tag) uint64 { return binary.LittleEndian.Uint64(t[:]) }

// findService returns a segment that has the service with tag t, or nil.
func (in *Interner) findService(t tag) (_ *Segment, memberIndex int32) {
	in.mu.RLock()
	defer in.mu.RUnlock()
	return in.findServiceLocked(t)
}

func (in *Interner) findServiceLocked(t tag) (_ *Segment, memberIndex int32) {
	found := in.locations[getIndexKey(t)]
	if segment := found.segment.Value(); segment != nil && segment.members[found.memberIndex].tag == t {
		return segment, found.memberIndex
	}
	return nil, 0
}

// Build returns the Catalog of r, whose results equal those of New for the same body.
func (in *Interner) Build(r *Response, fetchedAt time.Time) *Catalog {
	element := new(strictjson.Element)
	for retryCount := 0; ; retryCount++ {
		version := in.version.Load()
		private := r.assignPrivateItems()
		references := r.assignSegments(in.listCandidates(r))

		var remaining []*item
		for i := range r.items {
			if it := &r.items[i]; !it.isAssigned {
				r.decodeItem(it, element)
				remaining = append(remaining, it)
			}
		}
		if len(remaining) > 0 {
			segment := newSegment(remaining, r.body)
			if !in.addSegment(segment, version, retryCount == maxBuildRetries) {
				continue
			}
			references = append(references, segmentReference{Segment: segment})
			for i, it := range remaining {
				it.source, it.memberIndex = segment, int32(i)
			}
		}

		payload := reason.Catalog{Services: make([]reason.Service, len(private))}
		for i, it := range private {
			payload.Services[i], it.source = *r.decodeItem(it, element), nil
		}
		c := newCatalog(&payload, fetchedAt, r.compressItems(private))
		// listServices merges in this order, so it copies the largest segment only once.
		slices.SortFunc(references, func(a, b segmentReference) int { return len(a.members) - len(b.members) })
		c.references = references
		return c
	}
}

// assignPrivateItems returns, in order, the services that are not shared: those with a connection, and those whose id
// occurs twice, which must be merged. It marks all others as unassigned, and fills r.idSlots.
func (r *Response) assignPrivateItems() (private []*item) {
	slotCount := 2 << bits.Len(uint(len(r.items)))
	r.idSlots = append(r.idSlots[:0], make([]int32, slotCount)...)
	for i := range r.items {
		it := &r.items[i]
		it.index, it.isAssigned = int32(i), it.hasConnections
		slot := r.findIDSlot(it.idHash)
		if *slot != 0 {
			it.isAssigned, r.items[*slot-1].isAssigned = true, true
		}
		*slot = int32(i + 1)
	}
	for i := range r.items {
		if r.items[i].isAssigned {
			private = append(private, &r.items[i])
		}
	}
	return private
}

// listCandidates returns the segments that are the sources of the most unassigned items of r, the largest first.
func (in *Interner) listCandidates(r *Response) []*Segment {
	itemCounts := map[*Segment]int{}
	var runSource *Segment // Consecutive items usually have one source, so they are counted in runs.
	runLength := 0
	in.mu.RLock()
	hasNewSegments := in.version.Load() != r.internerVersion
	for i := range r.items {
		it := &r.items[i]
		if it.isAssigned {
			continue
		}
		if hasNewSegments && it.decoded != nil {
			it.source, it.memberIndex = in.findServiceLocked(it.tag)
		}
		if it.source != runSource {
			itemCounts[runSource] += runLength
			runSource, runLength = it.source, 0
		}
		runLength++
	}
	in.mu.RUnlock()
	itemCounts[runSource] += runLength
	delete(itemCounts, nil)
	candidates := slices.SortedFunc(maps.Keys(itemCounts), func(a, b *Segment) int {
		return cmp.Or(itemCounts[b]-itemCounts[a], cmp.Compare(b.version, a.version))
	})
	candidates = candidates[:min(len(candidates), maxCandidateSegments)]
	slices.SortStableFunc(candidates, func(a, b *Segment) int { return len(b.members) - len(a.members) })
	return candidates
}

// assignSegments assigns items to each candidate of which r uses at least half.
// A Catalog therefore retains at most twice the number of its own services.
func (r *Response) assignSegments(candidates []*Segment) (references []segmentReference) {
	for _, segment := range candidates {
		reference := segmentReference{Segment: segment}
		for i := range segment.members {
			m := &segment.members[i]
			if it := r.findItem(m); it != nil && !it.isAssigned {
				it.isAssigned, it.source, it.memberIndex = true, segment, int32(i)
			} else {
				reference.omittedIndexes = append(reference.omittedIndexes, m.nodeIndex)
			}
		}
		slices.Sort(reference.omittedIndexes)
		if 2*len(reference.omittedIndexes) > len(segment.members) {
			r.unassignItems(reference)
			continue
		}
		if references = append(references, reference); len(references) > maxReusedSegments {
			r.unassignItems(references[maxReusedSegments/2:]...)
			return slices.Clone(references[:maxReusedSegments/2])
		}
	}
	return references
}

// findItem returns the item that equals m, or nil.
func (r *Response) findItem(m *member) *item {
	if slot := *r.findIDSlot(m.idHash); slot != 0 && r.items[slot-1].tag == m.tag {
		return &r.items[slot-1]
	}
	return nil
}

func (r *Response) unassignItems(references ...segmentReference) {
	for _, reference := range references {
		for i := range reference.members {
			if m := &reference.members[i]; reference.includes(m.nodeIndex) {
				r.findItem(m).isAssigned = false
			}
		}
	}
}

// addSegment makes the services of segment available to later responses. Unless isForced, it refuses if segments added
// after sinceVersion have most of them: callers that arrive together would otherwise each retain a copy of the catalog.
func (in *Interner) addSegment(segment *Segment, sinceVersion uint64, isForced bool) (isAdded bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !isForced && in.version.Load() != sinceVersion {
		redundantCount := 0
		for i := range segment.members {
			if other, _ := in.findServiceLocked(segment.members[i].tag); other != nil && other.version > sinceVersion {
				redundantCount++
			}
		}
		if 2*redundantCount > len(segment.members) {
			return false
		}
	}
	if in.locations == nil {
		in.locations = make(map[uint64]location, len(segment.members))
	}
	segment.version = in.version.Add(1)
	pointer := weak.Make(segment)
	for i := range segment.members {
		in.locations[getIndexKey(segment.members[i].tag)] = location{pointer, int32(i)}
	}
	runtime.AddCleanup(segment, func(members []member) { in.removeSegment(pointer, members) }, segment.members)
	return true
}

// removeSegment runs after the segment has been garbage collected.
func (in *Interner) removeSegment(pointer weak.Pointer[Segment], members []member) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for i := range members {
		if key := getIndexKey(members[i].tag); in.locations[key].segment == pointer {
			delete(in.locations, key)
		}
	}
	if len(in.locations) == 0 {
		in.locations = nil // A map never shrinks.
	}
}
