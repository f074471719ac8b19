package e2e

import (
	"net/http"
	"testing"

	"github.com/coder/websocket"

	"switchboard/internal/testutil/gatewaytest"
)

func TestSocketAcceptsEachCredentialFormat(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, startSmallSimulator(t).URL)
	for name, c := range map[string]struct {
		handshake http.Header
		payload   gatewaytest.Object
	}{
		"lower case":       {payload: gatewaytest.Object{"authorization": "bearer " + watcher.Reason, "x-turnzero-authorization": "Bearer " + watcher.TurnZero}},
		"under headers":    {payload: gatewaytest.Object{"headers": newInitPayload(watcher), "other": 1}},
		"in the handshake": {handshake: watcher.Header()},
	} {
		s := openSocket(t, g, c.handshake)
		events := s.initialise(t, c.payload)
		s.send(t, "subscribe", "1", allUpdatesRequest)
		if u := events.readUpdate(t); len(u.Connections) != 7 {
			t.Errorf("%s: got %s", name, u.Body)
		}
	}
}

func TestSocketMultiplexesOperations(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, "--cache-ttl=1h")
	s := openSocket(t, g, nil)
	events := s.initialise(t, newInitPayload(watcher))
	for _, id := range []string{"completed", "open"} {
		s.send(t, "subscribe", id, allUpdatesRequest)
		events.readUpdate(t)
	}
	s.send(t, "complete", "completed", nil)
	waitForSubscriberCount(t, g, 1)

	s.send(t, "subscribe", "invalid", gatewaytest.Request{Query: `subscription { nothing }`})
	if f := events.expect(t, "error"); f.id != "invalid" || f.Codes()[0] != "GRAPHQL_VALIDATION_FAILED" {
		t.Errorf("got %s for %s", f.Body, f.id)
	}
	s.send(t, "subscribe", "query", gatewaytest.Request{Query: `{ connections { totalCount } }`})
	if f := events.expect(t, "next"); f.id != "query" || string(f.Data) != `{"connections":{"totalCount":7}}` {
		t.Errorf("got %s for %s", f.Body, f.id)
	}
	events.expect(t, "complete")
	s.send(t, "ping", "", nil)
	events.expect(t, "pong")

	// A stream sees a refresh without waiting for the TTL.
	breakLinear(providers)
	g.Query(t, watcher, gatewaytest.RefreshMutation).RequireOK(t)
	if u := events.expectChanges(t, linearFailureChange); u.id != "open" {
		t.Errorf("the change came for %q", u.id)
	}
}

func TestSocketClosesOnProtocolErrors(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, startSmallSimulator(t).URL)
	for expected, messages := range map[websocket.StatusCode][]string{
		4400: {"connection_init", "nonsense"},
		4401: {"subscribe"},
		4409: {"connection_init", "subscribe", "subscribe"},
		4429: {"connection_init", "connection_init"},
	} {
		s := openSocket(t, g, watcher.Header())
		for _, kind := range messages {
			if kind == "subscribe" {
				s.send(t, kind, "1", allUpdatesRequest)
			} else {
				s.send(t, kind, "", nil)
			}
		}
		events := s.listen()
		var f frame
		for f.kind != "closed" {
			f = gatewaytest.WaitForValue(t, "the socket to close", events.frames)
		}
		if f.closeStatus != expected {
			t.Errorf("%q closed with %d, expected %d", messages, f.closeStatus, expected)
		}
	}
	waitForSubscriberCount(t, g, 0)
}

func TestSocketChecksTheOrigin(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, startSmallSimulator(t).URL, "--cors-origin=https://app.example.com")
	for origin, expected := range map[string]int{
		g.URL:                               http.StatusSwitchingProtocols,
		"https://app.example.com":           http.StatusSwitchingProtocols,
		"http://app.example.com":            http.StatusForbidden,
		"https://app.example.com.evil.test": http.StatusForbidden,
		"null":                              http.StatusForbidden,
	} {
		if _, status, _ := g.OpenSocket(t.Context(), http.Header{"Origin": {origin}}); status != expected {
			t.Errorf("%s: got HTTP %d, expected %d", origin, status, expected)
		}
	}
}
