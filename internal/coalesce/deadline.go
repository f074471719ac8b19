package coalesce

import (
	"errors"
	"os"
	"sync"
	"time"
)

// deadline is a connection's read or write deadline. net/http sets those six times for each request, nearly always to a
// later time or to none, and each change updates a runtime timer. So the timer is left to expire early, and set again then.
type deadline struct {
	setTimer func(time.Time) error

	mu        sync.Mutex
	requested time.Time
	timerAt   time.Time // no later than requested; the zero time is the latest
}

func (d *deadline) set(requested time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requested = requested
	if requested.IsZero() || !d.timerAt.IsZero() && !requested.Before(d.timerAt) {
		return nil
	}
	d.timerAt = requested
	return d.setTimer(requested)
}

// shouldRetry reports whether err is a timeout before the requested deadline, and if so sets the timer to that deadline.
func (d *deadline) shouldRetry(err error) bool {
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.requested.IsZero() && !time.Now().Before(d.requested) {
		return false
	}
	d.timerAt = d.requested
	return d.setTimer(d.requested) == nil
}

// SetReadDeadline implements net.Conn.
func (c *conn) SetReadDeadline(t time.Time) error { return c.readDeadline.set(t) }

// SetWriteDeadline implements net.Conn.
func (c *conn) SetWriteDeadline(t time.Time) error { return c.writeDeadline.set(t) }

// SetDeadline implements net.Conn.
func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}
