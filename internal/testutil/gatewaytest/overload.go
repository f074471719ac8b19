package gatewaytest

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"sync"
)

// StartFlood sends next's requests in a loop on each of connectionCount connections, and discards the responses, until stop is called.
func (p *Process) StartFlood(ctx context.Context, connectionCount int, next func() Request) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var senders sync.WaitGroup
	for range connectionCount {
		senders.Go(func() {
			for ctx.Err() == nil {
				request, err := p.NewRequest(ctx, next())
				if err != nil {
					return
				}
				if response, err := p.Client.Do(request); err == nil {
					_, _ = io.Copy(io.Discard, response.Body)
					response.Body.Close()
				}
			}
		})
	}
	return func() { cancel(); senders.Wait() }
}

// WithInvalidKeys returns a request generator for StartFlood that sends query with a new invalid key each time.
func WithInvalidKeys(query string) func() Request {
	return func() Request {
		return Request{Credentials: Credentials{Reason: "invalid-" + rand.Text()}, Query: query}
	}
}

// SendWithoutReading sends r and never reads the response. The connection stays open until ctx ends.
func (p *Process) SendWithoutReading(ctx context.Context, r Request) error {
	request, err := p.NewRequest(ctx, r)
	if err != nil {
		return err
	}
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", request.URL.Host)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { connection.Close() })
	return request.Write(connection)
}
