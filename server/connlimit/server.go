package connlimit

import (
	"container/list"
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"switchboard/inflight"
)

const (
	// maxHeaderBytes includes the URL. It equals large_client_header_buffers in deploy/nginx.conf.
	maxHeaderBytes = 128 << 10
	maxStreams     = 250
	// streamWindowBytes is how much of a body an HTTP/2 client can send before the handler reads it.
	streamWindowBytes = 64 << 10
	// connectionWindowBytes is net/http's maximum, so that streams that wait for memory do not block the others.
	connectionWindowBytes = 4<<20 - 1
	maxFrameBytes         = 16 << 10
	// lingerTimeout bounds the time to write a rejection, and to discard a body that the handler did not read.
	lingerTimeout = time.Second
)

// Install applies the limits to server, which must then serve the returned listener. The connections of inner must have
// CloseWrite, and server.HTTP2 must not be nil. A request for which there is no memory goes to overloaded.
func (l *Limiter) Install(server *http.Server, inner net.Listener, overloaded http.Handler) net.Listener {
	server.MaxHeaderBytes = maxHeaderBytes
	server.HTTP2.MaxConcurrentStreams, server.HTTP2.MaxReadFrameSize = maxStreams, maxFrameBytes
	server.HTTP2.MaxReceiveBufferPerStream, server.HTTP2.MaxReceiveBufferPerConnection = streamWindowBytes, connectionWindowBytes
	server.ConnState = recordState
	handler, connContext := server.Handler, server.ConnContext
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { l.serveRequest(w, r, handler, overloaded) })
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		c := unwrapConn(conn)
		if connContext != nil {
			ctx = connContext(ctx, c.tcpConn)
		}
		return context.WithValue(ctx, connKey{}, c)
	}
	if server.TLSConfig != nil {
		return listener{inner, l, connectionBytes + tlsBytes}
	}
	return listener{inner, l, connectionBytes}
}

func (l *Limiter) serveRequest(w http.ResponseWriter, r *http.Request, handler, overloaded http.Handler) {
	c, bytes := FromContext(r.Context()), estimateRequestBytes(r)
	var body *incompleteBody
	if r.ContentLength != 0 {
		body = &incompleteBody{ReadCloser: r.Body, conn: c, response: w, bytes: bytes, since: time.Now()}
	}
	l.mu.Lock()
	isAdmitted := l.reserve(c, bytes)
	if isAdmitted && body != nil {
		l.addIncomplete(body)
		r.Body = body
	}
	l.mu.Unlock()
	if !isAdmitted {
		controller, deadline := http.NewResponseController(w), time.Now().Add(lingerTimeout)
		_, _ = controller.SetReadDeadline(deadline), controller.SetWriteDeadline(deadline.Add(lingerTimeout))
		overloaded.ServeHTTP(w, r)
		return
	}
	defer func() {
		if body != nil && !body.isDone && body.markComplete() && r.ProtoMajor == 1 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(lingerTimeout))
		}
		if r.ProtoMajor == 1 {
			c.releaseBytes(bytes)
		} else { // The stream outlives the handler until the client's flow control admits the response.
			context.AfterFunc(r.Context(), func() { c.releaseBytes(bytes) })
		}
	}()
	handler.ServeHTTP(w, r)
}

func (c *Conn) releaseBytes(bytes int) {
	c.limiter.mu.Lock()
	defer c.limiter.mu.Unlock()
	c.limiter.charge(c, -bytes)
}

// estimateRequestBytes includes the part of the body that can be buffered without a reservation from inflight.
func estimateRequestBytes(r *http.Request) int {
	bodyBytes := int64(inflight.SmallBytes)
	if r.ProtoMajor > 1 {
		bodyBytes += streamWindowBytes
	}
	if r.ContentLength >= 0 {
		bodyBytes = min(bodyBytes, r.ContentLength)
	}
	bytes := requestBytes + int(bodyBytes) + len(r.Method) + len(r.Host) + len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			bytes += headerValueBytes + len(name) + len(value)
		}
	}
	return bytes
}

// incompleteBody is a request's body, which can be shed until a read of it returns io.EOF.
type incompleteBody struct {
	io.ReadCloser
	conn     *Conn
	response http.ResponseWriter
	bytes    int
	since    time.Time
	isDone   bool // A read has returned an error, or io.EOF.

	// These are guarded by the Limiter's mu.
	element *list.Element // nil once complete or shed
	isShed  bool
}

// Read fails with inflight.ErrOverloaded if the request was shed.
func (b *incompleteBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if err != nil {
		b.markComplete()
		b.isDone = true
		if b.isShed { // It cannot change after markComplete.
			err = inflight.ErrOverloaded
		}
	}
	return n, err
}

// markComplete reports whether the body was still incomplete.
func (b *incompleteBody) markComplete() bool {
	l := b.conn.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	wasIncomplete := b.element != nil
	if wasIncomplete {
		l.removeIncomplete(b)
	}
	return wasIncomplete
}

// addIncomplete sheds the oldest incomplete requests until body fits their share. It requires l.mu.
func (l *Limiter) addIncomplete(body *incompleteBody) {
	for l.incomplete.Len() > 0 && l.incompleteBytes+body.bytes > l.limits.Bytes/incompleteFraction {
		oldest := l.incomplete.Front().Value.(*incompleteBody)
		l.removeIncomplete(oldest)
		l.shedRequests.Inc()
		oldest.isShed = true
		_ = http.NewResponseController(oldest.response).SetReadDeadline(time.Unix(1, 0))
	}
	body.element, body.conn.incomplete = l.incomplete.PushBack(body), append(body.conn.incomplete, body)
	l.incompleteBytes += body.bytes
}

// removeIncomplete requires l.mu.
func (l *Limiter) removeIncomplete(body *incompleteBody) {
	l.incomplete.Remove(body.element)
	index := slices.Index(body.conn.incomplete, body)
	body.conn.incomplete = slices.Delete(body.conn.incomplete, index, index+1)
	body.element = nil
	l.incompleteBytes -= body.bytes
}
