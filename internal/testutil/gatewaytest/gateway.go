package gatewaytest

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"testing"
	"time"

	"switchboard/internal/testutil/poll"
)

// Gateway is a Process whose methods fail the test when the gateway cannot be reached. Call them from the test's
// goroutine. For concurrent requests, use SendAsync or the methods of Process.
type Gateway struct{ *Process }

// Query posts an operation that has no variables.
func (g *Gateway) Query(t testing.TB, credentials Credentials, query string) *Response {
	t.Helper()
	return g.Send(t, Request{Credentials: credentials, Query: query})
}

// Send sends a GraphQL request.
func (g *Gateway) Send(t testing.TB, request Request) *Response {
	t.Helper()
	return g.SendAsync(t, request)()
}

// SendAsync sends request in a new goroutine. getResponse waits for the response.
func (g *Gateway) SendAsync(t testing.TB, request Request) (getResponse func() *Response) {
	var (
		done     sync.WaitGroup
		response *Response
		err      error
	)
	done.Go(func() {
		ctx, cancel := context.WithTimeout(t.Context(), Timeout)
		defer cancel()
		response, err = g.Do(ctx, request)
	})
	return func() *Response {
		t.Helper()
		done.Wait()
		requireNoError(t, err)
		return response
	}
}

// Get is Fetch for a test.
func (g *Gateway) Get(t testing.TB, url string) *Response {
	t.Helper()
	response, err := g.Fetch(t.Context(), url)
	requireNoError(t, err)
	return response
}

// ReadMetric reads /metrics and returns Metrics.Sum.
func (g *Gateway) ReadMetric(t testing.TB, name string, labels ...string) float64 {
	t.Helper()
	metrics, err := g.ReadMetrics(t.Context())
	requireNoError(t, err)
	return metrics.Sum(name, labels...)
}

// RequireOK fails the test unless the response is HTTP 200 with data and without errors.
func (r *Response) RequireOK(t testing.TB) *Response {
	t.Helper()
	if r.Status != http.StatusOK || len(r.Errors) > 0 || len(r.Data) == 0 {
		t.Fatalf("expected data and no errors, got %s", r)
	}
	return r
}

// Decode reads a response's data as a T.
func Decode[T any](t testing.TB, r *Response) T {
	t.Helper()
	var data T
	if err := json.Unmarshal(r.Data, &data); err != nil {
		t.Fatalf("%v in %s", err, r)
	}
	return data
}

// WaitUntil polls until condition returns true, and fails the test after Timeout.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	requireNoError(t, poll.Until(context.Background(), description, pollInterval, func() (bool, error) { return condition(), nil }))
}

// WaitForValue receives from channel, and fails the test after Timeout.
func WaitForValue[T any](t testing.TB, description string, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(Timeout):
		t.Fatalf("timed out after %s waiting for %s", Timeout, description)
	}
	return value
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
