package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

// timedResponse is a response and its latency. If the request failed, err is set and Response is empty.
type timedResponse struct {
	*gatewaytest.Response
	err     error
	start   time.Time
	latency time.Duration
}

func sendRequest(ctx context.Context, replica *gatewaytest.Process, request gatewaytest.Request) timedResponse {
	ctx, cancel := context.WithTimeout(ctx, gatewaytest.Timeout)
	defer cancel()
	start := time.Now()
	response, err := replica.Do(ctx, request)
	if err != nil {
		response = &gatewaytest.Response{}
	}
	return timedResponse{response, err, start, time.Since(start)}
}

func sendQuery(ctx context.Context, replica *gatewaytest.Process, caller gatewaytest.Credentials, query string) timedResponse {
	return sendRequest(ctx, replica, gatewaytest.Request{Credentials: caller, Query: query})
}

// readConnections queries Reason's connections.
func readConnections(ctx context.Context, replica *gatewaytest.Process, caller gatewaytest.Credentials) timedResponse {
	return sendQuery(ctx, replica, caller, gatewaytest.ReasonTimestampQuery)
}

func (r timedResponse) expect(description string, ok bool) error {
	if r.err == nil && (r.Status != http.StatusOK || !ok) {
		return fmt.Errorf("expected %s, got %s", description, r.Response)
	}
	return r.err
}

func (r timedResponse) expectFresh() error {
	return r.expect("a fresh response", len(r.Errors) == 0 && !r.Extensions.Stale)
}

func (r timedResponse) expectStale() error {
	return r.expect("a stale response", len(r.Errors) == 0 && r.Extensions.Stale && !r.FindOldestTimestamp().IsZero())
}

func (r timedResponse) expectCode(code string) error {
	return r.expect(code, slices.Equal(r.Codes(), []string{code}) && r.FindOldestTimestamp().IsZero())
}
