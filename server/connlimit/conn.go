package connlimit

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// readBufferBytes is the size of net/http's read buffer, which connectionBytes includes.
const readBufferBytes = 4 << 10

// tcpConn includes CloseWrite, with which net/http delivers an error response to a client that is still sending.
type tcpConn interface {
	net.Conn
	CloseWrite() error
}

// Conn is an accepted connection. A nil *Conn has no limits.
type Conn struct {
	tcpConn
	limiter        *Limiter
	bytesSinceIdle atomic.Int64 // read since it last became idle

	// These are guarded by limiter.mu.
	element            *list.Element // nil once closed
	usedBytes          int
	partialHeaderBytes int // the part of usedBytes for what was read while idle
	hasRequest         bool
	operationCount     int
	isIdle             bool
	idleSince          time.Time
	incomplete         []*incompleteBody // at most maxStreams
}

type listener struct {
	net.Listener
	limiter      *Limiter
	initialBytes int
}

func (l listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &Conn{tcpConn: accepted.(tcpConn), limiter: l.limiter}
		l.limiter.mu.Lock()
		isAdmitted := l.limiter.admit(c, l.initialBytes)
		l.limiter.mu.Unlock()
		if isAdmitted {
			return c, nil
		}
		l.limiter.rejectedConnections.Inc()
		_ = accepted.Close()
	}
}

// Read charges what an idle connection receives, since net/http buffers headers until they are complete.
func (c *Conn) Read(buffer []byte) (int, error) {
	n, err := c.tcpConn.Read(buffer)
	if c.bytesSinceIdle.Add(int64(n)) <= readBufferBytes {
		return n, err
	}
	c.limiter.mu.Lock()
	defer c.limiter.mu.Unlock()
	// The factor allows for a buffer that grows by reallocation.
	if bytes := min(2*n, 2*maxHeaderBytes-c.partialHeaderBytes); c.isIdle && c.limiter.reserve(c, bytes) {
		c.partialHeaderBytes += bytes
	} else if c.isIdle && c.element != nil {
		c.limiter.shed(c, c.limiter.shedConnections)
	}
	return n, err
}

// Close implements net.Conn.
func (c *Conn) Close() error {
	c.limiter.mu.Lock()
	c.limiter.remove(c)
	c.limiter.mu.Unlock()
	return c.tcpConn.Close()
}

// BeginOperation counts an operation on a WebSocket, which is busy until EndOperation. It returns false if there is no memory for it.
func (c *Conn) BeginOperation() bool {
	if c == nil {
		return true
	}
	c.limiter.mu.Lock()
	defer c.limiter.mu.Unlock()
	if !c.limiter.reserve(c, operationBytes) {
		return false
	}
	c.operationCount++
	c.limiter.updateState(c)
	return true
}

// EndOperation must follow each BeginOperation that returned true.
func (c *Conn) EndOperation() {
	if c == nil {
		return
	}
	c.limiter.mu.Lock()
	defer c.limiter.mu.Unlock()
	c.limiter.charge(c, -operationBytes)
	c.operationCount--
	c.limiter.updateState(c)
}

type connKey struct{}

// FromContext returns the connection of the request whose context is ctx, or nil if its server has no Limiter.
func FromContext(ctx context.Context) *Conn {
	c, _ := ctx.Value(connKey{}).(*Conn)
	return c
}

func unwrapConn(conn net.Conn) *Conn {
	if tlsConn, ok := conn.(*tls.Conn); ok {
		conn = tlsConn.NetConn()
	}
	return conn.(*Conn)
}

func recordState(conn net.Conn, state http.ConnState) {
	c := unwrapConn(conn)
	c.limiter.mu.Lock()
	defer c.limiter.mu.Unlock()
	c.hasRequest = state == http.StateActive
	c.limiter.updateState(c)
}
