package upstream

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"switchboard/internal/bom"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/strictjson"
)

// maxOutageCooldown bounds the cooldown from a 5xx, whose Retry-After is an estimate and often comes from a proxy.
const maxOutageCooldown = 5 * time.Minute

// newStatusError converts a response other than 200 to an error. It ignores the error code in the body, since those are not
// documented.
func newStatusError(response *http.Response, call Call) *apierror.Error {
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized:
		return apierror.ErrUnauthorized
	case status == http.StatusForbidden:
		return &apierror.Error{Kind: apierror.Forbidden, Cause: "denied access", RequiredScope: cmp.Or(parseRequiredScope(response.Body), call.RequiredScope)}
	case status == http.StatusNotFound && !isProviderError(response.Body):
		return apierror.ErrUnrouted
	case status == http.StatusNotFound:
		return &apierror.Error{Kind: apierror.NotFound, Cause: "returned 404"}
	case status == http.StatusProxyAuthRequired:
		return newTransportError(&ProxyError{status})
	case status == http.StatusTooManyRequests:
		return apierror.NewThrottled(ParseRetryAfter(response.Header, time.Now()))
	case status >= http.StatusInternalServerError, status == http.StatusRequestTimeout:
		now := time.Now()
		if until := ParseRetryAfter(response.Header, now); !until.IsZero() {
			cause := fmt.Sprintf("returned %d with Retry-After: %.0f", status, until.Sub(now).Seconds())
			return &apierror.Error{Kind: apierror.Unavailable, Cause: cause, RetryAt: now.Add(min(until.Sub(now), maxOutageCooldown))}
		}
		return &apierror.Error{Kind: apierror.Unavailable, Cause: fmt.Sprintf("returned %d", status), Transient: true}
	case status >= http.StatusMultipleChoices && status < http.StatusBadRequest:
		return apierror.Invalidf("a redirect (%d), which the gateway does not follow", status)
	default:
		return apierror.Invalidf("status %d", status)
	}
}

const maxErrorBodyBytes = 16 << 10

// isProviderError reports whether body is a JSON object with an "error" member of any type.
func isProviderError(body io.Reader) bool {
	var decoded struct {
		Error jsontext.Value `json:"error" shape:"present"`
	}
	return strictjson.Decode(bom.NewReader(io.LimitReader(body, maxErrorBodyBytes)), &decoded) == nil
}

// scopePattern matches an OAuth scope, so that no other text from the provider reaches callers.
var scopePattern = regexp.MustCompile(`^[a-z][a-z_.-]{0,31}(:[a-z_.*-]{1,32}){1,3}$`)

func parseRequiredScope(body io.Reader) string {
	type detail struct {
		RequiredScope string `json:"required_scope"`
	}
	text, _ := io.ReadAll(bom.NewReader(io.LimitReader(body, maxErrorBodyBytes)))
	var top detail
	var nested struct {
		Error detail `json:"error"`
	}
	_ = json.Unmarshal(text, &top)
	_ = json.Unmarshal(text, &nested)
	return scopePattern.FindString(cmp.Or(top.RequiredScope, nested.Error.RequiredScope))
}

// MaxCooldown bounds the cooldown that one response can start.
const MaxCooldown = 24 * time.Hour

// dateLayouts are the three formats of HTTP, followed by the variants that common date libraries produce.
var dateLayouts = []string{
	"Mon, 2 Jan 2006 15:04:05 GMT", time.RFC850, time.ANSIC,
	"Mon, 2 Jan 2006 15:04:05 UTC", "Mon, 2 Jan 2006 15:04:05 Z0700", time.RFC3339,
}

func parseHTTPDate(text string) (_ time.Time, ok bool) {
	for _, layout := range dateLayouts {
		if date, err := time.Parse(layout, text); err == nil {
			return date, true
		}
	}
	return time.Time{}, false
}

// ParseRetryAfter returns the time that the Retry-After header gives, in seconds or as a date. It returns the zero time if
// the header is missing, malformed or in the past.
func ParseRetryAfter(header http.Header, now time.Time) time.Time {
	text := strings.TrimSpace(header.Get("Retry-After"))
	var wait time.Duration
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && strings.Trim(text, "0123456789.") == "" {
		wait = time.Duration(min(seconds, MaxCooldown.Seconds()) * float64(time.Second))
	} else if date, ok := parseHTTPDate(text); ok {
		// The date is on the provider's clock, which may be skewed, so it is measured from the Date header.
		sent, ok := parseHTTPDate(header.Get("Date"))
		if !ok {
			sent = now
		}
		wait = min(date.Sub(sent), MaxCooldown)
	}
	if wait <= 0 {
		return time.Time{}
	}
	return now.Add(wait)
}

var errNoMemory = &apierror.Error{Kind: apierror.Overloaded, Cause: "responded, but the gateway had no memory available to decode the response"}

// limitedBody enforces a size limit on a response body, and reserves memory as it is read. It records its own errors in
// failure, which distinguishes a truncated or oversized body from malformed JSON.
type limitedBody struct {
	ctx     context.Context
	timeout *pausableTimeout
	queued  *ratelimit.QueuedRequest
	source  io.Reader

	size, limit, reserved int64
	contentLength         int64 // negative if unknown
	failure               *apierror.Error
}

func (b *limitedBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	b.size += int64(n)
	switch {
	case b.size > b.limit:
		b.failure = &apierror.Error{Kind: apierror.Invalid, Cause: fmt.Sprintf("returned a response larger than the limit of %d bytes", b.limit)}
	case err != nil && !errors.Is(err, io.EOF):
		b.failure = newTransportError(err)
	case b.reserveMemory() != nil:
		b.failure = errNoMemory
	default:
		return n, err
	}
	return 0, b.failure
}

// reserveMemory reserves contentLength if that is known, and otherwise 25% more than has been read.
func (b *limitedBody) reserveMemory() error {
	if b.size <= b.reserved || b.queued.ReserveMemory == nil {
		return nil
	}
	if b.reserved = min(b.contentLength, b.limit); b.reserved < b.size {
		b.reserved = b.size + b.size/4
	}
	// If this wait counted, each call in a long queue would time out just as it got its memory, and none would complete.
	defer b.timeout.pause()()
	return b.queued.ReserveMemory(b.ctx, int(b.queued.Size+b.reserved))
}
