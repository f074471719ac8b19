package engine

import (
	"context"
	"encoding/binary"
	"iter"
	"slices"
	"time"

	"github.com/vektah/gqlparser/v2/ast"
)

// Start is Execute for a plan in any Format. It returns once only deferred fields are pending.
func (p *Plan) Start(ctx context.Context, loader Loader) (x *Execution) {
	if !p.Defers {
		return p.Execute(ctx, loader)
	}
	x = p.newExecution(ctx, loader)
	defer RecoverInto(ctx, &x.aborted)
	x.groups = map[int]*group{}
	scope := x.addRoot(p)
	for x.startOperation(p, scope); scope.group.pending > 0; {
		loader.Wait()
	}
	return x
}

// IsComplete reports that Write gives the response. Otherwise Parts does.
// In Defer20220824 a deferred fragment needs a part even if none of its reads is pending.
func (x *Execution) IsComplete() bool {
	return x.aborted != nil || x.pending == 0 && (x.plan.Format != Defer20220824 || len(x.groups) == 0)
}

// Parts yields each part when its reads have completed. The caller must write a part before it requests the next.
func (x *Execution) Parts() iter.Seq[*Part] {
	return func(yield func(*Part) bool) {
		d := &delivery{Execution: x, fragments: map[fragmentKey]*fragment{}, examiner: x.newWriter(x.ctx, 0)}
		d.examiner.isIncremental = true
		for {
			d.part = &Part{delivery: d, number: d.parts}
			d.fillPart()
			d.part.readyAt = time.Now().UnixMicro()
			if !yield(d.part) || !d.hasNext() {
				return
			}
			d.parts, d.sentBytes = d.parts+1, d.sentBytes+d.part.size
		}
	}
}

// delivery decides what goes into each part, as the specification's incremental graph does.
//
// Take `{ box { name ... @defer { friend { name ... @defer { size } } } } }`. Examining the root finds the group
// with `friend`, and so the outer fragment, which the first part announces. When that group's reads end, examining
// it finds the inner fragment, unless `friend` is null. The next part completes the outer and announces the inner.
type delivery struct {
	*Execution

	// examiner writes each finished group and discards the bytes, to learn whether it fails and which groups it contains. It
	// sees every group once, so its counts are the totals of all parts.
	examiner writer
	scratch  []byte

	fragments map[fragmentKey]*fragment
	outermost []*fragment
	announced []*fragment // by id
	openCount int         // announced fragments that are not yet completed
	ready     []*fragment // announced, and ready or failed
	links     int         // between groups and fragments, for the limits

	part             *Part
	parts, sentBytes int // totals of the earlier parts
}

// fragment is one @defer on one object.
type fragment struct {
	usage    *deferUsage
	path     ast.Path
	children []*fragment

	groups     []*group // parents before children
	unexamined int      // of those
	failure    []Error  // of a group whose null would have to replace data that was sent before

	announced, ready bool
	id               int
	completedIn      *Part
}

type fragmentKey struct {
	usage   *deferUsage
	indexes string // in the lists along its path
}

func (d *delivery) hasNext() bool { return d.openCount > 0 && d.aborted == nil }

func (d *delivery) fillPart() {
	defer RecoverInto(d.ctx, &d.aborted)
	if d.part.number == 0 {
		d.examine(d.roots[0])
		d.announce(d.outermost)
		return
	}
	for {
		for i := 0; i < len(d.finished); i++ { // Examining one may add others, as may completing one below.
			d.examine(d.finished[i])
		}
		d.finished = d.finished[:0]
		if len(d.ready) > 0 {
			break
		}
		d.loader.Wait()
	}
	for i := 0; i < len(d.ready); i++ {
		d.complete(d.ready[i])
	}
	d.ready = d.ready[:0]
}

func (d *delivery) examine(g *group) {
	w := &d.examiner
	w.calls, w.skipped = d.calls, w.skipped[:0]
	earlier := len(w.errors)
	out, ok := w.writeGroup(d.scratch, g, "")
	d.scratch = w.discard(out)
	if ok {
		for _, within := range w.skipped {
			d.addGroup(d.groups[within.call], within.path)
		}
	}
	for _, f := range g.fragments {
		if f.unexamined--; !ok && f.failure == nil {
			f.failure = slices.Clip(w.errors[earlier:])
		}
		d.queueIfReady(f)
	}
}

func (d *delivery) addGroup(g *group, path ast.Path) {
	d.links += len(g.value.usages)
	d.plan.limits.checkCalls(d.links + len(d.fragments))
	g.path = path
	for _, usage := range g.value.usages {
		f := d.getFragment(usage, path)
		f.groups, g.fragments = append(f.groups, g), append(g.fragments, f)
		f.unexamined++
	}
	if g.pending == 0 {
		d.finished = append(d.finished, g)
	}
}

// getFragment finds or creates the fragment of usage. path may be that of any of its groups.
func (d *delivery) getFragment(usage *deferUsage, path ast.Path) *fragment {
	path = path[:usage.pathLength]
	var indexes []byte
	for _, step := range path {
		if index, ok := step.(ast.PathIndex); ok {
			indexes = binary.AppendVarint(indexes, int64(index))
		}
	}
	key := fragmentKey{usage, string(indexes)}
	f := d.fragments[key]
	if f == nil {
		f = &fragment{usage: usage, path: path}
		siblings := &d.outermost
		if usage.parent != nil {
			siblings = &d.getFragment(usage.parent, path).children
		}
		d.fragments[key], *siblings = f, append(*siblings, f)
	}
	return f
}

// announce adds fragments to the current part. A fragment with no fields of its own is replaced by its children.
func (d *delivery) announce(fragments []*fragment) {
	for _, f := range fragments {
		if len(f.groups) == 0 {
			d.announce(f.children)
			continue
		}
		f.announced, f.id = true, len(d.announced)
		d.announced, d.part.announced = append(d.announced, f), append(d.part.announced, f)
		d.openCount++
		d.queueIfReady(f)
	}
}

func (d *delivery) queueIfReady(f *fragment) {
	if f.announced && !f.ready && (f.unexamined == 0 || f.failure != nil) {
		f.ready, d.ready = true, append(d.ready, f)
	}
}

func (d *delivery) complete(f *fragment) {
	d.openCount--
	f.completedIn = d.part
	done := completion{fragment: f}
	if f.failure == nil {
		for _, g := range f.groups {
			if !g.sent {
				g.sent, done.groups = true, append(done.groups, g)
			}
		}
		d.announce(f.children)
	}
	d.part.completed = append(d.part.completed, done)
}
