package gatewaytest

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

// Only messages of up to maxPingSize bytes are decoded to check for a ping.
const maxPingSize = 32

// Socket is a WebSocket that uses the graphql-transport-ws protocol.
type Socket struct {
	*websocket.Conn
	message bytes.Buffer
}

// SocketMessage is a graphql-transport-ws message.
type SocketMessage struct {
	Type    string          `json:"type"`
	ID      string          `json:"id,omitempty"`
	Payload json.RawMessage `json:"payload,omitempty"`
}

// OpenSocket performs only the WebSocket handshake, and returns its HTTP status even on failure. The socket stays open until ctx ends.
func (p *Process) OpenSocket(ctx context.Context, header http.Header) (_ *Socket, status int, _ error) {
	options := &websocket.DialOptions{Subprotocols: []string{"graphql-transport-ws"}, HTTPHeader: header, HTTPClient: p.Client}
	conn, response, err := websocket.Dial(ctx, p.URL+"/graphql", options) //nolint:bodyclose // Dial closes it
	if response != nil {
		status = response.StatusCode
	}
	if err != nil {
		return nil, status, err
	}
	context.AfterFunc(ctx, func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	return &Socket{Conn: conn}, status, nil
}

// Send writes a message. It omits an empty id and a nil payload.
func (s *Socket) Send(kind, id string, payload any) (err error) {
	message := SocketMessage{Type: kind, ID: id}
	if payload != nil {
		if message.Payload, err = json.Marshal(payload); err != nil {
			return err
		}
	}
	return wsjson.Write(context.Background(), s.Conn, message)
}

// Next waits for a message other than a ping, and responds to pings. The bytes are valid until the next call.
func (s *Socket) Next() ([]byte, error) {
	for {
		_, reader, err := s.Reader(context.Background())
		if err != nil {
			return nil, err
		}
		s.message.Reset()
		if _, err := s.message.ReadFrom(reader); err != nil {
			return nil, err
		}
		if !isPing(s.message.Bytes()) {
			return s.message.Bytes(), nil
		}
		_ = s.Send("pong", "", nil) // If the socket has closed, the next read returns the error.
	}
}

func isPing(text []byte) bool {
	var message SocketMessage
	return len(text) <= maxPingSize && json.Unmarshal(text, &message) == nil && message.Type == "ping"
}
