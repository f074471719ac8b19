package engine

import "switchboard/graph"

// Limits bound what one request may cost.
type Limits struct {
	Tokens, Depth, Aliases, Selections int // of a document
	Fields, Bytes                      int // of a response
}

const (
	// maxErrors allows one error for every timestamp of 6,000 services.
	maxErrors = 40_000
	// A field with a resolver takes memory until the response is written, and several times as long as a plain one.
	fieldsPerCall = 8
	minCallLimit  = 250_000
)

// Each check aborts if its count is past the limit.

func (l *Limits) checkFields(count int) {
	if count > l.Fields {
		abortTooCostly(l.Fields, "fields in one response", "max-response-fields")
	}
}

func (l *Limits) checkCalls(count int) {
	if count > minCallLimit && count > l.Fields/fieldsPerCall {
		abortTooCostly(max(minCallLimit, l.Fields/fieldsPerCall), "fields that need a lookup in one response", "max-response-fields")
	}
}

func (l *Limits) checkBytes(count int) {
	if count > l.Bytes {
		abortTooCostly(l.Bytes, "bytes in one response", "max-response-size")
	}
}

func checkErrors(count int) {
	if count > maxErrors {
		abortTooCostly(maxErrors, "errors in one response", "")
	}
}

//go:noinline
func abortTooCostly(limit int, unit, flag string) { Abort(graph.NewTooCostlyError(limit, unit, flag)) }
