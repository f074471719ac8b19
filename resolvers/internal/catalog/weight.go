package catalog

import (
	"iter"
	"unsafe"

	"switchboard/graph"
)

// These are the retained bytes of each object, including its share of the indexes that are built on first use.
// They exclude strings and the Service's arena. TestByteCountsMatchTheHeap compares them with the heap.
const (
	rowBytes        = int(unsafe.Sizeof(row{}))
	serviceSetBytes = 2500
	serviceBytes    = int(unsafe.Sizeof(graph.Service{})) + rowBytes + 100
	offeringBytes   = int(unsafe.Sizeof(graph.Offering{})) + 16
	connectionBytes = int(unsafe.Sizeof(graph.ServiceConnection{})) + rowBytes + 150
	memberBytes     = int(unsafe.Sizeof(member{})) + len(digest{}) + 40 // with its element of Interner.locations
	dateTimeBytes   = int(unsafe.Sizeof(graph.DateTime{})) + 32
	stringBytes     = int(unsafe.Sizeof(""))
)

// weighService returns the bytes that service and its row r retain outside their arena.
func weighService(service *graph.Service, r *row) int {
	byteCount := serviceBytes + len(service.Key) + len(r.foldedName) + len(r.searchText) + offeringBytes*len(service.Offerings)
	for _, c := range service.Connections {
		// Its row has the case-folded name, and the search text of three names.
		byteCount += connectionBytes + len(c.Key) + 2*len(c.Name) + len(c.AccountName) + len(service.Name) + stringBytes*len(c.Capabilities)
	}
	return byteCount
}

// ByteCount returns the memory that only c retains, which excludes its segments.
func (c *Catalog) ByteCount() int {
	byteCount := c.private.byteCount + c.snapshotBytes
	for _, reference := range c.references {
		byteCount += int(unsafe.Sizeof(reference)) + 4*cap(reference.omittedIndexes)
	}
	return byteCount
}

// Segments returns the segments that c retains.
func (c *Catalog) Segments() iter.Seq[*Segment] {
	return func(yield func(*Segment) bool) {
		for _, reference := range c.references {
			if !yield(reference.Segment) {
				return
			}
		}
	}
}

// ByteCount returns the memory that s retains.
func (s *Segment) ByteCount() int { return s.byteCount + memberBytes*len(s.members) }
