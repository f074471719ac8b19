package server

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"

	"switchboard/engine"
	"switchboard/server/pipeline"
)

// serveSSE implements the "distinct connections" mode of GraphQL over server-sent events.
// The protocol reports prepareError, if it is not nil, as an event.
func (x *exchange) serveSSE(prepareError *httpError) {
	const ping = ":\n\n"
	x.request.Log.Transport = x.server.transports.sse
	x.setStreamHeaders(eventStreamType + "; charset=utf-8")
	if x.r.Method == http.MethodHead {
		return // No event could be written, so the stream would never detect that its client has disconnected.
	}
	events := x.openEvents()
	defer events.close()
	events.startPings(ping)
	sendNext := func(body []byte) error { return events.write("event: next\ndata: ", body, "\n\n") }

	var finalErrors []engine.Error
	if prepareError != nil {
		finalErrors = x.request.Log.RecordRejection(prepareError.RequestError)
	} else {
		_ = events.write(ping, nil, "") // This confirms the connection, because the first event may take long.
		finalErrors = x.streamOrAbort(events.ctx, sendNext)
	}
	if len(finalErrors) > 0 {
		_ = sendNext(pipeline.FormatErrors(finalErrors))
	}
	_ = events.write("event: complete\ndata:\n\n", nil, "")
}

// A client processes a part only after it has seen the next delimiter, so that delimiter is sent with the part.
// mime/multipart would delay it until the next part. JSON has no raw line break, so no part can contain the delimiter.
const (
	delimiter       = "\r\n--graphql"
	partHeader      = "Content-Type: application/json; charset=utf-8\r\n\r\n"
	firstPartPrefix = endOfPart + partHeader
	heartbeat       = partHeader + "{}"
	endOfPart       = delimiter + "\r\n"
	endOfLastPart   = delimiter + "--\r\n"

	multipartContentType = multipartType + `;boundary="graphql";` // followed by subscriptionSpec or one of partSpecs
)

// serveMultipartEvents implements Apollo's multipart protocol for subscriptions.
func (x *exchange) serveMultipartEvents() {
	x.request.Log.Transport = x.server.transports.multipart
	x.setStreamHeaders(multipartContentType + subscriptionSpec)
	if x.r.Method == http.MethodHead {
		return
	}
	events := x.openEvents()
	defer events.close()
	prefix := firstPartPrefix
	sendPart := func(body []byte, suffix string) error {
		defer func() { prefix = partHeader }()
		return events.write(prefix+`{"payload":`, body, "}"+suffix)
	}
	finalErrors := x.streamOrAbort(events.ctx, func(body []byte) error {
		defer events.startPings(heartbeat + endOfPart) // urql fails if the first part is a heartbeat.
		return sendPart(body, endOfPart)
	})
	events.close()
	if len(finalErrors) == 0 { // The last delimiter opened a part, so send one that clients ignore.
		_ = events.write(heartbeat+endOfLastPart, nil, "")
	} else {
		_ = sendPart(pipeline.FormatErrors(finalErrors), endOfLastPart)
	}
}

// streamOrAbort calls Stream. If that fails, it aborts the response like a network failure, which every client
// detects and can retry. urql treats a response that ends normally as a completed subscription, and reports nothing.
func (x *exchange) streamOrAbort(ctx context.Context, send func(body []byte) error) []engine.Error {
	finalErrors, err := x.request.Stream(ctx, send)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	return finalErrors
}

func (x *exchange) setStreamHeaders(contentType string) {
	header := x.w.Header()
	header.Set("Content-Type", contentType)
	header["Cache-Control"] = noStore
	header.Set("X-Accel-Buffering", "no") // Otherwise nginx buffers the stream.
}

// eventWriter writes a stream's events, and pings between them.
type eventWriter struct {
	mu sync.Mutex // serializes events and pings
	w  deadlineWriter

	ctx       context.Context // canceled when a ping fails, and by close
	cancel    context.CancelFunc
	isPinging bool
	pinger    sync.WaitGroup
}

// openEvents returns a writer that must be closed.
func (x *exchange) openEvents() *eventWriter {
	e := &eventWriter{w: deadlineWriter{x.w, x.server.keepalive}}
	e.ctx, e.cancel = context.WithCancel(x.request.Context())
	return e
}

// startPings writes ping at intervals of Options.Keepalive. Later calls do nothing.
func (e *eventWriter) startPings(ping string) {
	if e.isPinging {
		return
	}
	e.isPinging = true
	e.pinger.Go(func() {
		runPings(e.ctx, e.w.timeout, func() error { return e.write(ping, nil, "") })
		e.cancel()
	})
}

// close stops the pings. The last event may be written afterwards.
func (e *eventWriter) close() {
	e.cancel()
	e.pinger.Wait()
}

// write sends one event. It fails if the client stops reading.
func (e *eventWriter) write(prefix string, data []byte, suffix string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	writeFramed(e.w, prefix, data, suffix)
	return e.w.Flush()
}

// writeFramed ignores errors, because the caller's next Flush reports them.
func writeFramed(w io.Writer, prefix string, data []byte, suffix string) {
	_, _ = io.WriteString(w, prefix)
	_, _ = w.Write(data)
	_, _ = io.WriteString(w, suffix)
}

// runPings calls ping after each interval, until it fails or ctx is done.
func runPings(ctx context.Context, interval time.Duration, ping func() error) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			if ping() != nil {
				return
			}
		}
	}
}

// partWriter implements pipeline.PartWriter as a multipart response.
type partWriter struct {
	w      deadlineWriter
	prefix string // of the next part

	gzip       *gzip.Writer // nil if the client does not accept gzip
	compressed bytes.Buffer // the output of gzip, between Encode and Send
}

func (x *exchange) openParts(format engine.Format) pipeline.PartWriter {
	x.setStreamHeaders(multipartContentType + partSpecs[format])
	p := &partWriter{w: deadlineWriter{x.w, x.server.keepalive}, prefix: firstPartPrefix}
	if acceptsGzip(x.r.Header) {
		x.w.Header()["Content-Encoding"] = gzipEncoding
		// At this level, the writer holds no tables between parts, and the client can decompress each write immediately.
		p.gzip, _ = gzip.NewWriterLevel(&p.compressed, gzip.StatelessCompression)
	}
	return p
}

func (p *partWriter) Encode(body []byte, isLast bool) {
	if p.gzip != nil {
		if p.writePart(p.gzip, body, isLast); isLast {
			_ = p.gzip.Close()
		}
	}
}

func (p *partWriter) Send(body []byte, isLast bool) error {
	if p.gzip == nil {
		p.writePart(p.w, body, isLast)
	} else {
		_, _ = p.compressed.WriteTo(p.w)
		p.compressed = bytes.Buffer{}
	}
	return p.w.Flush()
}

func (p *partWriter) writePart(w io.Writer, body []byte, isLast bool) {
	suffix := endOfPart
	if isLast {
		suffix = endOfLastPart
	}
	writeFramed(w, p.prefix, body, suffix)
	p.prefix = partHeader
}
