package recorder

import (
	"runtime"
	"strings"
	"testing"
	"unsafe"
	"weak"

	"switchboard/graph"
)

func TestSubjectDoesNotRetainTheCatalogsArena(t *testing.T) {
	arena := strings.Repeat("a", 1<<20)
	arenaPointer, text := weak.Make(unsafe.StringData(arena)), arena[:8]
	s := newConnectionSubject(&graph.ServiceConnection{Key: text, Name: text, RecordID: text, Adapter: graph.AdapterMcp, Service: &graph.Service{ID: text}})
	runtime.GC()
	if arenaPointer.Value() != nil {
		t.Error("the arena is still reachable")
	}
	runtime.KeepAlive(s)
}
