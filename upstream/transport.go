package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"switchboard/upstream/apierror"
)

// A connection can become unresponsive without closing, for example when a NAT or load balancer drops its state. These
// timeouts replace such a connection within 10 s.
const (
	// An HTTP/2 connection is pinged after pingTimeout without a frame, and closed after another pingTimeout without a
	// response.
	pingTimeout = 3 * time.Second
	// responseHeaderTimeout applies where there is no ping: to dialing, the TLS handshake, and a call over HTTP/1.1.
	responseHeaderTimeout = 5 * time.Second
	// For slowResponseRetention after a slow response, a call that exceeds responseHeaderTimeout is not canceled.
	slowResponseRetention = 10 * time.Minute
)

// streamWindowBytes is the HTTP/2 flow-control window, which bounds the buffered part of a response that is waiting for
// memory.
const streamWindowBytes = 256 << 10

var errUnresponsive = errors.New("no response headers arrived on a reused connection within 5s")

// transport is a connection pool that detects unresponsive connections.
//
// Over HTTP/1.1, a lost connection cannot be distinguished from a slow provider. So a call is canceled, for Do to retry,
// only if its connection was reused and the provider has not been slow recently.
type transport struct {
	pool               *http.Transport
	lastSlowResponseAt atomic.Pointer[time.Time] // of the latest response that took more than responseHeaderTimeout/2
}

func newTransport() *transport {
	pool := http.DefaultTransport.(*http.Transport).Clone()
	pool.MaxIdleConns = 256
	pool.MaxIdleConnsPerHost = 256
	pool.MaxResponseHeaderBytes = 64 << 10
	pool.DialContext = (&net.Dialer{Timeout: responseHeaderTimeout}).DialContext
	pool.OnProxyConnectResponse = checkProxyResponse
	pool.TLSHandshakeTimeout = responseHeaderTimeout
	pool.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingTimeout, PingTimeout: pingTimeout, MaxReceiveBufferPerStream: streamWindowBytes}
	return &transport{pool: pool}
}

// RoundTrip requires a request whose context is canceled after its response has been read.
func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	var pooledHTTP1 atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { pooledHTTP1.Store(got.Reused && !isHTTP2(got.Conn)) },
	})
	start := time.Now()
	timer := time.AfterFunc(responseHeaderTimeout, func() {
		if !pooledHTTP1.Load() {
			return
		}
		t.pool.CloseIdleConnections() // The same cause has probably affected the idle connections.
		if slowAt := t.lastSlowResponseAt.Load(); slowAt == nil || time.Since(*slowAt) > slowResponseRetention {
			cancel(errUnresponsive)
		}
	})
	defer timer.Stop()

	response, err := t.pool.RoundTrip(request.WithContext(ctx))
	switch {
	case err == nil && time.Since(start) > responseHeaderTimeout/2:
		t.lastSlowResponseAt.Store(new(time.Now()))
	case err != nil && pooledHTTP1.Load() && request.Context().Err() != nil:
		t.pool.CloseIdleConnections() // Options.Timeout expired before the timer.
	}
	return response, err
}

func isHTTP2(conn net.Conn) bool {
	tlsConn, ok := conn.(*tls.Conn)
	return ok && tlsConn.ConnectionState().NegotiatedProtocol == "h2"
}

// transportLogInterval is the minimum time between two of a Client's log lines about transport errors.
const transportLogInterval = 10 * time.Second

// ProxyError is a forward proxy's 407, or any other status but 200 in response to CONNECT.
type ProxyError struct{ StatusCode int }

func (e *ProxyError) Error() string {
	return fmt.Sprintf("the proxy responded with %d %s", e.StatusCode, http.StatusText(e.StatusCode))
}

// checkProxyResponse is for http.Transport.OnProxyConnectResponse. The transport's own error has neither a type nor the status code.
func checkProxyResponse(_ context.Context, _ *url.URL, _ *http.Request, response *http.Response) error {
	if response.StatusCode != http.StatusOK {
		return &ProxyError{response.StatusCode}
	}
	return nil
}

// newTransportError returns the error for a call that received no complete response from the provider.
func newTransportError(err error) *apierror.Error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // The URL's path has the caller's ids.
	}
	return &apierror.Error{Kind: apierror.Unavailable, Cause: "connection failed or the response was truncated", TransportErr: err, Transient: true}
}
