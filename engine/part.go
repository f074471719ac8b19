package engine

import (
	"context"
	"slices"
	"strconv"

	"switchboard/graph"
	"switchboard/graph/binding"
)

// Format is how deferred fields are delivered. Clients of both drafts of the specification's incremental delivery are in use.
type Format int

const (
	// SingleResponse ignores @defer.
	SingleResponse Format = iota
	// Defer20220824 sends each deferred fragment with all its fields, under its path and label, as graphql-js 17.0.0-alpha.2 does.
	// A field that several fragments select is executed and sent for each.
	Defer20220824
	// IncrementalV02 announces each deferred fragment under `pending`, and then names it by its id. It sends each field once.
	IncrementalV02
)

// Part is one payload of a response in parts.
type Part struct {
	delivery  *delivery
	number    int
	announced []*fragment
	completed []completion
	readyAt   int64 // in Unix microseconds
	size      int   // once it is written
}

// completion is a fragment, and those of its groups that no other has delivered.
type completion struct {
	*fragment
	groups []*group
}

// Stale reports whether any of the part's own data is stale.
func (p *Part) Stale() bool {
	stale := func(g *group) bool { return g.staleAt <= p.readyAt }
	if p.number == 0 {
		return stale(p.delivery.roots[0])
	}
	return slices.ContainsFunc(p.completed, func(c completion) bool { return slices.ContainsFunc(c.groups, stale) })
}

// Last reports whether no part follows. The result is final only after Write.
func (p *Part) Last() bool { return !p.delivery.hasNext() }

// Abort makes this the last part, and replaces all undelivered data with err.
func (p *Part) Abort(err *graph.Error) { p.delivery.aborted = ErrorsOf(err) }

// Write is like Execution.Write. The extensions are written only beside data that is stale.
// A part that takes the response past a limit has only that error, and is the last.
func (p *Part) Write(ctx context.Context, buffer []byte, ifStale string) (r Response) {
	d := p.delivery
	if d.aborted == nil {
		r = p.write(ctx, buffer, ifStale)
	}
	if d.aborted != nil {
		body := append(p.appendAbort(buffer[:0]), `,"hasNext":false}`...)
		return Response{Body: body, Size: len(body), Errors: d.aborted}
	}
	return r
}

func (p *Part) write(ctx context.Context, buffer []byte, ifStale string) (r Response) {
	d := p.delivery
	defer RecoverInto(ctx, &d.aborted)
	w := d.newWriter(ctx, cap(buffer))
	w.isIncremental, w.discarded = true, d.sentBytes
	out := strconv.AppendBool(append(buffer[:0], `{"hasNext":`...), d.hasNext())
	if d.plan.Format == IncrementalV02 {
		out = p.appendPending(&w, out)
	}
	hasData := true
	switch {
	case p.number == 0:
		out, hasData = w.writeGroup(append(out, ','), d.roots[0], "")
	case d.plan.Format == IncrementalV02:
		out = p.appendByID(&w, out, ifStale)
	default:
		out = p.appendByPath(&w, out, ifStale)
	}
	if hasData && p.Stale() {
		out = appendExtensions(out, ifStale)
	}
	for _, c := range p.completed {
		w.errors = append(w.errors, c.failure...)
		checkErrors(len(w.errors))
	}
	r = w.finishResponse(append(out, '}'), hasData)
	r.Size -= d.sentBytes
	p.size = r.Size
	return r
}

func (p *Part) appendPending(w *writer, out []byte) []byte {
	pending := objectList{w: w, key: "pending"}
	for _, f := range p.announced {
		out = f.appendPathAndLabel(append(f.appendID(pending.beginObject(out)), ','))
	}
	return pending.end(out)
}

// appendByID gives each group its own extensions, since Apollo Client reads no others from a part that has data.
func (p *Part) appendByID(w *writer, out []byte, ifStale string) []byte {
	incremental := objectList{w: w, key: "incremental"}
	for _, c := range p.completed {
		for _, g := range c.groups {
			out = c.appendID(incremental.beginObject(out))
			if len(g.path) > len(c.path) {
				out = appendPath(append(out, `,"subPath":`...), g.path[len(c.path):])
			}
			out, _ = w.writeGroup(append(out, ','), g, g.getExtensions(ifStale, p.readyAt))
		}
	}
	out = incremental.end(out)

	completed := objectList{w: w, key: "completed"}
	for _, c := range p.completed {
		out = w.appendErrors(c.appendID(completed.beginObject(out)), c.failure)
	}
	return completed.end(out)
}

// appendByPath writes one entry for each fragment. In Defer20220824 a fragment has exactly one group.
func (p *Part) appendByPath(w *writer, out []byte, ifStale string) []byte {
	incremental := objectList{w: w, key: "incremental"}
	for _, c := range p.completed {
		out = c.appendPathAndLabel(incremental.beginObject(out))
		if c.failure != nil {
			out = w.appendErrors(append(out, `,"data":null`...), c.failure)
			continue
		}
		g := c.groups[0]
		out, _ = w.writeGroup(append(out, ','), g, g.getExtensions(ifStale, p.readyAt))
	}
	return incremental.end(out)
}

// appendAbort fails every fragment that the client still waits for. Only the first carries the error.
func (p *Part) appendAbort(out []byte) []byte {
	d := p.delivery
	if p.number == 0 {
		return AppendErrors(append(out, `{"data":null,"errors":`...), d.aborted)
	}
	separator, errs := `{"completed":[{`, d.aborted
	if d.plan.Format == Defer20220824 {
		separator = `{"incremental":[{`
	}
	for _, f := range d.announced[:len(d.announced)-len(p.announced)] {
		if f.completedIn != nil && f.completedIn != p {
			continue
		}
		if out = append(out, separator...); d.plan.Format == Defer20220824 {
			out = append(f.appendPathAndLabel(out), `,"data":null`...)
		} else {
			out = f.appendID(out)
		}
		out = AppendErrors(append(out, `,"errors":`...), errs)
		separator, errs = "},{", nil
	}
	return append(out, "}]"...)
}

func (f *fragment) appendID(out []byte) []byte {
	return append(appendNumber(out, `"id":"`, f.id), '"')
}

func (f *fragment) appendPathAndLabel(out []byte) []byte {
	out = appendPath(append(out, `"path":`...), f.path)
	if f.usage.label == nil {
		return out
	}
	return binding.AppendString(append(out, `,"label":`...), *f.usage.label)
}

// objectList writes a member whose value is a list of objects, or nothing if the list is empty.
type objectList struct {
	w       *writer
	key     string
	started bool
}

// beginObject starts the next object. The caller then appends its members.
func (l *objectList) beginObject(out []byte) []byte {
	if l.started {
		return append(l.w.checkCapacity(out), "},{"...)
	}
	l.started = true
	return append(out, `,"`+l.key+`":[{`...)
}

func (l *objectList) end(out []byte) []byte {
	if l.started {
		return append(out, "}]"...)
	}
	return out
}
