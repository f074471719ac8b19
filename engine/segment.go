package engine

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"reflect"
	"slices"
	"strconv"
	"unsafe"
)

const (
	// An item ends its segment with a probability of 1/meanSegmentLength, which depends only on the item's address. So two
	// lists that differ in a few items, as two callers' catalogs do, have most of their segments in common.
	meanSegmentLength = 8
	maxSegmentModels  = 256
)

// selectionDigest is equal for two lists, in any plans, if the same models give them the same JSON.
type selectionDigest [sha256.Size]byte

// segment is consecutive items of a list, and the unit of the encodingCache. Its JSON depends only on selection and models.
type segment struct {
	selection *selectionDigest
	// models has the address of each item, followed by those of the values that the resolvers beneath it returned. nil is null.
	models    []*byte
	hash      uint64
	hasErrors bool // from a resolver
	end       int  // the index after its last item
	nextCall  int  // writer.next after its last item
}

// markCacheableLists sets value.selection on the outermost lists, at or beneath v, whose segments can be cached.
func (c *encodingCache) markCacheableLists(v *value) {
	if v.item != nil {
		if v.item.objects != nil && c.isCacheable(v.item) {
			v.selection = new(selectionDigest(sha256.Sum256(appendSelection(nil, v.item))))
		} else {
			c.markCacheableLists(v.item)
		}
	}
	for _, o := range v.objects {
		for i := range o.fields {
			if child := o.fields[i].value; child != nil {
				c.markCacheableLists(child)
			}
		}
	}
}

// isCacheable reports whether the JSON of v depends only on the models that segment.addModel collects.
func (c *encodingCache) isCacheable(v *value) bool {
	if v.item != nil {
		return c.isCacheable(v.item)
	}
	for _, o := range v.objects {
		if !slices.Contains(c.immutableTypes, o.typeName) {
			return false
		}
		for i := range o.fields {
			switch f := &o.fields[i]; {
			case f.leaves != nil:
			case f.isGroup(), f.get != nil && f.value.hasResolvers, f.resolve != nil && f.value.objects == nil, !c.isCacheable(f.value):
				return false
			}
		}
	}
	return true
}

// appendSelection appends all that determines the JSON of v. That excludes arguments, which affect only the resolvers' values.
func appendSelection(text []byte, v *value) []byte {
	text = strconv.AppendBool(append(text, '('), v.nullable)
	if v.item != nil {
		text = appendSelection(text, v.item)
	}
	for _, o := range v.objects {
		text = append(append(text, ' '), o.typeName...)
		for i := range o.fields {
			f := &o.fields[i]
			for _, leaf := range f.leaves {
				text = strconv.AppendInt(append(text, leaf.Key.Text...), int64(leaf.Number), 10)
			}
			if f.value != nil {
				text = appendSelection(append(append(text, f.key.Text...), f.value.node.Name...), f.value)
			}
		}
	}
	return append(text, ')')
}

// collectSegment fills in w.segment with the items of list from index start on.
func (w *writer) collectSegment(v *value, list any, start, length int) *segment {
	s := w.segment
	clear(s.models) // Execution.Close clears only the last segment's.
	s.selection, s.models, s.hash = v.selection, s.models[:0], binary.LittleEndian.Uint64(v.selection[:])
	s.hasErrors, s.end, s.nextCall = false, start, w.next
	for isLast := false; !isLast; {
		index := len(s.models)
		s.nextCall = s.addModel(v.item, v.list.At(list, s.end), w.calls, s.nextCall)
		s.end++
		isLast = s.end == length || len(s.models) >= maxSegmentModels || hashAddress(0, s.models[index])%meanSegmentLength == 0
	}
	return s
}

// addModel adds data and the values of its calls, which start at index firstCall. It returns the index after those calls.
func (s *segment) addModel(v *value, data any, calls []call, firstCall int) int {
	var model *byte
	if data != nil {
		model = (*byte)(reflect.ValueOf(data).UnsafePointer())
	}
	s.models, s.hash = append(s.models, model), hashAddress(s.hash, model)
	if data == nil || !v.hasResolvers {
		return firstCall
	}
	end := firstCall + v.selectObject(data).callCount
	for i := firstCall; i < end; i++ {
		c := &calls[i]
		s.hasErrors = s.hasErrors || c.err != nil
		s.addModel(c.field.value, c.data, calls, c.first)
	}
	return end
}

// hashAddress folds a 128-bit product, as wyhash does.
func hashAddress(seed uint64, model *byte) uint64 {
	high, low := bits.Mul64(seed^uint64(uintptr(unsafe.Pointer(model)))^0xa0761d6478bd642f, 0xe7037ed1a0b428db)
	return high ^ low
}

// completeSegments is completeItems for all of a list whose selection is set. It copies the segments that are cached.
func (w *writer) completeSegments(out []byte, v *value, list any) (_ []byte, allOK bool) {
	allOK = true
	for start, length := 0, v.list.Len(list); start < length; start = w.segment.end {
		if start > 0 {
			out = append(out, ',')
		}
		s := w.collectSegment(v, list, start, length)
		// Past the field limit, completeItems decides which limit is exceeded first.
		if e := w.encodings.find(s); e != nil && !s.hasErrors && w.fields+e.fieldCount <= w.limits.Fields {
			w.fields, w.next = w.fields+e.fieldCount, s.nextCall
			out = w.appendOrMeasure(out, e.json)
			continue
		}
		offset, fieldCount, errorCount := len(out), w.fields, len(w.errors)
		var ok bool
		out, ok = w.completeItems(out, v, list, start, s.end)
		if allOK = allOK && ok; !s.hasErrors && len(w.errors) == errorCount && !w.measuring {
			w.encodings.offer(s, out[offset:], w.fields-fieldCount)
		}
	}
	return out, allOK
}

// appendOrMeasure only counts json if the response exceeds the buffer.
func (w *writer) appendOrMeasure(out, json []byte) []byte {
	if w.measuring || len(out)+len(json) > w.bufferCapacity {
		w.discarded += len(json)
		return w.discard(out)
	}
	return append(out, json...)
}
