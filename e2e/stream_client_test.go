package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/coder/websocket"

	"switchboard/internal/testutil/gatewaytest"
)

// frame is a message of any transport. Its kind is "closed" once the connection has ended.
type frame struct {
	kind, id string
	gatewaytest.Response
	closeStatus websocket.StatusCode
}

func newFrame(kind string, payload []byte) frame {
	f := frame{kind: kind,
		Body: payload}
	if kind == "error" {
		_ = json.Unmarshal(payload, &f.Errors)
	} else {
		_ = json.Unmarshal(payload, &f.Response)
	}
	return f
}

type stream struct {
	frames     <-chan frame
	disconnect func() // closes the connection without a closing handshake
}

// readInBackground reads frames continuously, so that the gateway does not disconnect the test as a slow reader.
func readInBackground(next func() (frame, error), disconnect func()) stream {
	frames := make(chan frame, 256)
	go func() {
		f, err := next()
		for ; err == nil; f, err = next() {
			frames <- f
		}
		frames <- frame{kind: "closed", closeStatus: websocket.CloseStatus(err)}
	}()
	return stream{frames, disconnect}
}

type subscriber func(*testing.T, *gatewaytest.Gateway, gatewaytest.Request) stream

func runOnEachTransport(t *testing.T, test func(*testing.T, subscriber)) {
	t.Parallel()
	for name, subscribe := range map[string]subscriber{"websocket": subscribeOverWebSocket, "sse": subscribeOverSSE, "multipart": subscribeOverMultipart} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, subscribe)
		})
	}
}

func (s stream) expect(t *testing.T, kind string) frame {
	t.Helper()
	f := gatewaytest.WaitForValue(t, "a "+kind+" message", s.frames)
	if f.kind != kind {
		t.Fatalf("expected a %s message, got %s (%d) %.1000s", kind, f.kind, f.closeStatus, f.Body)
	}
	return f
}

// expectEndWithCode skips events, and requires the stream to end with code.
func (s stream) expectEndWithCode(t *testing.T, code string) {
	t.Helper()
	f := gatewaytest.WaitForValue(t, "the stream's end", s.frames)
	for f.kind == "next" && len(f.Data) > len("null") {
		f = gatewaytest.WaitForValue(t, "the stream's end", s.frames)
	}
	if len(f.Errors) == 0 || slices.ContainsFunc(f.Codes(), func(got string) bool { return got != code }) {
		t.Fatalf("expected the end with %s, got %s (%d) %s", code, f.kind, f.closeStatus, f.Body)
	}
	if f.kind == "next" {
		s.expect(t, "complete")
	}
}

func subscribeOverSSE(t *testing.T, g *gatewaytest.Gateway, r gatewaytest.Request) stream {
	t.Helper()
	ctx, disconnect := context.WithCancel(t.Context())
	events := openSSE(ctx, t, g, r)
	return readInBackground(func() (frame, error) {
		kind, data, err := events.Next()
		return newFrame(kind, data), err
	}, disconnect)
}

func openSSE(ctx context.Context, t *testing.T, g *gatewaytest.Gateway, r gatewaytest.Request) *gatewaytest.EventStream {
	t.Helper()
	events, err := g.OpenEventStream(ctx, r)
	if err != nil {
		t.Fatal(err)
	}
	return events
}

// subscribeOverMultipart maps a rejection to an "error" frame, and the closing delimiter to "complete".
func subscribeOverMultipart(t *testing.T, g *gatewaytest.Gateway, r gatewaytest.Request) stream {
	t.Helper()
	ctx, disconnect := context.WithCancel(t.Context())
	parts, err := g.OpenMultipart(ctx, r, gatewaytest.AcceptSubscription)
	if rejection, ok := errors.AsType[gatewaytest.NotMultipartError](err); ok {
		frames := make(chan frame, 1)
		frames <- frame{kind: "error", Response: *rejection.Response}
		return stream{frames, disconnect}
	} else if err != nil {
		t.Fatal(err)
	}
	complete := false
	return readInBackground(func() (frame, error) {
		if complete {
			return frame{}, io.EOF
		}
		event, err := parts.NextEvent()
		if complete = err == io.EOF; complete { //nolint:errorlint // A wrapped io.EOF means that the response was truncated.
			return frame{kind: "complete"}, nil
		}
		return newFrame("next", event), err
	}, disconnect)
}

// subscribeOverWebSocket sends the credentials in connection_init, as a browser must.
func subscribeOverWebSocket(t *testing.T, g *gatewaytest.Gateway, r gatewaytest.Request) stream {
	t.Helper()
	s := openSocket(t, g, nil)
	events := s.initialise(t, newInitPayload(r.Credentials))
	s.send(t, "subscribe", "1", r)
	return events
}

func newInitPayload(credentials gatewaytest.Credentials) gatewaytest.Object {
	payload := gatewaytest.Object{}
	for name, values := range credentials.Header() {
		payload[name] = values[0]
	}
	return payload
}

type socket struct{ *gatewaytest.Socket }

func openSocket(t *testing.T, g *gatewaytest.Gateway, header http.Header) socket {
	t.Helper()
	s, _, err := g.OpenSocket(t.Context(), header)
	if err != nil {
		t.Fatal(err)
	}
	return socket{s}
}

func (s socket) send(t *testing.T, kind, id string, payload any) {
	t.Helper()
	if err := s.Send(kind, id, payload); err != nil {
		t.Fatal(err)
	}
}

func (s socket) initialise(t *testing.T, payload gatewaytest.Object) stream {
	t.Helper()
	events := s.listen()
	s.send(t, "connection_init", "", payload)
	events.expect(t, "connection_ack")
	return events
}

func (s socket) listen() stream {
	return readInBackground(func() (frame, error) {
		var message gatewaytest.SocketMessage
		text, err := s.Next()
		if err == nil {
			err = json.Unmarshal(text, &message)
		}
		f := newFrame(message.Type, message.Payload)
		f.id = message.ID
		return f, err
	}, func() { _ = s.CloseNow() })
}
