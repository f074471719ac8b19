package pipeline

import (
	"time"

	"switchboard/graph"
	"switchboard/inflight"
)

// An envelope is a Request whose text is a message of another protocol, for which the transport runs any number of
// GraphQL requests. It calls ChargeRate, and then either answers from the response cache with GetCachedResponse, or calls
// RetainText and begins a Request for each. It never calls Prepare.

// GetAuthentication reports whether the caller is a client of the clients file. If not, err may have the cause.
func (r *Request) GetAuthentication() (isClient bool, err *graph.Error) {
	if r.task.principal.ServerManaged {
		return true, nil
	}
	return false, r.task.caller.Access[0].AuthError
}

// GetCachedResponse returns the cached response to the GraphQL request in text, which must be released, or nil.
// The transport must call ChargeRate before it sends any part of that response.
func (r *Request) GetCachedResponse(text []byte) *Response {
	return r.getCachedResponse(newDigest(Input{Text: text}, r.task.documents))
}

// ChargeRate counts one operation against the client's rate limit.
func (r *Request) ChargeRate() *RequestError { return r.task.chargeRate(1) }

// RunWithCPUSlot calls work, which must not block, with a slot for planning. It waits up to one timeout for that slot.
// Several goroutines may call it at a time.
func (r *Request) RunWithCPUSlot(work func()) *RequestError {
	t := &r.task
	slot, err := t.pipeline.planningSlots.Acquire(t.ctx, time.Now().Add(t.pipeline.Limits.Reads.Timeout), t.owner())
	if err != nil {
		return t.newWaitError()
	}
	defer slot.Release()
	work()
	return nil
}

// RetainText replaces the memory that ReadText reserved with size bytes of Memory.Uploads, which the transport must
// release. In Memory.Requests, the text would make its own GraphQL requests wait for the memory of their plans.
// It returns nil if the memory is not available. It does not wait, because an upload acquires the two pools in the other order.
func (r *Request) RetainText(size int) *inflight.Reservation {
	defer r.task.memory.Release()
	reservation := new(r.task.pipeline.Memory.Uploads.NewReservation(r.task.owner()))
	if !reservation.TryGrow(size) {
		return nil
	}
	return reservation
}

// Discard is End without the log line, metrics and span, for an envelope whose GraphQL requests have their own.
func (r *Request) Discard() { r.task.end() }
