package upstream

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/internal/testutil/lossynet"
	"switchboard/telemetry"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/simulator"
)

// pipeListener is an in-memory network, on which the product's own transport can use TLS and HTTP/2 with a fake clock.
type pipeListener struct {
	conns chan net.Conn
	once  sync.Once
}

func (p *pipeListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }
func (p *pipeListener) Close() error   { p.once.Do(func() { close(p.conns) }); return nil }

func (p *pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-p.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// dial connects the two ends through copying goroutines, since a single net.Pipe deadlocks when both ends write.
func (p *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, near := net.Pipe()
	far, server := net.Pipe()
	go func() { _, _ = io.Copy(near, far); near.Close() }()
	go func() { _, _ = io.Copy(far, near); far.Close() }()
	p.conns <- server
	return client, nil
}

var protocols = []string{"HTTP/1.1", "HTTP/1.1 over TLS", "HTTP/2"}

type transportHarness struct {
	*simulator.Simulator
	*lossynet.Listener
	client  *Client
	limiter *ratelimit.Limiter
}

func newTransportHarness(t *testing.T, protocol string, timeout time.Duration) transportHarness {
	network := &pipeListener{conns: make(chan net.Conn)}
	w := transportHarness{Simulator: simulator.New(simulator.DefaultConfig()), Listener: &lossynet.Listener{Listener: network}, limiter: ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 32}, nil)}
	server := &httptest.Server{Listener: w.Listener, EnableHTTP2: protocol == "HTTP/2", Config: &http.Server{
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if (r.ProtoMajor == 2) != (protocol == "HTTP/2") {
				t.Errorf("the call came over %s", r.Proto)
			}
			w.ServeHTTP(rw, r)
		}),
	}}
	if protocol == "HTTP/1.1" {
		server.Start()
	} else {
		server.StartTLS()
	}
	w.client, _ = NewClient("reason", server.URL, Options{Timeout: timeout, MaxBody: 1 << 20, Metrics: telemetry.NewMetrics()})
	pool := w.client.httpClient.Transport.(*transport).pool
	pool.DialContext, pool.TLSClientConfig = network.dial, server.Client().Transport.(*http.Transport).TLSClientConfig
	t.Cleanup(func() { pool.CloseIdleConnections(); server.Close() })
	return w
}

func (w transportHarness) sendCall(t *testing.T) error {
	_, err := w.client.Do[struct{}](t.Context(), w.limiter.NewRequest(simulator.DemoReasonKey, nil), Call{Path: "/v3/self"})
	return err
}

func TestUnresponsiveConnectionsAreReplacedWithinTenSeconds(t *testing.T) {
	for _, protocol := range protocols {
		for _, timeout := range []time.Duration{2 * time.Second, 10 * time.Second, time.Minute} {
			t.Run(fmt.Sprint(protocol, ", timeout ", timeout), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					w := newTransportHarness(t, protocol, timeout)
					w.SetLatency(50 * time.Millisecond)
					var warmup sync.WaitGroup
					for range 12 {
						warmup.Go(func() { _ = w.sendCall(t) })
						time.Sleep(time.Millisecond)
					}
					warmup.Wait()

					w.Silence()
					start, err := time.Now(), w.sendCall(t)
					if err != nil && timeout >= 10*time.Second {
						t.Errorf("a call with a timeout of at least 10s failed: %v", err)
					}
					for err != nil && time.Since(start) < time.Minute {
						err = w.sendCall(t)
					}
					for range 12 {
						if err := w.sendCall(t); err != nil {
							t.Errorf("a later call failed: %v", err)
						}
					}
					if elapsed := time.Since(start); elapsed > 10*time.Second {
						t.Errorf("recovered after %v of simulated time", elapsed)
					}
				})
			})
		}
	}
}

func TestSlowProviderIsNotTreatedAsUnresponsive(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(protocol, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newTransportHarness(t, protocol, 10*time.Second)
				w.SetLatency(8 * time.Second)
				for range 5 {
					if err := w.sendCall(t); err != nil {
						t.Fatal(err)
					}
				}
				if calls := w.Calls(simulator.Match{}); calls != 5 {
					t.Errorf("5 responses took %d calls, expected 5", calls)
				}
			})
		})
	}
}
