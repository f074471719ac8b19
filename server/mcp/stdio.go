package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"switchboard/internal/bom"
	"switchboard/internal/graphqlresponse"
)

// Stdio serves one client, which sends one message on each line of Input.
type Stdio struct {
	Input            io.Reader
	Output           io.Writer
	Version          string
	MaxMessageBytes  int
	MaxBatchMessages int

	// Exactly one of Local and Remote must be set.
	Local  *Caller
	Remote PostFunc
}

// Run serves until Input ends or ctx is canceled, and cancels the calls in progress. It may leave a read of Input blocked.
func (s Stdio) Run(ctx context.Context) error {
	sessionCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	sdkInput, toSDK := io.Pipe()
	d := &dispatcher{
		server: newServer(s.Version), output: &lockedWriter{writer: s.Output}, toSDK: toSDK, maxBatchMessages: s.MaxBatchMessages,
		session: &session{backend: s.Remote.runRequest, ctx: sessionCtx, drainCtx: sessionCtx},
	}
	if s.Local != nil {
		d.session.backend = s.Local.runRequest
	}
	go func() { toSDK.CloseWithError(d.dispatchLines(s.Input, s.MaxMessageBytes)) }()
	err := d.sdkServer.Run(d.session.newContext(), &sdk.IOTransport{Reader: sdkInput, Writer: sdkWriter{d}, MaxLineLength: -1})
	if ctx.Err() != nil || errors.Is(err, io.EOF) {
		return nil //nolint:nilerr // These are the two ways in which a client ends the session.
	}
	return err
}

// batchVersion is the only protocol version that has batches.
const batchVersion = "2025-03-26"

// dispatcher runs valid calls directly, and passes the other valid messages to the SDK.
type dispatcher struct {
	*server
	session *session
	output  *lockedWriter
	toSDK   io.Writer
	cancels sync.Map // the context.CancelFunc of each direct call in progress, by the JSON of its id

	maxBatchMessages int
	batchIDs         sync.Map // the set of each jsonrpc.ID in a batch that has no response yet

	requestedVersion string // from `initialize`
}

func (d *dispatcher) sendMessage(message []byte) { _, _ = d.output.Write(message) }

// dispatchLines responds to an invalid line itself, because the SDK would end the session.
func (d *dispatcher) dispatchLines(input io.Reader, maxBytes int) error {
	reader := bufio.NewReaderSize(input, maxBytes+len("\r\n"))
	for {
		line, err := reader.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = reader.ReadSlice('\n')
			}
			d.sendMessage(formatProtocolError(jsonrpc.CodeInvalidRequest, fmt.Sprintf("The message exceeds --max-body-size (%d bytes).", maxBytes)))
		} else if line = bytes.TrimSpace(bom.Decode(line)); len(line) > 0 {
			err = cmp.Or(d.dispatchLine(line), err)
		}
		if err != nil {
			return err
		}
	}
}

// dispatchLine keeps no reference to line.
func (d *dispatcher) dispatchLine(line []byte) error {
	if m := parseCall(line); m != nil {
		d.startCall(m)
		return nil
	}
	messages, code, err := decodeLine(line)
	if err != nil {
		d.sendMessage(formatProtocolError(code, err.Error()))
		return nil
	}
	if line[0] == '[' {
		if err := d.admitBatch(messages); err != nil {
			d.sendMessage(formatProtocolError(jsonrpc.CodeInvalidRequest, err.Error()))
			return nil
		}
	}
	var message struct {
		Method string `json:"method"`
		Params struct {
			RequestID jsontext.Value `json:"requestId"`
			Version   string         `json:"protocolVersion"`
		} `json:"params"`
	}
	_ = json.Unmarshal(line, &message) // The SDK reports invalid parameters.
	switch message.Method {
	case "initialize":
		d.requestedVersion = cmp.Or(d.requestedVersion, message.Params.Version)
	case "notifications/cancelled": //nolint:misspell // the protocol's spelling
		if cancel, ok := d.cancels.Load(string(message.Params.RequestID)); ok {
			cancel.(context.CancelFunc)()
		}
	}
	_, err = fmt.Fprintf(d.toSDK, "%s\n", line)
	return err
}

