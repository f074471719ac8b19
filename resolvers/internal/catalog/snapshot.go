package catalog

import (
	"bytes"
	"io"
	"sync"
	"time"
	"unsafe"
	"weak"

	"github.com/klauspost/compress/zstd"

	"switchboard/graph"
	"switchboard/upstream/reason"
	"switchboard/upstream/strictjson"
)

// snapshotWindowBytes bounds the history that each pooled writer buffers. Services resemble their neighbors, so a larger one gains little.
const snapshotWindowBytes = 256 << 10

// Snapshot is what a subscriber keeps of a ConnectionList until the next one arrives. A list from Interner.Build is kept as
// compressed JSON, and its models only weakly, so that they are freed when the cache evicts them. It is safe for concurrent use.
type Snapshot struct {
	fetchedAt  time.Time
	compressed []byte          // a response with the private services
	retained   *ConnectionList // set if compressed is nil

	mu   sync.Mutex
	list weak.Pointer[ConnectionList]
}

// newConnectionList takes the result of Response.compressItems for the nodes of list, or nil.
func newConnectionList(list *List[graph.Connection], fetchedAt time.Time, compressed []byte) *ConnectionList {
	l := &ConnectionList{List: list, FetchedAt: graph.NewFetchTime(fetchedAt)}
	l.Snapshot = &Snapshot{fetchedAt: fetchedAt, compressed: compressed, list: weak.Make(l)}
	if compressed == nil {
		l.Snapshot.retained = l
	}
	return l
}

// ByteCount returns the memory that s retains.
func (s *Snapshot) ByteCount() int {
	if s.retained != nil {
		return serviceSetBytes + connectionBytes*len(s.retained.Nodes())
	}
	return int(unsafe.Sizeof(*s)) + cap(s.compressed)
}

// restoreMu lets one list be rebuilt at a time, because no memory reservation covers its decoded payload.
var restoreMu sync.Mutex

// RestoreList returns the list of s, and builds an equal one if that has been freed.
func (s *Snapshot) RestoreList() *ConnectionList {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := s.list.Value()
	if list == nil {
		restoreMu.Lock()
		defer restoreMu.Unlock()
		var payload reason.Catalog
		reader, _ := zstd.NewReader(bytes.NewReader(s.compressed), zstd.WithDecoderConcurrency(1)) // The option is valid.
		defer reader.Close()
		if err := strictjson.Decode(reader, &payload); err != nil {
			panic("catalog: a snapshot of valid services is invalid: " + err.Error())
		}
		list = newCatalog(&payload, s.fetchedAt, s.compressed).Connections()
		s.list = weak.Make(list)
	}
	return list
}

// DiffSnapshot is Diff from the list of previous. It does not restore a list that had the same JSON as l.
func (l *ConnectionList) DiffSnapshot(previous *Snapshot, filter Filter) []*graph.ConnectionChange {
	if previous.compressed != nil && !filter.DependsOnFetchTime() && bytes.Equal(previous.compressed, l.Snapshot.compressed) {
		return nil
	}
	return l.Diff(previous.RestoreList(), filter)
}

var snapshotWriters = sync.Pool{New: func() any {
	writer, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(snapshotWindowBytes))
	return writer
}}

// compressItems returns a compressed response body that has only items.
func (r *Response) compressItems(items []*item) []byte {
	var compressed bytes.Buffer // Writes to it cannot fail.
	writer := snapshotWriters.Get().(*zstd.Encoder)
	defer snapshotWriters.Put(writer)
	defer writer.Reset(nil)
	writer.Reset(&compressed)
	_, _ = io.WriteString(writer, `{"services":[`)
	separator := []byte(",")
	for i, it := range items {
		if i > 0 {
			_, _ = writer.Write(separator)
		}
		_, _ = writer.Write(r.body[it.offset : it.offset+it.length])
	}
	_, _ = io.WriteString(writer, "]}")
	_ = writer.Close()
	return bytes.Clone(compressed.Bytes())
}
