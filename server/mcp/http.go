package mcp

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/internal/coalesce"
	"switchboard/internal/wait"
	"switchboard/server/pipeline"
)

// messageCopies is how many copies of a message the SDK and a call hold until the call ends.
const messageCopies = 8

// maxSmallMessageBytes is the size up to which decoding a message costs about as much as a cached request, and needs no CPU slot.
const maxSmallMessageBytes = 8 << 10

// Handler is stateless Streamable HTTP, for requests that are already admitted and read.
type Handler struct {
	*server
	pipeline   *pipeline.Pipeline
	sdkHandler http.Handler
}

// NewHandler returns a Handler that pings a slow call's stream at the interval keepalive.
func NewHandler(p *pipeline.Pipeline, version string, keepalive time.Duration) *Handler {
	s := newServer(version)
	return &Handler{s, p, sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return s.sdkServer }, &sdk.StreamableHTTPOptions{
		Stateless: true, StreamKeepAlive: keepalive,
		MaxRequestBodyBytes: -1, // --max-body-size has been applied.
		// The SDK would reject a reverse proxy on the same machine. The check of Origin prevents DNS rebinding instead.
		DisableLocalhostProtection: true,
	})}
}

var (
	jsonType = []string{"application/json"}

	errMessageOverloaded = pipeline.NewRequestError(pipeline.CauseOverloaded, pipeline.NewOverloadError(
		"Other large messages use the memory for this one. Retry after 1 s, add replicas, or raise --max-in-flight."))
)

// ServeMessage responds to r, whose body is text and which envelope has admitted. If err is not nil, it has written nothing.
// isLogged means that the message's GraphQL requests have their own log lines, so envelope needs none.
func (h *Handler) ServeMessage(w http.ResponseWriter, r *http.Request, text []byte, envelope *pipeline.Request, caller Caller) (isLogged bool, err *pipeline.RequestError) {
	sendJSON := func(response []byte) {
		coalesce.Yield(r.Context())
		w.Header()["Content-Type"], w.Header()["Content-Length"] = jsonType, []string{strconv.Itoa(len(response))}
		_, _ = coalesce.Write(r.Context(), w, response)
	}
	isSmall, rateErr := len(text) <= maxSmallMessageBytes, envelope.ChargeRate()
	var m *callMessage
	switch {
	case isSmall:
		m = parseCall(text)
	case rateErr != nil:
		return false, rateErr
	default:
		if err := envelope.RunWithCPUSlot(func() { m = parseCall(text) }); err != nil {
			return false, err
		}
	}
	isDirect := m != nil && m.matchesHeader(r.Header)
	if rateErr != nil {
		if isDirect { // The model can read a result, but not an HTTP error.
			h.sendResult(m, &result{text: pipeline.FormatErrors(envelope.Log.RecordRejection(rateErr)), isError: true}, sendJSON)
			return false, nil
		}
		if err := retryRateCharge(envelope, rateErr); err != nil {
			return false, err
		}
	}
	if isDirect {
		if cached := callFromCache(envelope, m); cached != nil {
			h.sendResult(m, cached, sendJSON)
			return false, nil
		}
	}

	if maxCount := h.pipeline.Limits.Batch; m == nil && isLongerArray(text, maxCount) {
		return false, pipeline.NewRequestError(pipeline.CauseMalformed, graph.NewTooCostlyError(maxCount, "messages in a batch", "max-batch"))
	}
	reservation := envelope.RetainText(len(text) * messageCopies)
	if reservation == nil {
		return false, errMessageOverloaded
	}
	defer reservation.Release()

	var hasRunRequest atomic.Bool
	s := &session{envelope: envelope, ctx: r.Context(), drainCtx: h.pipeline.StreamsContext}
	s.backend = func(ctx context.Context, request []byte, use func([]byte, bool) error) error {
		requestCaller := caller
		requestCaller.isRateCharged = !hasRunRequest.Swap(true) // The message's charge covers its first request.
		return requestCaller.runRequest(ctx, request, use)
	}
	if isDirect {
		c, endCall := s.beginCall(s.ctx, getTools()[m.Params.Name])
		defer endCall()
		if complete := c.run(m.Params.Arguments); complete != nil {
			h.sendResult(m, complete, sendJSON)
			return hasRunRequest.Load(), nil
		}
		s.pausedCall = c
	}
	sdkRequest := r.WithContext(s.newContext())
	sdkRequest.Body = io.NopCloser(bytes.NewReader(text))
	h.sdkHandler.ServeHTTP(&responseWriter{ResponseWriter: w, fixedHeader: w.Header().Clone(), log: &envelope.Log}, sdkRequest)
	return hasRunRequest.Load(), nil
}

// retryRateCharge waits for the retryAfter of rateErr, and charges the rate once more. A client sends the messages of its
// handshake without a delay and does not retry them, so otherwise one with a rate of 1 could never connect.
func retryRateCharge(envelope *pipeline.Request, rateErr *pipeline.RequestError) *pipeline.RequestError {
	retryAfter := time.Duration(rateErr.Errors[0].Extensions.RetryAfter) * time.Second
	if retryAfter > maxWait || !wait.Sleep(envelope.Context(), retryAfter) {
		return rateErr
	}
	return envelope.ChargeRate()
}

// isLongerArray reports whether text is a JSON array of more than maxCount elements.
func isLongerArray(text []byte, maxCount int) bool {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if token, _ := decoder.ReadToken(); token.Kind() != '[' {
		return false
	}
	for range maxCount + 1 {
		if decoder.SkipValue() != nil {
			return false
		}
	}
	return true
}

// responseWriter logs the status, and restores the headers that the SDK overwrites: Cache-Control, and Connection during a drain.
type responseWriter struct {
	http.ResponseWriter
	fixedHeader http.Header // nil once the status is written
	log         *pipeline.RequestLog
}

func (w *responseWriter) WriteHeader(status int) {
	maps.Copy(w.Header(), w.fixedHeader)
	if w.fixedHeader = nil; status >= http.StatusBadRequest {
		w.log.RecordRejection(errInvalidMessage)
	}
	w.log.Status = status
	w.ResponseWriter.WriteHeader(status)
}

var errInvalidMessage = pipeline.NewMalformedError("The message is not valid MCP.")

func (w *responseWriter) Write(data []byte) (int, error) {
	if w.fixedHeader != nil {
		w.WriteHeader(http.StatusOK)
	}
	return w.ResponseWriter.Write(data)
}

// Unwrap lets http.ResponseController flush.
func (w *responseWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// FormatRejection returns a JSON-RPC error for a message that was rejected before its id was read.
func FormatRejection(errs []engine.Error) []byte {
	return formatProtocolError(jsonrpc.CodeInvalidRequest, string(errs[0].Extensions.Code)+": "+errs[0].Message)
}

func formatProtocolError(code int64, message string) []byte {
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":null,"error":{"code":%d,"message":%s}}`+"\n", code, quoteString(message))
}
