package graph

import (
	"errors"
	"fmt"
)

// Code is the `extensions.code` of an error. Clients depend on these values.
type Code string

// Codes of errors in a valid operation, which are sent with HTTP 200.
const (
	CodeUnauthenticated     Code = "UNAUTHENTICATED"
	CodeCredentialRejected  Code = "UPSTREAM_CREDENTIAL_REJECTED"
	CodeForbidden           Code = "FORBIDDEN"
	CodeNotFound            Code = "NOT_FOUND"
	CodeRateLimited         Code = "RATE_LIMITED"
	CodeUpstreamUnavailable Code = "UPSTREAM_UNAVAILABLE"
	CodeUpstreamInvalid     Code = "UPSTREAM_INVALID"
	CodeIncomplete          Code = "INCOMPLETE"
	CodeHistoryDisabled     Code = "HISTORY_DISABLED"
	CodeHistoryUnavailable  Code = "HISTORY_UNAVAILABLE"
	CodeCursorExpired       Code = "CURSOR_EXPIRED"
	CodeBadUserInput        Code = "BAD_USER_INPUT"
	CodeTooCostly           Code = "TOO_COSTLY"
	CodeInternal            Code = "INTERNAL_SERVER_ERROR"
)

// Codes of a request that was not executed.
const (
	CodeBadRequest             Code = "BAD_REQUEST"
	CodeParseFailed            Code = "GRAPHQL_PARSE_FAILED"
	CodeValidationFailed       Code = "GRAPHQL_VALIDATION_FAILED"
	CodePersistedQueryNotFound Code = "PERSISTED_QUERY_NOT_FOUND"
	CodeOverloaded             Code = "OVERLOADED"
	CodeTooManyRequests        Code = "TOO_MANY_REQUESTS"
	CodeOperationNotAllowed    Code = "OPERATION_NOT_ALLOWED"
)

// Error is an error in a GraphQL response. It is immutable after construction, so several fields may share one.
type Error struct {
	Message string
	Extensions
}

// Extensions are the machine-readable fields of an Error.
type Extensions struct {
	Code          Code     `json:"code"`
	Provider      Provider `json:"provider,omitzero"`
	RequiredScope string   `json:"requiredScope,omitzero"`
	RetryAfter    int      `json:"retryAfter,omitzero"`
	Limit         int      `json:"limit,omitzero"`
	Progress
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error with only a code and a message.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Message: fmt.Sprintf(format, args...), Code: code}
}

// ProviderErrorf is Errorf with `extensions.provider` set.
func ProviderErrorf(provider Provider, code Code, format string, args ...any) *Error {
	err := Errorf(code, format, args...)
	err.Provider = provider
	return err
}

// NewTooCostlyError reports that a request exceeded limit, which is measured in unit.
// flag is the name of the flag that sets the limit, or "" if it is fixed.
func NewTooCostlyError(limit int, unit, flag string) *Error {
	remedy := "Split it into smaller requests"
	if flag != "" {
		remedy += ", or have the operator raise --" + flag
	}
	err := Errorf(CodeTooCostly, "The request exceeds the limit of %d %s. %s.", limit, unit, remedy)
	err.Limit = limit
	return err
}

// NewInputError returns a BAD_USER_INPUT error: "The <subject> <value> <problem>. <remedy>." It quotes at most 60 characters of value.
func NewInputError(subject, value, problem, remedy string) *Error {
	return Errorf(CodeBadUserInput, "The %s %.60q %s. %s.", subject, value, problem, remedy)
}

// ErrPending is returned by a resolver that has queued a read because memory has no result for it.
// The engine calls the resolver again when the read completes.
var ErrPending = errors.New("waiting for a read")

// Partial is the error that a resolver returns together with an incomplete value. The response includes both.
type Partial []PartialError

// PartialError is reported at the field's path or, if Index is set, at that item of the field's list.
type PartialError struct {
	Err   *Error
	Index *int
}

func (p Partial) Error() string { return fmt.Sprint(len(p), " errors in a partial result") }

// OrNil returns p as an error, or nil if p is empty.
func (p Partial) OrNil() error {
	if len(p) == 0 {
		return nil
	}
	return p
}

// Progress holds a survey's pair counts in an INCOMPLETE error, so that a client need not select `coverage`.
type Progress struct {
	Total       int `json:"total,omitzero"`
	Pending     int `json:"pending,omitzero"`
	Failed      int `json:"failed,omitzero"`
	SecondsLeft int `json:"secondsLeft,omitzero"`
}

// Add returns the combined progress of two surveys. They share a queue, so SecondsLeft is the maximum, not the sum.
func (p Progress) Add(other Progress) Progress {
	return Progress{p.Total + other.Total, p.Pending + other.Pending, p.Failed + other.Failed, max(p.SecondsLeft, other.SecondsLeft)}
}

// NewIncompleteError reports pairs that are pending or failed.
// The message omits p.SecondsLeft, because a live query would otherwise send an event each time it changes.
func NewIncompleteError(p Progress) *Error {
	remedy := "Repeat the query to get more"
	if p.Failed > 0 {
		remedy = "`coverage.error` has the cause of the failures, and repeating the query retries them"
	}
	err := Errorf(CodeIncomplete, "The survey is incomplete, so its lists may lack items: of %d pairs of a Reason and a plugin, %d are pending and %d failed. %s.",
		p.Total, p.Pending, p.Failed, remedy)
	err.Provider, err.Progress = ProviderReason, p
	return err
}
