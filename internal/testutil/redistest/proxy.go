package redistest

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"
)

// StartLatencyProxy returns the URL of a Proxy that runs until the test ends.
func StartLatencyProxy(t testing.TB, server Redis, latency time.Duration) string {
	t.Helper()
	return start(t, func() (*Proxy, error) { return LaunchProxy(server, latency) }).URL()
}

// Proxy adds latency to each round trip with an open server.
type Proxy struct{ listener net.Listener }

// URL is the proxy's address as --redis-url takes it.
func (p *Proxy) URL() string { return "redis://" + p.listener.Addr().String() }

// Close stops accepting connections. Those that are open end with their client or server.
func (p *Proxy) Close() { _ = p.listener.Close() }

// LaunchProxy starts a Proxy.
func LaunchProxy(server Redis, latency time.Duration) (*Proxy, error) {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, server.Client().Options().Addr, latency)
		}
	}()
	return &Proxy{listener}, nil
}

// relay delays each chunk from the server by latency without delaying later chunks further, like a long network path.
func relay(client net.Conn, address string, latency time.Duration) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	type chunk struct {
		due   time.Time
		bytes []byte
	}
	chunks := make(chan chunk, 1024)
	go func() {
		defer close(chunks)
		for buffer := make([]byte, 64<<10); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			chunks <- chunk{time.Now().Add(latency), bytes.Clone(buffer[:n])}
		}
	}()
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		_, _ = client.Write(c.bytes) // If the client has disconnected, the copy above ends the relay.
	}
}
