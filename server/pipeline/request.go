package pipeline

import (
	"context"

	"github.com/vektah/gqlparser/v2/ast"
	"go.opentelemetry.io/otel/propagation"

	"switchboard/engine"
	"switchboard/graph"
)

// Request is one GraphQL request. A transport may embed it, and must not copy it after Begin.
// One goroutine uses it at a time. The package comment gives the order of its methods.
type Request struct {
	Log RequestLog

	task     task
	executor executor // It is a field, so that an execution does not allocate one.

	// A successful Prepare sets either operation or cachedResponse.
	operation      *operation
	cachedResponse *Response
	batchSize      int // 0 unless the request is a batch
}

// Begin admits the caller, and starts the request's timeout. carrier has the parent span, if any. End must follow.
func (r *Request) Begin(ctx context.Context, transport *Transport, id string, credentials Credentials, carrier propagation.TextMapCarrier) {
	ctx = r.Log.begin(ctx, transport, id, carrier)
	r.task.begin(ctx, transport.pipeline, credentials, r.Log.startTime)
	r.executor.task, r.Log.client = &r.task, r.task.principal.Client
}

// End releases the request's memory, and writes its log line, metrics and span.
func (r *Request) End() {
	r.task.end()
	r.Log.end()
}

// Context returns the context that was passed to Begin, with the request's span.
func (r *Request) Context() context.Context { return r.task.ctx }

// Kind returns the type of the operation, or "" unless Prepare has succeeded.
func (r *Request) Kind() ast.Operation { return r.Log.kind }

// Prepare finds a cached response or a plan for input. It keeps no reference to input.Text.
// If it succeeds for a query that is not input.IsStreamed, Execute must follow.
func (r *Request) Prepare(input Input) (err *RequestError) {
	t := &r.task
	defer t.shrinkToPlan()
	if input.Message != nil {
		t.memory.TakeOver(&input.Message.task.memory) // Otherwise the plan could wait for the memory of its own text.
	}
	if !input.IsStreamed {
		if input.batch, err = splitBatch(input, t.pipeline.Limits.Batch); err != nil {
			return err
		}
		r.batchSize = len(input.batch)
	}
	if !input.IsRateCharged {
		if err := t.chargeRate(max(1, r.batchSize)); err != nil {
			return err
		}
	}
	key := newDigest(input, t.documents)
	if !input.IsStreamed {
		if r.cachedResponse = r.getCachedResponse(key); r.cachedResponse != nil {
			return nil
		}
	}
	if r.operation, err = (planner{t}).getOperation(input, key); err == nil {
		r.Log.operationName, r.Log.kind = r.operation.Name, r.operation.Kind
	}
	return err
}

// getCachedResponse returns nil, or a response that must be released.
func (r *Request) getCachedResponse(key digest) *Response {
	p := r.task.pipeline
	response := p.responses.get(responseKey{r.task.caller, key}, p.Memory.Responses.NewReservation(r.task.owner()))
	if response != nil {
		p.Metrics.SavedByResponseCache.Add(float64(response.summary.Validity.Reads))
		r.Log.operationName, r.Log.kind, r.Log.outcome = response.operationName, ast.Query, outcomeCached
	}
	return response
}

// Readmit restarts the timeout and admits the caller again. A transport calls it if the client can delay a prepared request.
func (r *Request) Readmit() *RequestError {
	r.task.resetDeadline()
	return r.task.readmit(r.operation)
}

// Execute returns the response to a query or a mutation, which the transport must release.
//
// If @defer splits the response, Execute sends the parts to the result of openParts instead, and returns nil, nil.
// openParts may be nil if Input.PartFormat was 0.
func (r *Request) Execute(openParts func(engine.Format) PartWriter) (*Response, *RequestError) {
	response := r.cachedResponse
	if response == nil {
		response = r.executor.getResponse(r.operation)
	}
	if r.executor.deferred != nil {
		response.Release()
		return nil, r.executor.sendParts(&r.Log, r.operation.Format, openParts)
	}
	if err := response.requestError; err != nil {
		response.Release()
		return nil, err
	}
	r.Log.recordResult(&response.payload)
	return response, nil
}

// Stream calls send with each result: one for a query or a mutation, or each event of a subscription. body is valid only
// during the call. ctx must be Context() or derived from it.
//
// It returns the errors that ended the stream, which the transport must send. If err is not nil, the transport must send nothing more.
func (r *Request) Stream(ctx context.Context, send func(body []byte) error) (finalErrors []engine.Error, err error) {
	r.task.ctx = ctx
	if r.operation.Kind == ast.Subscription {
		return r.subscribe(send)
	}
	response := r.getCachedResponse(r.operation.digest)
	if response == nil {
		response = r.executor.getResponse(r.operation)
	}
	defer response.Release()
	if response.requestError != nil {
		return r.Log.RecordRejection(response.requestError), ctx.Err()
	}
	r.Log.recordResult(&response.payload)
	return nil, send(response.body)
}

// Reject records err, and returns the response that reports it, once for each operation of a batch.
func (r *Request) Reject(err *RequestError) *Response {
	body := FormatErrors(r.Log.RecordRejection(err))
	if r.batchSize > 0 {
		body = engine.RepeatInArray(body, r.batchSize)
	}
	return &Response{refCount: 1, body: body, errors: err.Errors}
}

// Compress returns the gzip encoding of response. The first request that needs it computes it, with a CPU slot.
func (r *Request) Compress(response *Response) []byte {
	return response.gzipped.get(func() []byte {
		r.task.reacquireSlot()
		defer r.task.slot.Release()
		return compress(response.body)
	})
}

// RequestError is the reason that a request was not executed.
type RequestError struct {
	Cause  Cause
	Errors []engine.Error // never empty
}

// Cause classifies a RequestError, so that a transport can choose a status.
type Cause int

// The causes from CauseCanceled on do not depend on the request's content, so they fail a whole batch.
const (
	CauseInvalid            Cause = iota // The request is well-formed, but its document or variables are invalid or not allowed.
	CauseMalformed                       // The input is not a GraphQL request.
	CausePersistedQueryMiss              // The client must send the request again, with the query's text.
	CauseRateLimited
	CauseCanceled
	CauseInternal
	CauseOverloaded
)

// NewRequestError returns a RequestError that has only err.
func NewRequestError(cause Cause, err *graph.Error) *RequestError {
	return &RequestError{cause, engine.ErrorsOf(err)}
}

// NewMalformedError returns a RequestError with CauseMalformed and the code BAD_REQUEST.
func NewMalformedError(format string, args ...any) *RequestError {
	return NewRequestError(CauseMalformed, graph.Errorf(graph.CodeBadRequest, format, args...))
}

// wrapEngineErrors returns nil if errs is nil.
func wrapEngineErrors(errs []engine.Error) *RequestError {
	switch {
	case errs == nil:
		return nil
	case errs[0].Extensions.Code == graph.CodeInternal:
		return &RequestError{CauseInternal, errs}
	}
	return &RequestError{CauseInvalid, errs}
}

// NewOverloadError returns an error with the code OVERLOADED, which tells the client to retry after 1 s.
func NewOverloadError(message string) *graph.Error {
	return &graph.Error{Message: message, Code: graph.CodeOverloaded, RetryAfter: 1}
}

// FormatErrors returns a GraphQL response that has errs and no data.
func FormatErrors(errs []engine.Error) []byte {
	return append(engine.AppendErrors([]byte(`{"errors":`), errs), '}')
}
