// Package lossynet simulates a network that silently drops connections.
package lossynet

import (
	"net"
	"sync/atomic"
)

// Listener is a net.Listener whose connections can become unresponsive, as when a NAT or load balancer drops their state.
type Listener struct {
	net.Listener
	silenceCount atomic.Int64
}

// Silence discards all further data, in both directions, on the connections that are open now. New connections are
// unaffected.
func (l *Listener) Silence() { l.silenceCount.Add(1) }

// Accept waits for the next connection.
func (l *Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	before := l.silenceCount.Load()
	return &lossyConn{Conn: conn, isDropping: func() bool { return l.silenceCount.Load() > before }}, nil
}

type lossyConn struct {
	net.Conn
	isDropping func() bool
}

func (c *lossyConn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.isDropping() {
			return n, err
		}
	}
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if c.isDropping() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}
