package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph"
)

// Loader collects the reads that resolvers missed in memory. It is called only on the executing goroutine.
type Loader interface {
	// Park is called after a resolver returns graph.ErrPending. Wait calls retry once the resolver can make progress.
	Park(retry func())
	// Wait starts the reads collected since the last Wait as one batch, and returns after at least one read has completed.
	Wait()
	// StaleAt returns the time, in Unix microseconds, at which the data read since the previous StaleAt becomes stale. It is
	// called only for responses whose parts are marked as stale separately.
	StaleAt() int64
}

// Execution is the results of a plan's resolvers, from which its response is written.
type Execution struct {
	plan   *Plan
	ctx    context.Context
	loader Loader

	// calls has the children of each call at consecutive indexes, in response order.
	calls                                       []call
	pending                                     int
	fields, errors, introspected, argumentBytes int // for the limits
	aborted                                     []Error
	segment                                     segment // reused by the writers

	roots  []*group       // one for each operation of a batch, or for the first part
	groups map[int]*group // of deferred fields, by the index of their call
	// finished are the groups that a part waits for and whose last read has completed.
	finished []*group
	readyAt  int64 // when a batch's last read ended, in Unix microseconds
}

// call is one resolver, on one object.
type call struct {
	field *field
	data  any // the object until the resolver has finished, and then its value
	err   error
	first int // the index of the first call beneath that value
}

var executions = sync.Pool{New: func() any { return new(Execution) }}

// rootObject is the placeholder for the Query, Mutation or Subscription, which has no model.
var rootObject = new(struct{})

// Execute calls the plan's resolvers, in rounds, until none is pending. The Execution must be closed.
func (p *Plan) Execute(ctx context.Context, loader Loader) (x *Execution) {
	x = p.newExecution(ctx, loader)
	defer RecoverInto(ctx, &x.aborted)
	if p.batch != nil {
		x.startBatch()
	} else {
		x.startOperation(p, callScope{})
	}
	x.finishRounds()
	return x
}

func (p *Plan) newExecution(ctx context.Context, loader Loader) *Execution {
	x := executions.Get().(*Execution)
	x.plan, x.ctx, x.loader = p, ctx, loader
	return x
}

// startOperation runs an operation's root fields. Each field of a mutation starts after all earlier reads have completed.
func (x *Execution) startOperation(p *Plan, scope callScope) {
	first := len(x.calls)
	x.findCalls(p.root, rootObject)
	for i, end := first, len(x.calls); i < end; i++ {
		if p.Kind == ast.Mutation {
			x.finishRounds()
		}
		x.runCall(i, scope)
	}
}

func (x *Execution) finishRounds() {
	for x.pending > 0 {
		x.loader.Wait()
	}
}

// runCall calls one resolver and, if it finishes, those beneath its value.
func (x *Execution) runCall(i int, scope callScope) {
	c := &x.calls[i]
	f := c.field
	data, err := f.resolve(x.ctx, c.data)
	if err != nil {
		if errors.Is(err, graph.ErrPending) {
			x.park(i, scope)
			return
		}
		if !x.countError(err) {
			data = nil
		}
	}
	if value, ok := data.(*introspected); ok {
		x.chargeIntrospection(value)
	}
	first := len(x.calls)
	c.data, c.err, c.first = data, err, first
	if scope.group != nil {
		scope = x.getChildScope(i, scope)
	}
	if f.value.hasResolvers {
		x.findCalls(f.value, data)
		for i, end := first, len(x.calls); i < end; i++ {
			x.runCall(i, scope)
		}
	}
}

func (x *Execution) park(i int, scope callScope) {
	x.pending++
	retry := func() {
		x.pending--
		x.runCall(i, scope)
	}
	if scope.group != nil {
		retry = x.trackPending(scope.group, retry)
	}
	x.loader.Park(retry)
}

// countError charges err against maxErrors, and reports whether the resolver's value is usable despite it.
func (x *Execution) countError(err error) (usable bool) {
	if coded, ok := errors.AsType[*graph.Error](err); ok && coded.Code == graph.CodeTooCostly {
		Abort(coded)
	}
	partial, usable := errors.AsType[graph.Partial](err)
	if len(partial) == 1 && partial[0].Err.Code == graph.CodeIncomplete {
		return true // The writer merges these.
	}
	x.errors += max(1, len(partial))
	checkErrors(x.errors)
	return usable
}

// findCalls appends a call for each nearest resolver beneath data. It skips subtrees without resolvers, so a long list of
// plain fields costs nothing.
func (x *Execution) findCalls(v *value, data any) {
	switch {
	case data == nil || !v.hasResolvers:
	case v.item != nil:
		for i := range v.list.Len(data) {
			x.findCalls(v.item, v.list.At(data, i))
		}
	default:
		o := v.selectObject(data)
		x.fields += o.count
		x.plan.limits.checkFields(x.fields)
		for i := range o.fields {
			if f := &o.fields[i]; f.resolve != nil {
				x.calls = append(x.calls, call{}) // Appending a filled struct causes a store-forwarding stall.
				c := &x.calls[len(x.calls)-1]
				c.field, c.data = f, data
				x.chargeArguments(f.value)
			} else if f.get != nil {
				x.findCalls(f.value, f.get(data))
			}
		}
		x.plan.limits.checkCalls(len(x.calls))
	}
}

// HasNoEvent reports whether a subscription's resolver produced no event.
func (x *Execution) HasNoEvent() bool {
	return x.plan.Kind == ast.Subscription && x.aborted == nil && x.calls[0].data == nil && x.calls[0].err == nil
}

// Close releases the results. x must not be used afterwards.
func (x *Execution) Close() {
	clear(x.calls)
	clear(x.segment.models)
	*x = Execution{calls: x.calls[:0], segment: segment{models: x.segment.models[:0]}}
	executions.Put(x)
}