// admitBatch adds the ids of messages to d.batchIDs, or fails. The SDK would end the session for another version or a duplicate id.
func (d *dispatcher) admitBatch(messages []jsonrpc.Message) error {
	if d.requestedVersion != batchVersion {
		return errors.New("a batch needs the protocol version " + batchVersion + "; send one message on each line")
	}
	if len(messages) > d.maxBatchMessages {
		return fmt.Errorf("the batch has %d messages, and --max-batch is %d", len(messages), d.maxBatchMessages)
	}
	ids := map[jsonrpc.ID]bool{}
	for _, message := range messages {
		if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
			if _, isPending := d.batchIDs.Load(request.ID); isPending || ids[request.ID] {
				return fmt.Errorf("the batch has the duplicate id %.80q; each request in progress needs its own id", fmt.Sprint(request.ID.Raw()))
			}
			ids[request.ID] = true
		}
	}
	for id := range ids {
		d.batchIDs.Store(id, true)
	}
	return nil
}

// sdkWriter is the SDK's output. It removes the ids of a batch's responses from batchIDs.
type sdkWriter struct{ dispatcher *dispatcher }

func (w sdkWriter) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("[")) {
		messages, _, _ := decodeLine(line)
		for _, message := range messages {
			if response, ok := message.(*jsonrpc.Response); ok {
				w.dispatcher.batchIDs.Delete(response.ID)
			}
		}
	}
	return w.dispatcher.output.Write(line)
}

func (sdkWriter) Close() error { return nil }

// startCall runs m in a new goroutine. A canceled call gets no response.
func (d *dispatcher) startCall(m *callMessage) {
	ctx, cancel := context.WithCancel(d.session.ctx)
	d.cancels.Store(string(m.ID), cancel)
	go func() {
		defer cancel()
		c, endCall := d.session.beginCall(ctx, getTools()[m.Params.Name])
		defer endCall()
		c.onProgress = newProgressNotifier(func(progress *sdk.ProgressNotificationParams) {
			if token := m.Params.Meta.ProgressToken; token != nil {
				progress.ProgressToken = token
				params, _ := json.Marshal(progress)
				d.sendMessage(fmt.Appendf(nil, `{"jsonrpc":"2.0","method":"notifications/progress","params":%s}`+"\n", params))
			}
		})
		r := c.run(m.Params.Arguments)
		if d.cancels.Delete(string(m.ID)); ctx.Err() == nil {
			d.sendResult(m, r, d.sendMessage)
		}
	}()
}

// decodeLine returns an error and its JSON-RPC code unless line is one message, or a batch of them.
func decodeLine(line []byte) (messages []jsonrpc.Message, code int64, _ error) {
	if !jsontext.Value(line).IsValid(graphqlresponse.LenientSyntax) {
		return nil, jsonrpc.CodeParseError, errors.New("the line is not one JSON value")
	}
	var texts []jsontext.Value
	if json.Unmarshal(line, &texts, graphqlresponse.LenientSyntax) != nil || len(texts) == 0 {
		texts = []jsontext.Value{line}
	}
	for _, text := range texts {
		message, err := jsonrpc.DecodeMessage(text)
		if err != nil {
			return nil, jsonrpc.CodeInvalidRequest, err
		}
		messages = append(messages, message)
	}
	return messages, 0, nil
}

// lockedWriter keeps each message whole. The SDK and the dispatcher both write a message in one call.
type lockedWriter struct {
	mu     sync.Mutex
	writer io.Writer
}

func (w *lockedWriter) Write(message []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writer.Write(message)
}
