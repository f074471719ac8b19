package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/vektah/gqlparser/v2/ast"
	"go.opentelemetry.io/otel/propagation"
	"golang.org/x/sync/semaphore"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/graph/binding"
	"switchboard/inflight"
	"switchboard/internal/bufferpool"
	"switchboard/server/connlimit"
	"switchboard/server/pipeline"
)

// This file implements the graphql-transport-ws protocol. gqlgen's implementation is not used, because it has no
// write deadline and no limit on operations, and mishandles an operation whose id is reused.
const (
	socketProtocol      = "graphql-transport-ws"
	initTimeout         = 10 * time.Second
	maxSocketOperations = 1000
	// maxSocketQueries limits concurrent queries and mutations, so that a client that does not read holds few responses in memory.
	maxSocketQueries     = 8
	maxOperationIDLength = 256
	messageBufferSize    = 16 << 10
	// closeFrameTimeout is the time to write a close frame to a client whose upload is aborted.
	closeFrameTimeout = 50 * time.Millisecond

	closeBadRequest    websocket.StatusCode = 4400
	closeUnauthorized  websocket.StatusCode = 4401
	closeBadProtocol   websocket.StatusCode = 4406
	closeInitTimeout   websocket.StatusCode = 4408
	closeDuplicateID   websocket.StatusCode = 4409
	closeDuplicateInit websocket.StatusCode = 4429
)

type socketMessage struct {
	Type    string          `json:"type"`
	ID      string          `json:"id"`
	Payload json.RawMessage `json:"payload"`
}

// socket is one WebSocket. One goroutine reads its messages, and each operation runs in its own goroutine.
type socket struct {
	server      *Server
	conn        *websocket.Conn
	requestID   string
	header      http.Header           // of the handshake
	credentials *pipeline.Credentials // nil until connection_init; used only by the reading goroutine
	querySlots  *semaphore.Weighted

	writeMu    sync.Mutex
	writeTimer *time.Timer // closes the socket when it fires; it runs only during the write of a chunk

	mu         sync.Mutex
	operations map[string]*context.CancelFunc // by id; the pointer distinguishes operations that reuse an id
	isDraining bool
	running    sync.WaitGroup // never incremented from 0 once isDraining is set
}

func (s *Server) serveSocket(w http.ResponseWriter, r *http.Request) {
	s.sockets.Add(1)
	defer s.sockets.Done()
	id := assignRequestID(w, r)
	if !s.isSocketOriginAllowed(r) {
		http.Error(w, "This origin may not open a WebSocket. The gateway's operator can allow it with --cors-origin.", http.StatusForbidden)
		return
	}
	conn, err := websocket.Accept(handshakeWriter{w}, r, &websocket.AcceptOptions{
		Subprotocols:       []string{socketProtocol},
		InsecureSkipVerify: true, // The origin was checked above.
	})
	if err != nil {
		return // Accept has written the response.
	}
	defer func() { _ = conn.CloseNow() }()
	if conn.Subprotocol() != socketProtocol {
		_ = conn.Close(closeBadProtocol, "Use the subprotocol "+socketProtocol)
		return
	}
	conn.SetReadLimit(int64(s.Limits.Body))
	c := &socket{
		server: s, conn: conn, requestID: id, header: r.Header,
		querySlots: semaphore.NewWeighted(maxSocketQueries), operations: map[string]*context.CancelFunc{},
	}
	c.writeTimer = time.AfterFunc(s.keepalive, func() { _ = conn.CloseNow() })
	c.writeTimer.Stop()
	c.serve(r.Context())
}

// handshakeWriter writes the handshake's header names in the letter case of RFC 6455. net/http would write
// "Sec-Websocket-Protocol", and some clients, such as Python's gql, match the name case-sensitively.
type handshakeWriter struct{ http.ResponseWriter }

func (w handshakeWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w handshakeWriter) WriteHeader(status int) {
	header := w.Header()
	canonical := header.Clone()
	for name, values := range canonical {
		if suffix, ok := strings.CutPrefix(name, "Sec-Websocket-"); ok {
			delete(header, name)
			header["Sec-WebSocket-"+suffix] = values
		}
	}
	w.ResponseWriter.WriteHeader(status)
	maps.Copy(header, canonical) // Accept reads the subprotocol from the canonical name.
}

