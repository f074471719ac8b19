package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"

	"switchboard/graph"
)

// Response is a written Execution.
type Response struct {
	// Body is nil if the buffer was too small. Size is then a sufficient capacity.
	Body    []byte
	Size    int
	Errors  []Error
	HasData bool
}

// Write puts the response into buffer. extensions is a JSON object, or empty.
//
// A response that outgrows the buffer is only measured, so one that is past a limit is rejected
// without taking memory. Write calls no resolver, and may be called again with a larger buffer.
func (x *Execution) Write(ctx context.Context, buffer []byte, extensions string) (r Response) {
	if x.aborted == nil {
		r = x.write(ctx, buffer, extensions)
	}
	if x.aborted != nil {
		body := append(AppendErrors(append(buffer[:0], `{"data":null,"errors":`...), x.aborted), '}')
		if x.plan.batch != nil {
			body = RepeatInArray(body, len(x.plan.batch))
		}
		return Response{Body: body, Size: len(body), Errors: x.aborted}
	}
	return r
}

func (x *Execution) write(ctx context.Context, buffer []byte, extensions string) (r Response) {
	defer RecoverInto(ctx, &x.aborted)
	w := x.newWriter(ctx, cap(buffer))
	if x.plan.batch != nil {
		return w.finishResponse(x.writeBatch(&w, buffer[:0], extensions))
	}
	out, hasData := w.writeResult(append(buffer[:0], '{'), x.plan.root, rootObject, extensions)
	return w.finishResponse(append(out, '}'), hasData)
}

func (x *Execution) newWriter(ctx context.Context, bufferCapacity int) writer {
	return writer{
		ctx: ctx, limits: x.plan.limits, calls: x.calls, bufferCapacity: min(bufferCapacity, x.plan.limits.Bytes),
		encodings: x.plan.encodings, segment: &x.segment,
	}
}

// writeResult writes the members `data`, `errors` and `extensions`, for an operation's root or a group of deferred fields.
func (w *writer) writeResult(out []byte, v *value, data any, extensions string) (_ []byte, hasData bool) {
	out = append(out, `"data":`...)
	start, earlier := len(out), len(w.errors)
	w.incomplete = nil
	if out, hasData = w.completeObject(out, v.objects[0], data); !hasData {
		out, _ = w.writeNull(out, v, start)
	}
	return appendExtensions(w.appendErrors(out, w.errors[earlier:]), extensions), hasData
}

func (w *writer) appendErrors(out []byte, errs []Error) []byte {
	if len(errs) == 0 {
		return out
	}
	return appendList(append(out, `,"errors":`...), errs, func(out []byte, e Error) []byte { return w.checkCapacity(appendError(out, e)) })
}

func appendExtensions(out []byte, extensions string) []byte {
	if extensions == "" {
		return out
	}
	return append(append(out, `,"extensions":`...), extensions...)
}

func (w *writer) finishResponse(out []byte, hasData bool) Response {
	out = w.checkCapacity(out)
	r := Response{Size: w.discarded + len(out), Errors: w.errors, HasData: hasData}
	w.limits.checkBytes(r.Size)
	if !w.measuring {
		r.Body = out
	}
	return r
}

// writer's complete methods are named after the specification's steps. Each returns false if a non-null value failed, so
// that the null propagates to its parent.
type writer struct {
	ctx        context.Context
	limits     *Limits
	calls      []call
	next       int   // the call that the next resolver's field takes its value from
	path       []int // the index in each list that is being written
	errors     []Error
	fields     int
	incomplete map[*value]*incomplete // in the result that is being written

	encodings *encodingCache
	segment   *segment // the one that is being written; cached lists do not nest

	bufferCapacity int
	measuring      bool // the response exceeds bufferCapacity, so bytes are only counted
	discarded      int  // bytes that were written, and are not in the buffer

	isIncremental bool           // groups of deferred fields are left out
	skipped       []skippedGroup // those groups, except the ones beneath a value that became null
}

func (w *writer) completeObject(out []byte, o *object, data any) (_ []byte, allOK bool) {
	w.fields += o.count
	w.limits.checkFields(w.fields)
	if w.isIncremental && o.partVariant != nil {
		o = o.partVariant
	}
	allOK = true
	for i := range o.fields {
		ok := true
		switch f := &o.fields[i]; {
		case f.leaves != nil:
			out = o.AppendLeaves(out, data, f.leaves)
		case f.get != nil:
			out, ok = w.completeValue(f.key.Append(out), f.value, f.get(data))
		default:
			out, ok = w.completeCall(f.key.Append(out), f.value)
		}
		out, allOK = w.checkCapacity(out), allOK && ok
	}
	return o.closing.Append(out), allOK
}

