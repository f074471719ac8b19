// Package apierror defines Error, the failure of a call to a provider. It is separate from package upstream so that
// the rate limiter and the cache can classify a failure without importing the HTTP client.
package apierror

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Kind classifies an Error. Its numeric values are stored in Redis.
type Kind int

// The kinds of Error.
const (
	Unauthorized Kind = iota + 1 // 401
	Forbidden                    // 403
	NotFound                     // 404
	Throttled                    // 429, or delayed by the rate limiter
	Unavailable                  // 5xx, a transport error or a timeout
	Invalid                      // a response that does not match the provider's documentation
	Overloaded                   // the gateway had no capacity for the call
)

// Error is a failed call. Except in TransportErr, it contains no address, credential or text from the provider,
// so it can be shown to callers, logged and cached. An Error is shared, and must not be modified.
type Error struct {
	Kind Kind `json:"kind"`
	// Cause completes a sentence that begins with the provider's name.
	Cause string `json:"cause"`
	// RequiredScope is the OAuth scope that the credential lacks, if Kind is Forbidden.
	RequiredScope string `json:"requiredScope,omitempty"`
	// RetryAt is the earliest time for another call, or zero if that is unknown.
	RetryAt time.Time `json:"-"`
	// TransportErr is the DNS, TCP, TLS or proxy error, if any. It may contain addresses, so it is
	// only for the log and `gateway check`: Error omits it, and there is no Unwrap.
	TransportErr error `json:"-"`
	// Transient means that a retry after a short backoff may succeed.
	Transient bool
}

var (
	// ErrUnauthorized is a 401.
	ErrUnauthorized = &Error{Kind: Unauthorized, Cause: "rejected the credential"}
	// ErrTimeout means that the call's timeout, or the deadline of the caller that waited for it, has passed.
	ErrTimeout = &Error{Kind: Unavailable, Cause: "did not respond before the timeout"}
	// ErrUnrouted is a 404 from a proxy, or for a path outside the API. Its Kind is not NotFound, since the resource may exist.
	ErrUnrouted = &Error{Kind: Invalid, Cause: "returned 404 without its JSON error body, which indicates a proxy or a wrong path"}
	// ErrOverloaded means that the limiter for unverified credentials had no permit for the call.
	ErrOverloaded = &Error{Kind: Overloaded, Cause: "was not called, because the gateway is at its limit for calls with unverified credentials"}
)

// NewThrottled returns the error for a call that must not be sent before retryAt.
func NewThrottled(retryAt time.Time) *Error {
	return &Error{Kind: Throttled, Cause: "is rate limiting this credential", RetryAt: retryAt}
}

// Invalidf returns an error of Kind Invalid. The arguments must not include text from the provider.
func Invalidf(format string, args ...any) *Error {
	return &Error{Kind: Invalid, Cause: "returned an invalid response: " + fmt.Sprintf(format, args...)}
}

// KindOf returns the Kind of err, or 0 if err is not an Error.
func KindOf(err error) Kind {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Kind
	}
	return 0
}

func (e *Error) Error() string { return "the provider " + e.Cause }

// IsDenial reports whether e is a 401, 403 or 404. Those are definitive, so stale data is never served in their place.
func (e *Error) IsDenial() bool {
	return e.Kind == Unauthorized || e.Kind == Forbidden || e.Kind == NotFound
}

// IsCooldown reports whether e blocks the credential's calls for a period: it is a 429, or a 5xx with Retry-After.
func (e *Error) IsCooldown() bool { return e.Kind == Throttled || !e.RetryAt.IsZero() }

// DescribeTransportErr returns the text of TransportErr up to its first quotation mark. net/http quotes
// the bytes of a malformed response, which may echo the request and its credential.
func (e *Error) DescribeTransportErr() string {
	description, _, _ := strings.Cut(e.TransportErr.Error(), `"`)
	return strings.TrimRight(description, ": ")
}