func (c *socket) serve(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer c.running.Wait()
	defer cancel()
	defer context.AfterFunc(c.server.StreamsContext, c.drain)()
	go func() {
		runPings(ctx, c.server.keepalive, func() error {
			ctx, cancel := context.WithTimeout(ctx, c.server.keepalive)
			defer cancel()
			return c.conn.Ping(ctx)
		})
		cancel()
	}()
	initTimer := time.AfterFunc(initTimeout, func() { _ = c.conn.Close(closeInitTimeout, "Connection initialisation timeout") })
	defer initTimer.Stop()

	for c.receiveMessage(ctx, cancel) {
		if c.credentials != nil {
			initTimer.Stop()
		}
	}
}

// drain waits for the running queries, and then closes the socket with a code that makes clients reconnect.
func (c *socket) drain() {
	c.mu.Lock()
	c.isDraining = true
	c.mu.Unlock()
	c.running.Wait()
	_ = c.conn.Close(websocket.StatusGoingAway, pipeline.ErrDraining.Error())
}

// receiveMessage reads and handles one message, and reports whether the socket is still open. cancel cancels ctx.
func (c *socket) receiveMessage(ctx context.Context, cancel context.CancelFunc) bool {
	_, reader, err := c.conn.Reader(ctx)
	if err != nil {
		return false
	}
	buffer := bufferpool.Get(messageBufferSize)
	defer bufferpool.Put(buffer)
	message, err := c.server.ReadMessage(ctx, *cmp.Or(c.credentials, new(pipeline.Credentials)), pipeline.Upload{
		Source: reader, MaxBytes: c.server.Limits.Body,
		Abort: func() {
			// Close cannot interrupt the read of a partial frame, but canceling ctx does.
			go func() { _ = c.conn.Close(websocket.StatusTryAgainLater, string(graph.CodeOverloaded)) }()
			time.AfterFunc(closeFrameTimeout, cancel)
		},
	}, *buffer)
	if err != nil {
		if errors.Is(err, inflight.ErrOverloaded) {
			_ = c.conn.Close(websocket.StatusTryAgainLater, string(graph.CodeOverloaded))
		}
		return false
	}
	defer message.Release()
	closeCode, reason := c.handleMessage(ctx, message)
	if closeCode != 0 {
		_ = c.conn.Close(closeCode, reason)
	}
	return closeCode == 0
}

// handleMessage returns a closeCode other than 0 if the message violates the protocol.
func (c *socket) handleMessage(ctx context.Context, raw *pipeline.Message) (closeCode websocket.StatusCode, reason string) {
	if !pipeline.IsUTF8(raw.Text) {
		return closeBadRequest, "The message is not UTF-8"
	}
	var message socketMessage
	if json.Unmarshal(raw.Text, &message) != nil {
		return closeBadRequest, "The message is not a JSON object with a type"
	}
	switch message.Type {
	case "connection_init":
		if c.credentials != nil {
			return closeDuplicateInit, "Too many initialisation requests"
		}
		if c.credentials = parseInitCredentials(message.Payload, c.header); c.credentials == nil {
			return closeBadRequest, "the payload of connection_init must be an object"
		}
		_ = c.send("connection_ack", "", nil)
	case "subscribe":
		return c.handleSubscribe(ctx, message.ID, pipeline.Input{Text: message.Payload, IsStreamed: true, Message: raw})
	case "complete":
		c.cancelOperation(message.ID, nil)
	case "ping":
		_ = c.send("pong", "", nil)
	case "pong":
	default:
		return closeBadRequest, "Unknown message type"
	}
	return 0, ""
}

// parseInitCredentials reads the payload of connection_init, because a browser cannot set a WebSocket's headers. Its keys are header
// names, at the top level or under "headers". If it has no credential, handshake's are used. It returns nil if payload is not an object.
func parseInitCredentials(payload json.RawMessage, handshake http.Header) *pipeline.Credentials {
	var topLevel, nested map[string]json.RawMessage
	if len(payload) > 0 && json.Unmarshal(payload, &topLevel) != nil {
		return nil
	}
	_ = json.Unmarshal(topLevel["headers"], &nested)
	header := http.Header{}
	for _, fields := range []map[string]json.RawMessage{topLevel, nested} {
		for name, raw := range fields {
			var value string
			if json.Unmarshal(raw, &value) == nil && value != "" && !slices.Contains(header.Values(name), value) {
				header.Add(name, value)
			}
		}
	}
	return new(cmp.Or(getCredentials(header), getCredentials(handshake)))
}

