package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"

	"switchboard/graph"
)

// The parser's errors quote the request.
const (
	maxLocations     = 8
	maxMessageLength = 400
)

var errInternal = graph.Errorf(graph.CodeInternal, "Internal error. The gateway's log has the cause.")

// Error is one entry of a response's `errors`.
type Error struct {
	Message    string              `json:"message"`
	Locations  []gqlerror.Location `json:"locations,omitempty"`
	Path       ast.Path            `json:"path,omitempty"`
	Extensions graph.Extensions    `json:"extensions"`

	cost *cost // set on the first error of an operation that could not be planned
}

// ErrorsOf is the `errors` of a request that failed as a whole.
func ErrorsOf(err *graph.Error) []Error {
	return []Error{{Message: err.Message, Extensions: err.Extensions}}
}

// newDocumentErrors gives gqlparser's errors a code, and bounds their size.
func newDocumentErrors(code graph.Code, errs ...*gqlerror.Error) (presented []Error) {
	for _, err := range errs {
		if limit, ok := errors.AsType[*graph.Error](err); ok {
			return ErrorsOf(limit)
		}
		message := err.Message
		if len(message) > maxMessageLength {
			message = strings.ToValidUTF8(message[:maxMessageLength], "") + "…"
		}
		presented = append(presented, Error{
			Message: message, Locations: err.Locations[:min(len(err.Locations), maxLocations)], Extensions: graph.Extensions{Code: code},
		})
	}
	return presented
}

// toPublicError logs an unexpected error and replaces it with errInternal, so that its text does not reach callers.
func toPublicError(ctx context.Context, err error) *graph.Error {
	if known, ok := errors.AsType[*graph.Error](err); ok {
		return known
	}
	slog.ErrorContext(ctx, "a field failed", "cause", err.Error())
	return errInternal
}

// Abort ends planning or execution from any depth, a Loader included, with err as the only error. Like encoding/json,
// the package panics to do so, which spares each step of its recursion a check, and recovers at its entry points.
func Abort(err *graph.Error) { panic(aborted{err}) }

type aborted struct{ err *graph.Error }

// RecoverInto must be deferred by whatever calls Abort or a resolver. It logs any other panic, and sets errs to an internal error.
func RecoverInto(ctx context.Context, errs *[]Error) {
	switch cause := recover().(type) {
	case nil:
	case aborted:
		*errs = ErrorsOf(cause.err)
	default:
		slog.ErrorContext(ctx, "panic", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
		*errs = ErrorsOf(errInternal)
	}
}
