package main

import (
	"bytes"
	"context"
	"fmt"

	"switchboard/internal/testutil/gatewaytest"
)

// stream waits for a subscription's next event. The bytes are valid until the next call.
type stream func() ([]byte, error)

// transport opens a subscription that lasts as long as the context.
type transport func(context.Context, *server, gatewaytest.Request) (stream, error)

// dialWebSocket opens a WebSocket that lasts as long as the context, and waits for its acknowledgement.
func (s *server) dialWebSocket(ctx context.Context, credentials gatewaytest.Credentials) (*gatewaytest.Socket, error) {
	socket, _, err := s.client.OpenSocket(ctx, credentials.Header())
	if err != nil {
		return nil, err
	}
	if err = socket.Send("connection_init", "", nil); err == nil {
		_, err = socket.Next()
	}
	return socket, err
}

var subscribeOverWebSocket = newWebSocketTransport(1)

// newWebSocketTransport returns a transport that starts subscriptionCount subscriptions on one WebSocket. Its stream
// returns the events of all of them.
func newWebSocketTransport(subscriptionCount int) transport {
	return func(ctx context.Context, s *server, request gatewaytest.Request) (stream, error) {
		socket, err := s.dialWebSocket(ctx, request.Credentials)
		for id := 0; err == nil && id < subscriptionCount; id++ {
			err = socket.Send("subscribe", fmt.Sprint(id), request)
		}
		return func() ([]byte, error) { return readNextEvent(socket) }, err
	}
}

// readNextEvent does not decode JSON, which for thousands of subscribers would take longer than the server's work.
func readNextEvent(socket *gatewaytest.Socket) ([]byte, error) {
	message, err := socket.Next()
	if err != nil {
		return nil, err
	}
	head, payload, _ := bytes.Cut(message, []byte(`"payload":`))
	if !bytes.Contains(head, []byte(`"next"`)) {
		return nil, fmt.Errorf("the subscription ended with %.300s", message)
	}
	return bytes.TrimSuffix(bytes.TrimSpace(payload), []byte("}")), nil
}

func subscribeOverSSE(ctx context.Context, s *server, request gatewaytest.Request) (stream, error) {
	events, err := s.client.OpenEventStream(ctx, request)
	return func() ([]byte, error) {
		_, event, err := events.Next()
		return event, err
	}, err
}

func subscribeOverMultipart(ctx context.Context, s *server, request gatewaytest.Request) (stream, error) {
	parts, err := s.client.OpenMultipart(ctx, request, gatewaytest.AcceptSubscription)
	return parts.NextEvent, err
}
