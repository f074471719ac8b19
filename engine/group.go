package engine

import (
	"math"
	"slices"

	"github.com/vektah/gqlparser/v2/ast"
)

// group is fields that are written together: an operation's root, or deferred fields of one object.
// The groups that lie within it are not part of it.
type group struct {
	value *value
	data  any
	first int // the index of its first call

	pending int   // how many of its calls wait for reads
	staleAt int64 // see Loader.StaleAt

	// Set once the data around it is known to be in the response.
	path      ast.Path
	fragments []*fragment // the first of these to complete delivers the group
	sent      bool
}

// callScope is what a call inherits from its ancestors. It is zero unless the response has groups.
type callScope struct {
	group   *group
	staleAt int64 // of the object that the resolver is given
}

// addRoot creates the root group of p, and returns the scope to pass to startOperation.
func (x *Execution) addRoot(p *Plan) callScope {
	g := &group{value: p.root, data: rootObject, first: len(x.calls), staleAt: math.MaxInt64}
	x.roots = append(x.roots, g)
	return callScope{g, g.staleAt}
}

// getChildScope returns the scope for the children of the finished call at index i.
func (x *Execution) getChildScope(i int, scope callScope) callScope {
	if c := &x.calls[i]; c.field.value.isGroup {
		scope.group = &group{value: c.field.value, data: c.data, first: c.first, staleAt: scope.staleAt}
		x.groups[i] = scope.group
		return scope
	}
	scope.staleAt = min(scope.staleAt, x.loader.StaleAt())
	scope.group.staleAt = min(scope.group.staleAt, scope.staleAt)
	return scope
}

// trackPending counts one pending call in g, and returns a wrapper of retry that marks it as finished.
func (x *Execution) trackPending(g *group, retry func()) func() {
	x.loader.StaleAt() // Reset it: the retry repeats the same reads.
	g.pending++
	return func() {
		x.loader.StaleAt() // Reset it: the completed reads may belong to other fields.
		retry()
		if g.pending--; g.pending == 0 && g.fragments != nil {
			x.finished = append(x.finished, g)
		}
	}
}

// getExtensions returns ifStale if the group's data is stale at the time now, and otherwise "".
func (g *group) getExtensions(ifStale string, now int64) string {
	if g.staleAt > now {
		return ""
	}
	return ifStale
}

// writeGroup calls writeResult for g, at g's path in the response.
func (w *writer) writeGroup(out []byte, g *group, extensions string) (_ []byte, hasData bool) {
	w.next, w.path = g.first, w.path[:0]
	for _, step := range g.path {
		if index, ok := step.(ast.PathIndex); ok {
			w.path = append(w.path, int(index))
		}
	}
	return w.writeResult(out, g.value, g.data, extensions)
}

// skippedGroup is a group that a writer has left out.
type skippedGroup struct {
	call int
	path ast.Path
}

func (w *writer) skipGroup(group *value) {
	w.skipped = append(w.skipped, skippedGroup{w.next, w.buildPath(group.parent)})
	w.next++
}

// removeSkipped removes the skipped groups beneath a value that has become null. They are at the end of w.skipped.
func (w *writer) removeSkipped(beneath *value) {
	prefix := w.buildPath(beneath)
	for len(w.skipped) > 0 {
		path := w.skipped[len(w.skipped)-1].path
		if len(path) < len(prefix) || !slices.Equal(path[:len(prefix)], prefix) {
			return
		}
		w.skipped = w.skipped[:len(w.skipped)-1]
	}
}
