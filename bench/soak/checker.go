package main

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

// maxRefreshLag is how long a refresh may take to reach the other replicas.
const maxRefreshLag = time.Second

// violation is a way in which a response violates a guarantee. Its value is the report's row title.
type violation string

const (
	requestFailed     violation = "Requests that failed, or whose status was not 200"
	foreignData       violation = "Responses with another caller's data"
	dataMismatch      violation = "Responses that differ from the provider's data, with no error"
	staleNotFlagged   violation = "Responses older than the TTL, not marked as stale"
	staleTooLong      violation = "Responses older than `--stale-if-error` allows"
	refreshNotApplied violation = "Responses from before a `refresh` that should have arrived"
	unexpectedError   violation = "Errors or stale responses with no fault of the caller's provider to explain them"
)

var violations = []violation{requestFailed, foreignData, dataMismatch, staleNotFlagged, staleTooLong, refreshNotApplied, unexpectedError}

// caller is a pair of credentials, with the faults and the refresh that apply to it.
type caller struct {
	gatewaytest.Credentials
	isOneTime                   bool // sends a single request
	providerFaults, revocations faultWindow
	lastRefresh                 atomic.Pointer[refresh]
}

type refresh struct {
	replica    *gatewaytest.Process
	start, end time.Time
}

// observation is a request and its response.
type observation struct {
	caller  *caller
	query   string
	replica *gatewaytest.Process
	refresh *refresh // the caller's last refresh before the request, or nil
	timedResponse
}

// checker checks each response against its caller's data and the open fault windows. By itself, a Redis fault permits no
// stale response or error, only a late refresh.
type checker struct {
	expectedData                        map[string][]byte // each query's normalized data, recorded before any fault
	providerFaults, redisFaults, floods faultWindow

	responses, violations counter
	examples              sync.Map // the first error of each violation
}

func newChecker() *checker { return &checker{expectedData: map[string][]byte{}} }

func (c *checker) checkObservation(o observation) {
	switch {
	case len(o.Errors) > 0:
		c.responses.increment(o.Errors[0].Extensions.Code)
	case o.Extensions.Stale:
		c.responses.increment("Stale responses")
	case o.err == nil:
		c.responses.increment("Fresh responses")
	}
	if kind := c.findViolation(o); kind != "" {
		c.recordViolation(kind, o)
	}
}

func (c *checker) recordViolation(kind violation, o observation) {
	if c.violations.increment(string(kind)) <= maxDescribedViolations {
		fmt.Fprint(os.Stderr, c.describeViolation(kind, o))
	}
	c.examples.LoadOrStore(kind, cmp.Or(o.err, fmt.Errorf("%s got, after %s, the codes %s in %s", o.caller.Reason, formatDuration(o.latency), o.Codes(), o.Response)))
}

func (c *checker) getExample(kind violation) error {
	example, _ := c.examples.Load(kind)
	err, _ := example.(error)
	return err
}

func (c *checker) findViolation(o observation) violation {
	timestamp := o.FindOldestTimestamp()
	isOlderThan := func(age time.Duration) bool { return !timestamp.IsZero() && o.start.Sub(timestamp) > age }
	switch {
	case o.Status == http.StatusServiceUnavailable && slices.Equal(o.Codes(), []string{"OVERLOADED"}) && c.mayBeOverloaded(o):
		return ""
	case o.err != nil || o.Status != http.StatusOK:
		return requestFailed
	case o.caller.FindForeignMarker(o.Body) != "":
		return foreignData
	case len(o.Errors) == 0 && !bytes.Equal(normalizeData(o.Data), c.expectedData[o.query]):
		return dataMismatch
	case isOlderThan(soakTTL) && !o.Extensions.Stale:
		return staleNotFlagged
	case isOlderThan(soakTTL + soakStaleIfError):
		return staleTooLong
	case c.mustReflectRefresh(o) && isOlderThan(o.start.Sub(o.refresh.start)):
		return refreshNotApplied
	case !c.isExplainedByFaults(o):
		return unexpectedError
	}
	return ""
}

func (c *checker) mustReflectRefresh(o observation) bool {
	if o.refresh == nil {
		return false
	}
	return o.refresh.replica == o.replica ||
		o.start.Sub(o.refresh.end) > maxRefreshLag && !c.redisFaults.wasActiveSince(o.refresh.start)
}

// isExplainedByFaults reports whether an open fault window accounts for each of o's errors and for its staleness. It also
// detects a revoked key that is served past the TTL: the response would be stale with no provider fault.
func (c *checker) isExplainedByFaults(o observation) bool {
	var expected []string
	hasFault := c.providerFaults.wasActiveSince(o.start) || o.caller.providerFaults.wasActiveSince(o.start)
	if hasFault {
		expected = append(expected, "UPSTREAM_UNAVAILABLE", "UPSTREAM_INVALID", "RATE_LIMITED")
	}
	if o.caller.revocations.wasActiveSince(o.start) {
		expected = append(expected, "UNAUTHENTICATED")
	}
	if c.mayBeOverloaded(o) {
		expected = append(expected, "OVERLOADED")
		if o.latency >= soakTimeout { // The wait for a permit can take all of the short soakTimeout.
			expected = append(expected, "UPSTREAM_UNAVAILABLE")
		}
	}
	isUnexpected := func(code string) bool { return !slices.Contains(expected, code) }
	return (hasFault || !o.Extensions.Stale) && !slices.ContainsFunc(o.Codes(), isUnexpected)
}

// mayBeOverloaded reports whether the limiter for unverified credentials may be exhausted and o's caller may need a permit
// from it. A regular caller needs one only on a new replica that cannot reach Redis.
func (c *checker) mayBeOverloaded(o observation) bool {
	return (c.floods.wasActiveSince(o.start) || c.providerFaults.wasActiveSince(o.start)) && (o.caller.isOneTime || c.redisFaults.wasActiveSince(o.start))
}

// normalizeData replaces the parts of data that differ between callers and between fetches.
func normalizeData(data []byte) []byte {
	data = gatewaytest.MarkerPattern.ReplaceAll(data, []byte("marker"))
	data = gatewaytest.TimestampPattern.ReplaceAll(data, []byte("stamp"))
	return freshnessPattern.ReplaceAll(data, []byte("freshness"))
}
