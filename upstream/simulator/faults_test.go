package simulator_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"switchboard/upstream/simulator"
)

const endlessSize = 4 << 20

// detectFault sends a call over TCP, and returns the fault that the client observes, or "none".
func detectFault(t *testing.T, server *httptest.Server, timeout time.Duration) simulator.FaultKind {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	response, err := server.Client().Do(newRequest(ctx, server.URL, signIns, token))
	if errors.Is(err, context.DeadlineExceeded) {
		return simulator.Hang
	}
	if err != nil {
		return simulator.Reset
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, endlessSize))
	switch {
	case response.StatusCode >= 500:
		return simulator.ServerError
	case strings.HasPrefix(response.Header.Get("Content-Type"), "text/html"):
		return simulator.HTML
	case len(body) == endlessSize:
		return simulator.Endless
	case !json.Valid(body):
		return simulator.Truncated
	case string(body) == "null":
		return simulator.Null
	}
	return "none"
}

func TestClientObservesEachFault(t *testing.T) {
	s := simulator.New(simulator.Config{})
	server := httptest.NewServer(s)
	defer server.Close()
	for _, kind := range []simulator.FaultKind{
		simulator.Hang, simulator.Reset, simulator.ServerError, simulator.HTML,
		simulator.Truncated, simulator.Null, simulator.Endless,
	} {
		timeout := time.Minute
		if kind == simulator.Hang {
			timeout = 100 * time.Millisecond
		}
		remove := s.SetFault(simulator.Match{Provider: simulator.TurnZero}, simulator.Fault{Kind: kind})
		assertEqual(t, "observed fault", detectFault(t, server, timeout), kind)
		remove()
		assertEqual(t, "after the fault", detectFault(t, server, time.Minute), "none")
	}
}

func TestFaultAffectsOnlyMatchingCallsUpToItsCount(t *testing.T) {
	s := simulator.New(simulator.Config{})
	s.SetFault(
		simulator.Match{Resource: simulator.Self, Credential: key},
		simulator.Fault{Status: 429, Body: "slow down", Header: http.Header{"Retry-After": {"soon"}}, Times: 2},
	)
	assertEqual(t, "another key", sendCall(s, getSelf, otherKey).Code, 200)
	assertEqual(t, "another resource", sendCall(s, connections, key).Code, 200)
	for range 2 {
		got := sendCall(s, getSelf, key)
		assertEqual(t, "response", []any{got.Code, got.Body.String(), got.Header().Get("Retry-After")}, []any{429, "slow down", "soon"})
	}
	assertEqual(t, "the third call", sendCall(s, getSelf, key).Code, 200)

	s.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.ServerError})
	s.ClearFaults()
	assertEqual(t, "cleared", sendCall(s, getSelf, key).Code, 200)
}

func TestFaultRateSetsTheFractionOfFailedCalls(t *testing.T) {
	s := simulator.New(simulator.Config{FaultRate: 0.25})
	canceledCtx, cancel := context.WithCancel(t.Context())
	cancel() // So that a hang ends at once.
	validCount := 0
	for range 1000 {
		func() {
			defer func() { _ = recover() }() // A recorder has no connection to reset.
			recorder := httptest.NewRecorder()
			s.ServeHTTP(recorder, newRequest(canceledCtx, "", getSelf, key))
			validCount += strings.Count(recorder.Body.String(), simulator.OrgID)
		}()
	}
	if validCount < 700 || validCount > 800 {
		t.Errorf("%d of 1000 responses were valid, expected about 750", validCount)
	}
}
