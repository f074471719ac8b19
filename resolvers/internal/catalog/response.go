package catalog

import (
	"bytes"
	"crypto/sha256"
	"hash/maphash"
	"io"
	"iter"
	"sync"

	"switchboard/internal/bom"
	"switchboard/upstream/reason"
	"switchboard/upstream/strictjson"
)

// Response is a validated body of Reason's connections call, split into its services. It is used by one goroutine at a time.
type Response struct {
	body  []byte
	items []item
	// internerVersion is Interner.version from before the items' sources were looked up.
	internerVersion uint64

	// These are retained only so that the next Response reuses their memory.
	buffer  bytes.Buffer
	idSlots []int32 // a hash table with linear probing, from fingerprint.idHash to 1 + an index in items
}

// item is one service in a Response.
type item struct {
	fingerprint // It has no tag if hasConnections is set.
	offset      int
	decoded     *reason.Service // nil if the service was recognized without decoding
	source      *Segment        // a segment that has the service; may be nil; after Interner.Build, the one that the Catalog uses
	memberIndex int32           // in source.members
	index       int32           // in Response.items; set by Interner.Build

	hasConnections bool
	isAssigned     bool // Interner.Build has chosen where the service's model is.
}

// maxPooledBufferBytes bounds the unreserved memory of a Parse whose body is waiting for its reservation.
const maxPooledBufferBytes = 8 << 20

// responsePool avoids allocating megabytes for each fetch, which would cost more CPU time than recognizing the services.
var responsePool = sync.Pool{New: func() any { return new(Response) }}

// Parse reads a response body. It accepts the same bodies as strictjson.Decode does for a reason.Catalog,
// but does not decode the services that in has already.
func (in *Interner) Parse(body io.Reader) (*Response, error) {
	r := responsePool.Get().(*Response)
	_, err := r.buffer.ReadFrom(body)
	if err == nil {
		r.body, r.internerVersion = bom.Decode(r.buffer.Bytes()), in.version.Load()
		r.items, err = strictjson.DecodeList(r.items, r.body, "services", (&parser{interner: in}).parseItem)
	}
	if err != nil {
		r.Release()
		return nil, err
	}
	return r, nil
}

// Release ends the use of r, and of the slices from r.Chunks. A Catalog does not refer to its Response.
func (r *Response) Release() {
	clear(r.items[:cap(r.items)])
	r.buffer.Reset()
	r.body = nil
	if r.buffer.Cap() <= maxPooledBufferBytes {
		responsePool.Put(r)
	}
}

// parser recognizes services. Responses usually list them in the same order, so it expects the one that followed
// the last recognized service in its segment. That gives the length to hash, with no scan for the service's end.
type parser struct {
	interner      *Interner
	segment       *Segment // has the last recognized service; may be nil
	expectedIndex int32    // in segment.members
	matchedCount  int      // the next services, which are in a batch that has matched
	// shouldScan is set if the last unexpected service was in a segment, as in a reordered list.
	// Finding the end of the next one is then cheaper than decoding it.
	shouldScan bool
	tag        tag // of the last text; a field, because its address escapes
}

func (p *parser) parseItem(element *strictjson.Element) (_ item, length int, err error) {
	if p.matchExpected(element.Text) {
		expected := &p.segment.members[p.expectedIndex]
		p.expectedIndex++
		return item{fingerprint: expected.fingerprint, offset: element.Offset, source: p.segment, memberIndex: p.expectedIndex - 1}, expected.length, nil
	}

	result := item{offset: element.Offset}
	if p.shouldScan {
		// Decode reports any syntax error below, unless it finds a more specific error first.
		if length, err = element.Skip(); err == nil && p.findSource(&result, element.Text[:length]) {
			return result, length, nil
		}
	}
	result.decoded = new(reason.Service)
	if length, err = element.Decode(result.decoded); err != nil {
		return result, 0, err
	}
	result.idHash, result.length, result.hasConnections = maphash.String(idSeed, result.decoded.ID), length, len(result.decoded.Connections) > 0
	p.shouldScan = !result.hasConnections && p.findSource(&result, element.Text[:length])
	return result, length, nil
}

