package server

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/vektah/gqlparser/v2/ast"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/inflight"
	"switchboard/internal/bufferpool"
	"switchboard/internal/coalesce"
	"switchboard/server/pipeline"
)

const (
	initialBodyBufferSize = 4 << 10
	minGzipSize           = 1024
	// A client must read chunkSize bytes in each Options.Keepalive, or it is disconnected.
	chunkSize = 256 << 10
)

// exchange is one HTTP request to /graphql or /mcp, and its response.
type exchange struct {
	request pipeline.Request
	server  *Server
	w       http.ResponseWriter
	r       *http.Request
	accept  acceptedFormats
}

// httpError is a request error with its HTTP status. A status of 0 depends on the response's media type.
type httpError struct {
	*pipeline.RequestError
	status int
}

var statusByCause = map[pipeline.Cause]int{
	pipeline.CauseMalformed:          http.StatusBadRequest,
	pipeline.CausePersistedQueryMiss: http.StatusOK, // Some clients look for this error only in a 200.
	pipeline.CauseRateLimited:        http.StatusTooManyRequests,
	pipeline.CauseCanceled:           499, // nginx's "Client Closed Request", which only the log receives
	pipeline.CauseInternal:           http.StatusInternalServerError,
	pipeline.CauseOverloaded:         http.StatusServiceUnavailable,
}

// toHTTPError returns nil if err is nil.
func toHTTPError(err *pipeline.RequestError) *httpError {
	if err == nil {
		return nil
	}
	return &httpError{err, statusByCause[err.Cause]}
}

func newHTTPError(status int, format string, args ...any) *httpError {
	return &httpError{pipeline.NewMalformedError(format, args...), status}
}

// serveGraphQL implements GraphQL over HTTP, and dispatches to the streaming transports.
func (s *Server) serveGraphQL(w http.ResponseWriter, r *http.Request) {
	if strings.EqualFold(joinHeader(r.Header, "Upgrade"), "websocket") {
		s.serveSocket(w, r)
		return
	}
	x := &exchange{server: s, w: w, r: r, accept: parseAccept(joinHeader(r.Header, "Accept"))}
	transport := s.transports.post
	if isGetOrHead(r) {
		transport = s.transports.get
	}
	x.request.Begin(r.Context(), transport, assignRequestID(w, r), getCredentials(r.Header), propagation.HeaderCarrier(r.Header))
	defer x.end()

	err := x.readAndPrepare()
	switch kind, prefersSSE := x.request.Kind(), x.accept.response == eventStreamType; {
	case kind == ast.Mutation && isGetOrHead(r):
		w.Header().Set("Allow", http.MethodPost)
		x.sendError(newHTTPError(http.StatusMethodNotAllowed, "A mutation must be sent with POST."))
	case err != nil && (!prefersSSE || err.status >= http.StatusBadRequest):
		x.sendError(err)
	case kind == ast.Subscription && x.accept.events == multipartType:
		x.serveMultipartEvents()
	case kind == ast.Subscription && x.accept.events == "":
		x.sendError(newHTTPError(0, "A subscription needs a WebSocket (graphql-transport-ws), or the header `Accept: %s` or `Accept: %s;%s`.",
			eventStreamType, multipartType, subscriptionSpec))
	case kind == ast.Subscription || prefersSSE:
		x.serveSSE(err)
	default:
		if response, err := x.request.Execute(x.openParts); err != nil {
			x.sendError(toHTTPError(err))
		} else if response != nil {
			x.sendResponse(response)
		}
	}
}

// end adds the HTTP attributes to the span, and ends the request. It omits url.query, which for GET has the operation and its variables.
func (x *exchange) end() {
	if log := &x.request.Log; log.Span != nil {
		method, scheme := semconv.HTTPRequestMethodOther, "http"
		if isGetOrHead(x.r) || x.r.Method == http.MethodPost {
			method = semconv.HTTPRequestMethodKey.String(x.r.Method)
		}
		if x.r.TLS != nil {
			scheme = "https"
		}
		log.Span.SetAttributes(method, semconv.URLScheme(scheme), semconv.URLPath(x.r.URL.Path), semconv.HTTPRoute(strings.TrimSuffix(x.r.URL.Path, "/")),
			semconv.HTTPResponseStatusCode(log.Status))
	}
	x.request.End()
}

