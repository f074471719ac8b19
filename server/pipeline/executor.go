package pipeline

import (
	"cmp"
	"time"

	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/inflight"
	"switchboard/resolvers"
)

const (
	// staleExtension is the "extensions" object of a response that has stale data.
	staleExtension = `{"stale":true}`
	// bytesPerRead estimates the memory that a request holds for each pending read.
	bytesPerRead = 512
	// A follower whose leader timed out executes the query itself if it has minRetryTime left.
	minRetryTime = time.Second
)

// executor runs an operation with the memory and the CPU slot of a task.
type executor struct {
	*task
	loader loader
	// deferred is an execution that stopped before its @defer fields. If it is set, sendParts must follow.
	deferred *engine.Execution
}

// queryKey is equal for queries that can share an execution.
type queryKey struct {
	responseKey
	// Without viewer, a follower would get the leader's Query.viewer, and wait in the queue of another client of its account.
	viewer resolvers.Viewer
	// invalidationCount prevents a request from joining an execution that began before the caller's last `refresh`.
	invalidationCount uint64
}

// getResponse executes a query or a mutation, or waits for a running execution of the same query. The response must be released.
func (e *executor) getResponse(o *operation) *Response {
	p := e.pipeline
	if o.Kind == ast.Mutation {
		return e.executeUnshared(o)
	}
	for isFirstAttempt := true; ; isFirstAttempt = false {
		key := queryKey{responseKey{e.caller, o.digest}, e.getViewer(), e.caller.InvalidationCount()}
		shared, isLeader := p.queries.leadOrFollow(key)
		response := &shared.response
		if isLeader {
			e.executeAsLeader(o, key, shared)
			return response
		}
		joinTime := time.Now()
		select {
		case <-e.ctx.Done():
			p.queries.leave(key, shared)
			return &Response{refCount: 1, requestError: e.newWaitError()}
		case <-shared.done:
		}
		if response.hasParts {
			response.Release()
			return e.executeUnshared(o) // The cache still shares the provider calls.
		}
		isExpired := isFirstAttempt && response.isExpiredAt(joinTime) // Any later execution began after this request.
		if !isExpired && !response.isCanceled && (!response.isTimedOut || time.Until(e.deadline) < minRetryTime) {
			p.Metrics.SavedBySharedFetch.Add(float64(response.summary.Validity.Reads))
			return response
		}
		response.Release()
	}
}

// executeAsLeader is a separate function, because a defer in a loop allocates.
func (e *executor) executeAsLeader(o *operation, key queryKey, shared *sharedExecution) {
	defer e.pipeline.queries.complete(key, shared)
	e.execute(o, resolvers.SubscriptionState{}, &shared.response)
	if !o.isUncacheable {
		e.pipeline.responses.put(key.responseKey, &shared.response)
	}
}

func (e *executor) executeUnshared(o *operation) *Response {
	response := &Response{refCount: 1}
	e.execute(o, resolvers.SubscriptionState{}, response)
	return response
}

// execute fills in response, which no other goroutine may be reading. In a subscription, state is that of the previous event.
func (e *executor) execute(o *operation, state resolvers.SubscriptionState, response *Response) {
	var panicErrors []engine.Error
	defer func() {
		if panicErrors != nil { // Followers receive response too, so it must not stay empty.
			response.payload = payload{requestError: wrapEngineErrors(panicErrors)}
		}
	}()
	defer engine.RecoverInto(e.ctx, &panicErrors)
	response.operationName = o.Name
	for neededSize := 0; ; {
		var err error
		if neededSize, err = e.tryExecute(o, state, neededSize, response); neededSize == 0 && err == nil {
			break
		}
		// The next iteration executes again, so the wait holds no results, and no data expires during it.
		if err != nil || e.waitForMemory(&response.buffer, neededSize) != nil {
			response.requestError = e.newWaitError()
			break
		}
	}
	if e.deferred == nil {
		e.shrinkToPlan()
	}
	response.isCanceled = e.ctx.Err() != nil
	response.isTimedOut = (response.requestError != nil || !response.IsClean()) && !time.Now().Before(e.deadline)
}

// waitForMemory releases the CPU slot and buffer's memory, and then reserves memory for a body of bodySize.
func (e *executor) waitForMemory(buffer *bodyBuffer, bodySize int) error {
	e.slot.Release()
	buffer.free()
	return buffer.reservation.Grow(e.ctx, e.deadline, estimateMemory(bodySize))
}

// tryExecute acquires a CPU slot and executes o once. If there is no memory for the body, it returns the body's size.
// reservedSize is the previous call's result, for which response.buffer now has a reservation, or 0.
func (e *executor) tryExecute(o *operation, state resolvers.SubscriptionState, reservedSize int, response *Response) (neededSize int, err error) {
	p, buffer := e.pipeline, &response.buffer
	if e.slot, err = p.executionSlots.Acquire(e.ctx, e.deadline, e.owner()); err != nil {
		return 0, err
	}
	defer e.slot.Release()
	p.Metrics.Executions.Inc()
	request := resolvers.Request{Caller: e.caller, Viewer: e.getViewer(), Limits: p.Limits.Reads, State: state, Plan: o.Plan}
	request.Limits.Timeout = time.Until(e.deadline)
	e.loader = loader{task: e.task, session: p.Resolvers.Begin(e.ctx, request)}
	execution := o.Start(e.loader.session, &e.loader)
	if response.hasParts = !execution.IsComplete(); response.hasParts {
		e.deferred = execution
		return 0, nil
	}
	defer execution.Close()
	response.summary = e.loader.session.End()
	if execution.HasNoEvent() {
		buffer.free() // The previous call may have had an event, and reserved memory for it.
		return 0, nil
	}

	var extensions string
	if response.summary.Stale {
		extensions = staleExtension
	}
	if reservedSize == 0 {
		buffer.reservation = p.Memory.Responses.NewReservation(e.owner())
	}
	writeTo := func(buffer []byte) engine.Response { return execution.Write(e.ctx, buffer, extensions) }
	written := buffer.write(cmp.Or(reservedSize, int(o.responseSize.Load())), writeTo)
	o.recordResponseSize(int64(written.Size))
	for written.Body == nil && o.Kind == ast.Mutation { // A mutation must not run twice, so it keeps its results during the wait.
		if err := e.waitForMemory(buffer, written.Size); err != nil {
			return 0, err
		}
		e.reacquireSlot()
		written = buffer.write(written.Size, writeTo)
	}
	switch {
	case written.Body == nil:
		return written.Size, nil
	case !written.HasData && written.Errors[0].Extensions.Code == graph.CodeOverloaded:
		return 0, inflight.ErrOverloaded
	}
	setResult(response, written)
	return 0, nil
}

