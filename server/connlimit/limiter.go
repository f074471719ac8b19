// Package connlimit bounds an HTTP server's open connections, and the memory of their headers, streams and buffers.
//
// A connection is idle while it has no request whose headers are complete, or, as a WebSocket, no operation.
// A request is incomplete until its body has been read. At a limit, the oldest of these are shed, so a client
// that sends nothing cannot block one that sends a request. New work is rejected only if there is nothing to shed.
//
// # Invariants
//
//   - Limiter.usedBytes is the sum of Conn.usedBytes over the open connections.
//   - A connection with a complete request or an operation in progress is shed only if it also has an incomplete request.
//
// # Lock order
//
// Limiter.mu is the only lock. While it is held, the package only closes connections, sets read deadlines and counts metrics.
package connlimit

import (
	"container/list"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Estimates of memory, which count against Limits.Bytes.
const (
	connectionBytes  = 16 << 10
	tlsBytes         = 16 << 10
	requestBytes     = 24 << 10 // an HTTP/1.1 request, an HTTP/2 stream or a WebSocket, without its headers and body
	operationBytes   = 8 << 10  // an operation on a WebSocket
	headerValueBytes = 64       // in addition to its name and text
)

const (
	bytesPerConnection = connectionBytes + tlsBytes + requestBytes + operationBytes
	minBytes           = 256 << 20
	// Incomplete requests may take 1/incompleteFraction of Limits.Bytes.
	incompleteFraction = 4
	// minShedAge gives a new connection the time to send its request before the next one replaces it.
	minShedAge = 100 * time.Millisecond
)

// Limits configure a Limiter.
type Limits struct {
	Connections int
	Bytes       int
}

// NewLimits allows maxConnections, and enough memory for each to be a WebSocket over TLS with one subscription.
func NewLimits(maxConnections int) Limits {
	return Limits{Connections: maxConnections, Bytes: max(maxConnections*bytesPerConnection, minBytes)}
}

// Limiter enforces Limits on one server.
type Limiter struct {
	limits                                             Limits
	shedConnections, shedRequests, rejectedConnections prometheus.Counter

	mu sync.Mutex
	// connections has the idle connections, oldest first, then boundary, then the busy ones. So a state change does not allocate.
	connections     list.List // of *Conn
	boundary        *list.Element
	idleCount       int
	usedBytes       int
	incomplete      list.List // of *incompleteBody, oldest first
	incompleteBytes int
}

// New returns a Limiter. registerer may be nil.
func New(limits Limits, registerer prometheus.Registerer) *Limiter {
	metrics := promauto.With(registerer)
	shed := metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "switchboard_connections_shed_total", Help: "Connections and requests closed at the limits of --max-connections, by their state.",
	}, []string{"state"})
	l := &Limiter{
		limits:          limits,
		shedConnections: shed.WithLabelValues("idle"), shedRequests: shed.WithLabelValues("incomplete"), rejectedConnections: shed.WithLabelValues("new"),
	}
	l.boundary = l.connections.PushBack(nil)
	registerGauge := func(name, help string, getValue func() int) {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			l.mu.Lock()
			defer l.mu.Unlock()
			return float64(getValue())
		})
	}
	registerGauge("switchboard_open_connections", "Open connections on --listen.", l.countConnections)
	registerGauge("switchboard_max_connections", "--max-connections, lowered to fit the descriptor limit.", func() int { return limits.Connections })
	registerGauge("switchboard_connection_bytes", "Estimated memory of connections, with their headers and streams.", func() int { return l.usedBytes })
	return l
}

// The methods below require l.mu.

func (l *Limiter) countConnections() int { return l.connections.Len() - 1 }

// findOldestIdle returns nil if every connection is busy.
func (l *Limiter) findOldestIdle() *Conn {
	c, _ := l.connections.Front().Value.(*Conn)
	return c
}

// admit adds c, and sheds another connection if the count is at the limit. It returns false if it cannot.
// It releases l.mu while it waits for that connection to reach minShedAge.
func (l *Limiter) admit(c *Conn, bytes int) bool {
	for hasWaited := false; l.countConnections() >= l.limits.Connections; hasWaited = true {
		victim, since, counter := l.selectVictim()
		if victim == nil {
			return false
		}
		if delay := minShedAge - time.Since(since); delay > 0 && !hasWaited {
			l.mu.Unlock()
			time.Sleep(delay)
			l.mu.Lock()
			continue
		}
		l.shed(victim, counter)
	}
	c.element, c.isIdle, c.idleSince = l.connections.InsertBefore(c, l.boundary), true, time.Now()
	l.idleCount++
	if !l.reserve(c, bytes) {
		l.remove(c)
		return false
	}
	return true
}

// selectVictim returns the oldest of the larger group, idle connections or incomplete requests.
// A flood of one kind therefore does not displace the few of the other.
func (l *Limiter) selectVictim() (victim *Conn, since time.Time, counter prometheus.Counter) {
	if l.incomplete.Len() > l.idleCount {
		body := l.incomplete.Front().Value.(*incompleteBody)
		return body.conn, body.since, l.shedRequests
	}
	if victim = l.findOldestIdle(); victim != nil {
		since = victim.idleSince
	}
	return victim, since, l.shedConnections
}

// reserve charges bytes to c, and sheds other idle connections until they fit. It returns false if they do not, or c is closed.
func (l *Limiter) reserve(c *Conn, bytes int) bool {
	for c.element != nil && l.usedBytes+bytes > l.limits.Bytes {
		victim := l.findOldestIdle()
		if victim == c {
			victim, _ = c.element.Next().Value.(*Conn)
		}
		if victim == nil {
			return false
		}
		l.shed(victim, l.shedConnections)
	}
	l.charge(c, bytes)
	return c.element != nil
}

// charge does nothing for a closed connection, whose bytes were all released by remove.
func (l *Limiter) charge(c *Conn, bytes int) {
	if c.element != nil {
		c.usedBytes += bytes
		l.usedBytes += bytes
	}
}

func (l *Limiter) shed(c *Conn, counter prometheus.Counter) {
	counter.Inc()
	l.remove(c)
	_ = c.tcpConn.Close()
}

func (l *Limiter) remove(c *Conn) {
	if c.element == nil {
		return
	}
	if c.isIdle {
		l.idleCount--
	}
	for len(c.incomplete) > 0 {
		l.removeIncomplete(c.incomplete[0])
	}
	l.usedBytes -= c.usedBytes
	l.connections.Remove(c.element)
	c.element = nil
}

// updateState moves c across the boundary if it has become idle or busy.
func (l *Limiter) updateState(c *Conn) {
	isIdle := !c.hasRequest && c.operationCount == 0
	if c.element == nil || isIdle == c.isIdle {
		return
	}
	if c.isIdle = isIdle; isIdle {
		c.idleSince = time.Now()
		c.bytesSinceIdle.Store(0)
		l.idleCount++
		l.connections.MoveBefore(c.element, l.boundary)
	} else {
		l.idleCount--
		l.connections.MoveToBack(c.element)
		l.charge(c, -c.partialHeaderBytes)
		c.partialHeaderBytes = 0
	}
}