// isGetOrHead reports whether r has its parameters in the URL. net/http omits the body of a response to HEAD.
func isGetOrHead(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead
}

// readAndPrepare frees the request's text before it returns, so that a long-running request does not hold it.
func (x *exchange) readAndPrepare() *httpError {
	buffer := bufferpool.Get(initialBodyBufferSize)
	defer bufferpool.Put(buffer)
	text, err := x.readText(*buffer)
	if err != nil {
		return err
	}
	input := pipeline.Input{Text: text, IsURLEncoded: isGetOrHead(x.r), IsStreamed: x.accept.response == eventStreamType}
	if !input.IsStreamed && x.r.Method != http.MethodHead {
		input.PartFormat = x.accept.parts
	}
	return toHTTPError(x.request.Prepare(input))
}

var errUploadOverloaded = pipeline.NewRequestError(pipeline.CauseOverloaded, pipeline.NewOverloadError(
	"No memory became available for the request's body, or it arrived too slowly while others were waiting. Retry after 1 s, add replicas, or raise --max-in-flight."))

// readText appends the URL's query or the body to buffer. To prevent cross-site request forgery it accepts
// POST only as JSON, which an HTML form cannot send, and another origin cannot send without a CORS preflight.
func (x *exchange) readText(buffer []byte) ([]byte, *httpError) {
	w, r, maxBytes := x.w, x.r, x.server.Limits.Body
	newSizeError := func(status int) *httpError {
		return &httpError{pipeline.NewRequestError(pipeline.CauseMalformed, graph.NewTooCostlyError(maxBytes, "bytes in a request", "max-body-size")), status}
	}
	switch {
	case !isGetOrHead(r) && r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, HEAD, POST")
		return nil, newHTTPError(http.StatusMethodNotAllowed, "Use GET or POST.")
	case x.accept.response == "":
		return nil, newHTTPError(http.StatusNotAcceptable, "The Accept header must allow %s or %s.", graphqlResponseType, jsonType)
	case isGetOrHead(r) && len(r.URL.RawQuery) > maxBytes:
		return nil, newSizeError(http.StatusRequestURITooLong)
	case isGetOrHead(r):
		return append(buffer, r.URL.RawQuery...), nil
	case hasContentEncoding(r.Header):
		w.Header().Set("Accept-Encoding", "identity")
		return nil, newHTTPError(http.StatusUnsupportedMediaType,
			"The body has the Content-Encoding %.40q. Send it uncompressed.", joinHeader(r.Header, "Content-Encoding"))
	case !isJSON(r.Header.Get("Content-Type")):
		return nil, newHTTPError(http.StatusUnsupportedMediaType, "POST needs the header `Content-Type: %s`, and UTF-8.", jsonType)
	case r.ContentLength > int64(maxBytes):
		return nil, newSizeError(http.StatusRequestEntityTooLarge)
	}
	upload := pipeline.Upload{
		Source: r.Body, MaxBytes: int(r.ContentLength),
		Abort: func() { _ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0)) },
	}
	if r.ContentLength < 0 {
		upload.Source, upload.MaxBytes = http.MaxBytesReader(w, r.Body, int64(maxBytes)), maxBytes
	}
	text, err := x.request.ReadText(upload, buffer)
	switch _, isTooLarge := errors.AsType[*http.MaxBytesError](err); {
	case isTooLarge:
		return nil, newSizeError(http.StatusRequestEntityTooLarge)
	case errors.Is(err, inflight.ErrOverloaded):
		return nil, toHTTPError(errUploadOverloaded)
	case err != nil:
		return nil, newHTTPError(http.StatusBadRequest, "The request's body was truncated, or reading it timed out.")
	}
	return text, nil
}