// setResult stores written, whose Body is in response.buffer, as the payload. response.summary must be set.
func setResult(response *Response, written engine.Response) {
	response.body, response.hasData, response.errors = written.Body, written.HasData, written.Errors
	response.summary.Stale = response.summary.Stale && written.HasData
	if written.HasData && len(written.Errors) > 1 {
		response.errors = []engine.Error{written.Errors[0]}
	}
	if cap(*response.buffer.pooled) > max(smallBufferSize, 2*len(written.Body)) {
		written.Body = response.buffer.detach(written.Body) // Another goroutine may now overwrite the pooled buffer.
		response.body = written.Body
	}
	switch {
	case response.summary.State.Live:
		setLiveResult(response, written)
	case !written.HasData:
		response.finalErrors = written.Errors
	}
}

// PartWriter sends the parts of a response that @defer has split. Each part is passed to Encode and then to Send.
type PartWriter interface {
	// Encode does the CPU-bound work, such as compression. It runs with a CPU slot, so it must not block.
	Encode(body []byte, isLast bool)
	// Send runs without a CPU slot. It fails if the client has stopped reading.
	Send(body []byte, isLast bool) error
}

// sendParts finishes e.deferred. It returns an error, without calling openParts, if there is no memory for the first part.
func (e *executor) sendParts(log *RequestLog, format engine.Format, openParts func(engine.Format) PartWriter) *RequestError {
	defer e.deferred.Close()
	defer e.loader.session.End()
	defer e.slot.Release()

	var combined payload // the staleness and first errors of all parts, for log
	var writer PartWriter
	e.reacquireSlot()
	for part := range e.deferred.Parts() {
		response, isAborted := e.writePart(part)
		if isAborted && writer == nil {
			response.Release()
			return e.newWaitError()
		}
		combined.summary.Stale = combined.summary.Stale || response.summary.Stale
		if combined.errors == nil {
			combined.errors = response.errors
		}
		if writer == nil {
			writer = openParts(format)
		}
		if !part.Last() {
			e.loader.startReads()
		}
		writer.Encode(response.body, part.Last())
		e.slot.Release()
		err := writer.Send(response.body, part.Last())
		response.Release()
		if err != nil || part.Last() {
			break
		}
		e.reacquireSlot()
	}
	log.recordResult(&combined)
	return nil
}

// writePart returns a response that must be released. A part cannot be executed again, so it keeps its results while it
// waits for memory. If that wait fails, isAborted is true, and the part is the last and has only the OVERLOADED error.
func (e *executor) writePart(part *engine.Part) (response *Response, isAborted bool) {
	response = &Response{refCount: 1, buffer: bodyBuffer{reservation: e.pipeline.Memory.Responses.NewReservation(e.owner())}}
	writeTo := func(buffer []byte) engine.Response { return part.Write(e.ctx, buffer, staleExtension) }
	written := response.buffer.write(0, writeTo)
	if size := written.Size; written.Body == nil {
		if isAborted = e.waitForMemory(&response.buffer, size) != nil; isAborted {
			part.Abort(e.pipeline.errOverloaded)
			size = 0
		}
		e.reacquireSlot()
		written = response.buffer.write(size, writeTo)
	}
	response.summary.Stale = part.Stale()
	setResult(response, written)
	return response, isAborted
}

// loader implements engine.Loader for one execution. It delegates to session, and in addition reserves
// memory for the pending reads, and releases the task's CPU slot while it waits for them.
type loader struct {
	task      *task
	session   *resolvers.Session
	readCount int // reads started so far
}

func (l *loader) Park(retry func()) {
	l.session.Park(func() {
		l.task.reacquireSlot()
		retry()
	})
}

func (l *loader) Wait() {
	l.task.slot.Release()
	l.readCount += l.session.PendingReadCount()
	if l.task.reserveMemory(l.readCount*bytesPerRead) != nil {
		engine.Abort(l.task.pipeline.errOverloaded)
	}
	l.session.Wait()
	l.task.reacquireSlot()
}

func (l *loader) StaleAt() int64 { return l.session.StaleAt() }

// startReads starts the reads of later parts, so that they run while a slow client receives the current part.
// If their memory is not available immediately, the next Wait starts them.
func (l *loader) startReads() {
	if readCount := l.readCount + l.session.PendingReadCount(); l.task.memory.TryGrow(l.task.planBytes + readCount*bytesPerRead) {
		l.readCount = readCount
		l.session.StartReads()
	}
}