// matchExpected reports whether text starts with the expected service. It is called once for each service.
func (p *parser) matchExpected(text []byte) bool {
	if p.matchedCount > 0 {
		p.matchedCount--
		return true
	}
	if p.segment == nil || int(p.expectedIndex) == len(p.segment.members) || !p.hasPrefix(text, &p.segment.members[p.expectedIndex].fingerprint) {
		return false
	}
	if i := int(p.expectedIndex); i%batchSize == 0 && i/batchSize < len(p.segment.batches) && p.hasPrefix(text, &p.segment.batches[i/batchSize]) {
		p.matchedCount = batchSize - 1
	}
	return true
}

// hasPrefix returns false for the zero fingerprint.
func (p *parser) hasPrefix(text []byte, prefix *fingerprint) bool {
	if prefix.length == 0 || prefix.length > len(text) {
		return false
	}
	p.tag.compute(text[:prefix.length])
	return p.tag == prefix.tag
}

// findSource sets the tag of result from text. If a segment has that service, it also sets the fingerprint and source.
func (p *parser) findSource(result *item, text []byte) (found bool) {
	p.tag.compute(text)
	result.tag = p.tag
	segment, index := p.interner.findService(result.tag)
	if segment != nil {
		result.fingerprint, result.source, result.memberIndex = segment.members[index].fingerprint, segment, index
		p.segment, p.expectedIndex = segment, index+1
	}
	return segment != nil
}

// findIDSlot returns the slot for idHash, which is 0 if no item in the table has that hash.
func (r *Response) findIDSlot(idHash uint64) *int32 {
	for i := idHash; ; i++ {
		if slot := &r.idSlots[i&uint64(len(r.idSlots)-1)]; *slot == 0 || r.items[*slot-1].idHash == idHash {
			return slot
		}
	}
}

// decodeItem returns the service of it, and decodes it if Parse did not.
func (r *Response) decodeItem(it *item, element *strictjson.Element) *reason.Service {
	if it.decoded == nil {
		it.decoded, element.Text = new(reason.Service), r.body[it.offset:]
		if _, err := element.Decode(it.decoded); err != nil {
			panic("catalog: a service with the tag of a valid one is invalid: " + err.Error())
		}
	}
	return it.decoded
}

const (
	meanChunkItemCount = 64
	minChunkBytes      = 2 << 10 // A shorter run of services is not worth storing separately.
)

// Chunks splits the body into consecutive parts. A run of services that are in segments has a digest of its content,
// which is the same in every process. The text between such runs has a nil digest. It must follow Interner.Build.
//
// Runs end at services that are chosen by their own digests (content-defined chunking), so adding, removing or
// connecting one service changes only the run that has it.
func (r *Response) Chunks() iter.Seq2[[]byte, []byte] {
	return func(yield func(text, digest []byte) bool) {
		hash, yieldedOffset, firstIndex := sha256.New(), 0, 0
		for i := range r.items {
			it := &r.items[i]
			if it.source == nil {
				firstIndex = i + 1
				continue
			}
			digest := it.source.getDigest(it.memberIndex, r.body[it.offset:][:it.length])
			hash.Write(digest[:])
			if digest[0]%meanChunkItemCount != 0 && i+1 < len(r.items) && r.items[i+1].source != nil {
				continue
			}
			if start, end := r.items[firstIndex].offset, it.offset+it.length; end-start >= minChunkBytes {
				if !yield(r.body[yieldedOffset:start], nil) || !yield(r.body[start:end], hash.Sum(nil)) {
					return
				}
				yieldedOffset = end
			}
			hash.Reset()
			firstIndex = i + 1
		}
		yield(r.body[yieldedOffset:], nil)
	}
}