func (c *socket) handleSubscribe(ctx context.Context, id string, input pipeline.Input) (closeCode websocket.StatusCode, reason string) {
	c.mu.Lock()
	operationCount, isDuplicate, isDraining := len(c.operations), c.operations[id] != nil, c.isDraining
	if !isDraining {
		c.running.Add(1) // This is under c.mu, so that drain waits for the operation.
		defer c.running.Done()
	}
	c.mu.Unlock()
	switch {
	case c.credentials == nil:
		return closeUnauthorized, "Unauthorized"
	case id == "" || len(id) > maxOperationIDLength:
		return closeBadRequest, fmt.Sprintf("An operation's id must have 1 to %d bytes, but has %d", maxOperationIDLength, len(id))
	case isDuplicate:
		return closeDuplicateID, "Subscriber for this id already exists"
	case isDraining: // The client sends the operation again after it reconnects.
	case operationCount >= maxSocketOperations:
		c.sendErrors(id, engine.ErrorsOf(graph.NewTooCostlyError(maxSocketOperations, "operations on one socket", "")))
	case !connlimit.FromContext(ctx).BeginOperation():
		c.server.Metrics.Overloaded.Inc()
		c.sendErrors(id, noConnectionMemoryErrors)
	default:
		c.startOperation(ctx, id, input)
	}
	return 0, ""
}

// startOperation prepares the operation before the next message is read, so that a socket holds one text at a time.
func (c *socket) startOperation(ctx context.Context, id string, input pipeline.Input) {
	ctx, cancel := context.WithCancel(ctx)
	c.mu.Lock()
	c.operations[id] = &cancel
	c.mu.Unlock()
	request := new(pipeline.Request)
	request.Begin(ctx, c.server.transports.websocket, c.requestID, *c.credentials, propagation.HeaderCarrier(c.header))
	prepareError := request.Prepare(input)
	c.running.Go(func() {
		defer connlimit.FromContext(ctx).EndOperation()
		defer cancel()
		finalErrors, err := c.runOperation(request, id, prepareError)
		// The id is freed before the last message, because the client may reuse it as soon as it receives that message.
		switch wasActive := c.cancelOperation(id, &cancel); {
		case !wasActive || err != nil:
		case len(finalErrors) > 0:
			c.sendErrors(id, finalErrors)
		default:
			_ = c.send("complete", id, nil)
		}
	})
}

// runOperation ends request. Its results are those of pipeline.Request.Stream.
func (c *socket) runOperation(request *pipeline.Request, id string, requestError *pipeline.RequestError) (finalErrors []engine.Error, err error) {
	defer request.End()
	ctx := request.Context()
	if requestError == nil && request.Kind() != ast.Subscription {
		if err := c.querySlots.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer c.querySlots.Release(1)
		requestError = request.Readmit() // The client controls how long the wait for the slot takes.
	}
	if requestError != nil {
		return request.Log.RecordRejection(requestError), nil
	}
	return request.Stream(ctx, func(body []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return c.send("next", id, body)
	})
}

// cancelOperation cancels and removes the operation with id, and reports whether there was one.
// If expected is not nil, it ignores a later operation that reuses id.
func (c *socket) cancelOperation(id string, expected *context.CancelFunc) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	cancel := c.operations[id]
	if cancel == nil || expected != nil && cancel != expected {
		return false
	}
	(*cancel)()
	delete(c.operations, id)
	return true
}

func (c *socket) sendErrors(id string, errs []engine.Error) {
	_ = c.send("error", id, engine.AppendErrors(nil, errs))
}

// send writes one message. It closes the socket if the client stops reading.
func (c *socket) send(messageType, id string, payload []byte) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	defer c.writeTimer.Stop()
	c.writeTimer.Reset(c.server.keepalive)
	buffer := bufferpool.Get(messageBufferSize)
	defer bufferpool.Put(buffer)
	prefix := binding.AppendName(append(*buffer, `{"type":`...), messageType)
	if id != "" {
		prefix = binding.AppendString(append(prefix, `,"id":`...), id)
	}
	if payload != nil {
		prefix = append(prefix, `,"payload":`...)
	}
	var err error
	if len(prefix)+len(payload) < cap(prefix) {
		err = c.conn.Write(context.Background(), websocket.MessageText, append(append(prefix, payload...), '}'))
	} else {
		err = c.sendInFrames(prefix, payload)
	}
	if err != nil {
		err = errors.Join(err, c.conn.CloseNow())
	}
	return err
}

// sendInFrames avoids copying a large payload, which other subscribers share. It requires c.writeMu.
func (c *socket) sendInFrames(prefix, payload []byte) error {
	writer, err := c.conn.Writer(context.Background(), websocket.MessageText)
	if err != nil {
		return err
	}
	for _, segment := range [][]byte{prefix, payload, []byte("}")} {
		for chunk := range slices.Chunk(segment, chunkSize) {
			c.writeTimer.Reset(c.server.keepalive)
			if _, err := writer.Write(chunk); err != nil {
				return err
			}
		}
	}
	return writer.Close()
}