// sendError responds to a request that was not executed.
func (x *exchange) sendError(err *httpError) {
	if err.status != 0 {
		x.request.Log.Status = err.status
	} else if x.accept.response == graphqlResponseType { // In GraphQL over HTTP, application/json reports an invalid operation with 200.
		x.request.Log.Status = http.StatusBadRequest
	}
	setRetryAfter(x.w.Header(), err.Errors)
	x.sendResponse(x.request.Reject(err.RequestError))
}

func setRetryAfter(header http.Header, errs []engine.Error) {
	if seconds := errs[0].Extensions.RetryAfter; seconds > 0 {
		header.Set("Retry-After", strconv.Itoa(seconds))
	}
}

// All responses share these header values, so that setting them does not allocate.
var (
	contentTypes = map[string][]string{
		jsonType:            {jsonType + "; charset=utf-8"},
		graphqlResponseType: {graphqlResponseType + "; charset=utf-8"},
	}
	noStore = []string{"private, no-store"}
	// A browser may store a response to GET, but must revalidate it, with its credentials, before each use.
	mustRevalidate = []string{"private, no-cache"}
	gzipEncoding   = []string{"gzip"}
	varyHeaders    = "Accept, Accept-Encoding, " + strings.Join(credentialHeaders[:], ", ")
)

// sendResponse writes and releases response. Only a response to GET or HEAD without
// errors or stale data has an ETag. No response may be stored by a shared cache.
func (x *exchange) sendResponse(response *pipeline.Response) {
	defer response.Release()
	// The yield groups the writes of many requests, so a client wakes once for many responses.
	// It also keeps a client whose next request is always ready from monopolizing the core.
	coalesce.Yield(x.r.Context())
	w, header, log := x.w, x.w.Header(), &x.request.Log
	header["Cache-Control"] = noStore
	if x.server.isDraining.Load() {
		header.Set("Connection", "close")
	}
	if isGetOrHead(x.r) && response.IsClean() {
		etag := response.GetTag(computeETag)
		header["Cache-Control"] = mustRevalidate
		header["Etag"] = []string{etag}
		header["Vary"] = append(header["Vary"], varyHeaders)
		if clientTags := joinHeader(x.r.Header, "If-None-Match"); clientTags == "*" || strings.Contains(clientTags, strings.TrimPrefix(etag, "W/")) {
			log.Status = http.StatusNotModified
			w.WriteHeader(log.Status)
			return
		}
	}
	body := response.Body()
	if len(body) >= minGzipSize && acceptsGzip(x.r.Header) {
		body = x.request.Compress(response)
		header["Content-Encoding"] = gzipEncoding
	}
	if header["Content-Type"] = contentTypes[x.accept.response]; header["Content-Type"] == nil {
		header["Content-Type"] = contentTypes[jsonType]
	}
	header["Content-Length"] = []string{strconv.Itoa(len(body))}
	w.WriteHeader(log.Status)
	var writer io.Writer = w
	if response.IsLarge() { // For a smaller response, the listener's write timeout is sufficient.
		writer = deadlineWriter{w, x.server.keepalive}
	}
	_, _ = coalesce.Write(x.r.Context(), writer, body)
}

// computeETag returns a weak tag, because it also identifies the gzip encoding of body.
func computeETag(body []byte) string { return `W/"` + strconv.FormatUint(xxhash.Sum64(body), 36) + `"` }

// deadlineWriter applies timeout to each chunk. So it disconnects a client that stops reading, but not a slow one.
type deadlineWriter struct {
	w       http.ResponseWriter
	timeout time.Duration
}

func (d deadlineWriter) Write(data []byte) (writtenBytes int, err error) {
	for chunk := range slices.Chunk(data, chunkSize) {
		_ = http.NewResponseController(d.w).SetWriteDeadline(time.Now().Add(d.timeout))
		n, err := d.w.Write(chunk)
		writtenBytes += n
		if err != nil {
			return writtenBytes, err
		}
	}
	return writtenBytes, nil
}

// Flush also clears the deadline, because HTTP/2 would reset even an idle stream when it expires.
func (d deadlineWriter) Flush() error {
	controller := http.NewResponseController(d.w)
	if err := controller.Flush(); err != nil {
		return err
	}
	_ = controller.SetWriteDeadline(time.Time{})
	return nil
}
