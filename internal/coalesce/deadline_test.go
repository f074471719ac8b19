package coalesce

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

type pipeConn struct{ net.Conn }

func (pipeConn) CloseWrite() error { return nil }

func TestOnlyTheLastDeadlineApplies(t *testing.T) {
	const peerCloseDelay = time.Minute
	for name, deadlines := range map[string][]time.Duration{ // 0 is no deadline.
		"extended":               {time.Second, 5 * time.Second},
		"shortened":              {5 * time.Second, time.Second},
		"cleared":                {time.Second, 0},
		"cleared and set":        {time.Second, 0, 5 * time.Second},
		"expired, then extended": {-time.Second, 5 * time.Second},
	} {
		for operation, block := range map[string]func(net.Conn, []byte) (int, error){"read": net.Conn.Read, "write": net.Conn.Write} {
			synctest.Test(t, func(t *testing.T) {
				local, peer := net.Pipe()
				c, start := newConn(pipeConn{local}), time.Now()
				defer time.AfterFunc(peerCloseDelay, func() { _ = peer.Close() }).Stop()
				_ = c.SetDeadline(start.Add(time.Hour))
				for _, delay := range deadlines {
					var at time.Time
					if delay != 0 {
						at = start.Add(delay)
					}
					_ = c.SetDeadline(at)
				}
				_, err := block(c, make([]byte, 1))
				last := deadlines[len(deadlines)-1]
				if errors.Is(err, os.ErrDeadlineExceeded) != (last != 0) || last != 0 && time.Since(start) != last {
					t.Errorf("%s: the %s returned %v after %v", name, operation, err, time.Since(start))
				}
			})
		}
	}
}

func TestWriteContinuesPastAReplacedDeadline(t *testing.T) {
	for _, isCoalesced := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			local, peer := net.Pipe()
			c := newConn(pipeConn{local})
			c.expectsMore = isCoalesced
			_, _ = c.SetWriteDeadline(time.Now().Add(time.Second)), c.SetWriteDeadline(time.Time{})
			go func() {
				defer c.Close()
				for _, part := range []string{"header", "body"} {
					if n, err := io.WriteString(c, part); n != len(part) || err != nil {
						t.Errorf("wrote %d bytes of %q: %v", n, part, err)
					}
				}
			}()
			first := make([]byte, 3)
			_, _ = io.ReadFull(peer, first)
			time.Sleep(2 * time.Second)
			if rest, _ := io.ReadAll(peer); string(first)+string(rest) != "headerbody" {
				t.Errorf("read %q and %q", first, rest)
			}
		})
	}
}