func (w *writer) completeCall(out []byte, v *value) (_ []byte, ok bool) {
	if w.isIncremental && v.isGroup {
		w.skipGroup(v)
		return out, true
	}
	c, after := &w.calls[w.next], w.next+1
	w.next = c.first
	if c.err != nil {
		w.addErrors(v, c.err)
	}
	if c.err != nil && c.data == nil {
		out, ok = w.writeNull(out, v, len(out))
	} else {
		out, ok = w.completeValue(out, v, c.data)
	}
	w.next = after
	return out, ok
}

func (w *writer) completeValue(out []byte, v *value, data any) (_ []byte, ok bool) {
	start := len(out)
	switch {
	case data == nil:
		if !v.nullable {
			w.addErrors(v, errNull)
		}
	case v.objects != nil:
		out, ok = w.completeObject(out, v.selectObject(data), data)
	case v.item != nil:
		out, ok = w.completeList(out, v, data)
	default:
		var err error
		if out, err = v.scalar(out, data); err != nil {
			w.addErrors(v, err)
		}
		ok = err == nil
	}
	if !ok {
		return w.writeNull(out, v, start)
	}
	return out, true
}

func (w *writer) completeList(out []byte, v *value, list any) (_ []byte, allOK bool) {
	out, w.path = append(out, '['), append(w.path, 0)
	if v.selection != nil {
		out, allOK = w.completeSegments(out, v, list)
	} else {
		out, allOK = w.completeItems(out, v, list, 0, v.list.Len(list))
	}
	w.path = w.path[:v.depth]
	return append(out, ']'), allOK
}

// completeItems writes the items of list from index start to index end, with commas between them.
func (w *writer) completeItems(out []byte, v *value, list any, start, end int) (_ []byte, allOK bool) {
	allOK = true
	for i := start; i < end; i++ {
		if i > start {
			out = append(out, ',')
		}
		var ok bool
		w.path[v.depth] = i
		out, ok = w.completeValue(out, v.item, v.list.At(list, i))
		out, allOK = w.checkCapacity(out), allOK && ok
	}
	return out, allOK
}

// writeNull is the only function that turns a failure into a null. It discards the bytes from index start on.
func (w *writer) writeNull(out []byte, v *value, start int) (_ []byte, ok bool) {
	if !v.nullable {
		return out, false
	}
	if len(w.skipped) > 0 {
		w.removeSkipped(v)
	}
	if !w.measuring {
		w.discarded += len(out) - start
		w.limits.checkBytes(w.discarded + start)
		out = out[:start]
	}
	return append(out, "null"...), true
}

func (w *writer) checkCapacity(out []byte) []byte {
	if len(out) > w.bufferCapacity {
		return w.discard(out)
	}
	return out
}

func (w *writer) discard(out []byte) []byte {
	w.measuring, w.bufferCapacity = true, max(w.bufferCapacity, 4<<10)
	w.discarded += len(out)
	w.limits.checkBytes(w.discarded)
	return out[:0]
}

var errNull = errors.New("a resolver gave null for a field that may not be")

// addErrors adds a resolver's or a scalar's errors, at the path of the value being written.
func (w *writer) addErrors(v *value, err error) {
	path := w.buildPath(v)
	add := func(err *graph.Error, path ast.Path) {
		location := gqlerror.Location{Line: v.node.Position.Line, Column: v.node.Position.Column}
		w.errors = append(w.errors, Error{Message: err.Message, Locations: []gqlerror.Location{location}, Path: path, Extensions: err.Extensions})
		checkErrors(len(w.errors))
	}
	partial, ok := errors.AsType[graph.Partial](err)
	if !ok {
		add(toPublicError(w.ctx, err), path)
	}
	for _, part := range partial {
		switch {
		case part.Err.Code == graph.CodeIncomplete && w.mergeIncomplete(v, part.Err):
		case part.Index == nil:
			add(part.Err, path)
		default:
			add(part.Err, append(slices.Clip(path), ast.PathIndex(*part.Index)))
		}
	}
}

func (w *writer) buildPath(v *value) ast.Path {
	switch {
	case v.parent == nil:
		return make(ast.Path, 0, 8)
	case v.parent.item == v:
		return append(w.buildPath(v.parent), ast.PathIndex(w.path[v.parent.depth]))
	}
	return append(w.buildPath(v.parent), ast.PathName(v.node.Alias))
}
