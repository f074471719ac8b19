// Package coalesce combines the system calls and timer updates that net/http makes for each request on an unencrypted connection.
//
// net/http buffers 4 KiB, so it sends any longer response in two writes. For a cached response, the second write costs
// about as much as the rest of the request. Write sends both parts in one, and Yield groups the writes of many requests.
//
// One goroutine writes a response to an HTTP/1.1 connection. deadline.mu is the only lock.
package coalesce

import (
	"context"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
)

const httpBufferSize = 4 << 10

// Listener accepts connections on which Write can coalesce. Its http.Server must use ConnContext.
type Listener struct{ *net.TCPListener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	accepted, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return newConn(accepted), nil
}

func newConn(inner tcpConn) *conn {
	return &conn{tcpConn: inner, readDeadline: deadline{setTimer: inner.SetReadDeadline}, writeDeadline: deadline{setTimer: inner.SetWriteDeadline}}
}

type connKey struct{}

// ConnContext stores c in ctx, so that Write can find a request's connection.
func ConnContext(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

// Write writes the complete body to response. ctx is the request's context. With TLS, Write does not coalesce.
func Write(ctx context.Context, response io.Writer, body []byte) (int, error) {
	if len(body) > httpBufferSize {
		if c, ok := ctx.Value(connKey{}).(*conn); ok {
			c.expectsMore = true
			defer func() { c.expectsMore = false }()
		}
	}
	return response.Write(body)
}

// Yield lets other goroutines run before a complete response is written. ctx is the request's context.
//
// For each request, net/http starts a goroutine that reads the connection to detect a disconnection. The write detects that
// too. So if that goroutine first runs during Yield, its read returns at once, with no system call and nothing to interrupt.
func Yield(ctx context.Context) {
	if c, ok := ctx.Value(connKey{}).(*conn); ok {
		c.isYielding.Store(true)
		defer c.isYielding.Store(false)
	}
	runtime.Gosched()
}

// tcpConn omits the methods of net.TCPConn that would bypass conn.Read and conn.Write.
type tcpConn interface {
	net.Conn
	CloseWrite() error
}

type conn struct {
	tcpConn
	readDeadline, writeDeadline deadline
	isYielding                  atomic.Bool // The handler is in Yield.

	expectsMore bool          // set by the function Write, until the first write to the connection
	pending     *pendingWrite // nil unless a write is buffered
}

type pendingWrite struct {
	data    [httpBufferSize]byte
	parts   [2][]byte
	buffers net.Buffers
}

var pendingWrites = sync.Pool{New: func() any { return new(pendingWrite) }}

// Read implements net.Conn.
func (c *conn) Read(buffer []byte) (int, error) {
	if c.isYielding.Load() {
		return 0, nil
	}
	for {
		if n, err := c.tcpConn.Read(buffer); err == nil || !c.readDeadline.shouldRetry(err) {
			return n, err
		}
	}
}

// Write buffers the first write of a large body if it has at most httpBufferSize bytes. That is less than
// the body, so a second write must follow, which sends both.
func (c *conn) Write(data []byte) (int, error) {
	expectsMore := c.expectsMore
	if expectsMore { // Only the first write is certain to be followed by another.
		c.expectsMore = false
	}
	switch pending := c.pending; {
	case pending != nil:
		pendingSize := len(pending.parts[0])
		pending.parts[1] = data
		pending.buffers = pending.parts[:]
		n, err := c.writeBuffers(&pending.buffers)
		c.pending, pending.parts = nil, [2][]byte{}
		pendingWrites.Put(pending)
		return max(0, n-pendingSize), err
	case expectsMore && len(data) <= httpBufferSize:
		c.pending = pendingWrites.Get().(*pendingWrite)
		c.pending.parts[0] = append(c.pending.data[:0], data...)
		return len(data), nil
	}
	for writtenBytes := 0; ; {
		n, err := c.tcpConn.Write(data[writtenBytes:])
		if writtenBytes += n; err == nil || !c.writeDeadline.shouldRetry(err) {
			return writtenBytes, err
		}
	}
}

func (c *conn) writeBuffers(buffers *net.Buffers) (writtenBytes int, _ error) {
	for {
		n, err := buffers.WriteTo(c.tcpConn) // It removes what it has written from buffers.
		if writtenBytes += int(n); err == nil || !c.writeDeadline.shouldRetry(err) {
			return writtenBytes, err
		}
	}
}
