package redistest

import (
	"cmp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	miniserver "github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
)

// Mini is a miniredis server. It replaces redis-server where that is not installed, and its clock can be set.
type Mini struct {
	skew      atomic.Int64
	fixedTime atomic.Pointer[time.Time]
	server    *miniredis.Miniredis
	client    *redis.Client
	closed    chan struct{}
}

func launchMini() (*Mini, error) {
	server, err := miniredis.Run()
	if err != nil {
		return nil, err
	}
	m := &Mini{server: server, client: redis.NewClient(&redis.Options{Addr: server.Addr()}), closed: make(chan struct{})}
	server.Server().SetPreHook(func(_ *miniserver.Peer, command string, _ ...string) bool {
		if strings.HasPrefix(command, "EVAL") { // The hook also runs for a script's own commands, with the server locked.
			server.SetTime(cmp.Or(m.fixedTime.Load(), new(time.Now())).Add(time.Duration(m.skew.Load())))
		}
		return false
	})
	go m.advanceClock()
	return m, nil
}

// advanceClock makes keys expire, which miniredis does only in FastForward.
func (m *Mini) advanceClock() {
	for last := time.Now(); ; {
		select {
		case now := <-time.After(5 * time.Millisecond):
			m.server.FastForward(now.Sub(last))
			last = now
		case <-m.closed:
			return
		}
	}
}

// SetSkew sets how far the clock that scripts see is ahead of this machine's.
func (m *Mini) SetSkew(skew time.Duration) { m.skew.Store(int64(skew)) }

// SetTime stops the clock that scripts see at now. Keys still expire in real time.
func (m *Mini) SetTime(now time.Time) { m.fixedTime.Store(&now) }

// URL is the address as --redis-url takes it.
func (m *Mini) URL() string { return "redis://" + m.server.Addr() }

// Client is connected to the server, and is closed with it.
func (m *Mini) Client() *redis.Client { return m.client }

// Close stops the server.
func (m *Mini) Close() {
	close(m.closed)
	m.client.Close()
	m.server.Close()
}
