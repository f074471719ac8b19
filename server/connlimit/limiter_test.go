package connlimit

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/inflight"
)

// pipeListener is an in-memory network, so that the tests run on a fake clock.
type pipeListener struct {
	conns  chan net.Conn
	closed <-chan struct{}
}

type pipeConn struct{ net.Conn }

func (pipeConn) CloseWrite() error { return nil }

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return pipeConn{conn}, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (pipeListener) Close() error   { return nil }
func (pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

type harness struct {
	t        *testing.T
	listener pipeListener
	client   *http.Client // HTTP/2
}

// handleRequest reads the body. /stream then stays open, and /socket and /subscription hijack the connection.
func handleRequest(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); errors.Is(err, inflight.ErrOverloaded) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	switch controller := http.NewResponseController(w); r.URL.Path {
	case "/stream":
		_ = controller.Flush()
		<-r.Context().Done()
	case "/socket", "/subscription":
		conn, _, _ := controller.Hijack()
		defer conn.Close()
		if c := FromContext(r.Context()); r.URL.Path == "/subscription" && c.BeginOperation() {
			defer c.EndOperation()
		}
		_, _ = io.Copy(io.Discard, conn)
	}
}

// runHarness also checks that nothing stays counted after the clients have disconnected.
func runHarness(t *testing.T, limits Limits, test func(*harness)) {
	limiter := New(limits, nil)
	synctest.Test(t, func(t *testing.T) {
		h := &harness{t: t, listener: pipeListener{make(chan net.Conn), t.Context().Done()}}
		var protocols http.Protocols
		protocols.SetUnencryptedHTTP2(true)
		h.client = &http.Client{Transport: &http.Transport{
			Protocols:   new(protocols),
			DialContext: func(context.Context, string, string) (net.Conn, error) { return h.dial(), nil },
		}}
		protocols.SetHTTP1(true)
		server := &http.Server{Handler: http.HandlerFunc(handleRequest), HTTP2: new(http.HTTP2Config), Protocols: &protocols, ErrorLog: log.New(io.Discard, "", 0)}
		overloaded := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
		listener := limiter.Install(server, h.listener, overloaded)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { time.Sleep(time.Minute) })
		test(h)
	})
	if limiter.usedBytes != 0 || limiter.incompleteBytes != 0 || limiter.idleCount != 0 || limiter.countConnections() != 0 {
		t.Errorf("%d bytes, %d of incomplete requests, %d idle connections and %d connections remain",
			limiter.usedBytes, limiter.incompleteBytes, limiter.idleCount, limiter.countConnections())
	}
}

func (h *harness) dial() net.Conn {
	client, server := net.Pipe()
	context.AfterFunc(h.t.Context(), func() { client.Close() })
	h.listener.conns <- server
	return client
}

// rawClient records the status of the first response, and whether the server has closed the connection.
type rawClient struct {
	status   atomic.Int64
	isClosed atomic.Bool
}

func (h *harness) send(text string) *rawClient {
	conn, c := h.dial(), new(rawClient)
	go func() { _, _ = io.WriteString(conn, text) }()
	go func() {
		if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil { //nolint:bodyclose // The connection is drained below.
			c.status.Store(int64(response.StatusCode))
		}
		_, _ = io.Copy(io.Discard, conn)
		c.isClosed.Store(true)
	}()
	synctest.Sleep(time.Second)
	return c
}

func formatGet(path string, paddingBytes int) string {
	return "GET " + path + " HTTP/1.1\r\nHost: gateway\r\nX-Padding: " + strings.Repeat("x", paddingBytes) + "\r\n\r\n"
}

const incompletePost = "POST / HTTP/1.1\r\nHost: gateway\r\nContent-Length: 100\r\n\r\n{"

func (h *harness) checkStatus(c *rawClient, expected int64) {
	h.t.Helper()
	if actual := c.status.Load(); actual != expected {
		h.t.Errorf("got status %d, expected %d", actual, expected)
	}
}

func TestOldestConnectionWithoutWorkIsShedAtTheLimit(t *testing.T) {
	for name, text := range map[string]string{
		"silent":                      "",
		"keep-alive":                  formatGet("/", 0),
		"incomplete headers":          "GET / HTTP/1.1\r\nHost: ",
		"incomplete body":             incompletePost,
		"WebSocket with no operation": formatGet("/socket", 0),
	} {
		t.Run(name, func(t *testing.T) {
			runHarness(t, NewLimits(4), func(h *harness) {
				clients := []*rawClient{h.send(formatGet("/stream", 0)), h.send(formatGet("/subscription", 0)), h.send(text), h.send(text)}
				h.checkStatus(h.send(formatGet("/", 0)), http.StatusOK)
				for i, c := range clients {
					if c.isClosed.Load() != (i == 2) {
						h.t.Errorf("connection %d: isClosed is %v", i, c.isClosed.Load())
					}
				}
			})
		})
	}
}

func TestIdleConnectionsDoNotDisplaceAnUpload(t *testing.T) {
	runHarness(t, NewLimits(4), func(h *harness) {
		upload := h.send(incompletePost)
		for range 20 {
			h.send("")
		}
		if upload.isClosed.Load() {
			h.t.Error("the upload was shed")
		}
	})
}

func TestNewConnectionIsClosedIfAllAreBusy(t *testing.T) {
	runHarness(t, NewLimits(1), func(h *harness) {
		stream, rejected := h.send(formatGet("/stream", 0)), h.send(formatGet("/", 0))
		if stream.isClosed.Load() || !rejected.isClosed.Load() {
			h.t.Error("expected only the new connection to be closed")
		}
	})
}

func TestHeadersCountAgainstTheMemoryLimit(t *testing.T) {
	const limitBytes, paddingBytes = 1 << 20, 100 << 10
	for name, text := range map[string]string{
		"of WebSockets": formatGet("/socket", paddingBytes),
		"incomplete":    strings.TrimSpace(formatGet("/", paddingBytes)),
	} {
		t.Run(name, func(t *testing.T) {
			runHarness(t, Limits{Connections: 100, Bytes: limitBytes}, func(h *harness) {
				var clients []*rawClient
				for range 30 {
					clients = append(clients, h.send(text))
				}
				h.checkStatus(h.send(formatGet("/", paddingBytes)), http.StatusOK)
				for i, c := range clients[:len(clients)-limitBytes/paddingBytes] {
					if !c.isClosed.Load() {
						h.t.Errorf("connection %d is open", i)
					}
				}
			})
		})
	}
}

func TestHTTP2StreamsCountAgainstTheMemoryLimit(t *testing.T) {
	const streamCount, limitBytes = 100, 1 << 20
	for name, c := range map[string]struct {
		path           string
		hasBody        bool
		maxOpenStreams int64
		nextStatus     int
	}{
		"incomplete ones are shed":       {"/", true, limitBytes / incompleteFraction / requestBytes, http.StatusOK},
		"busy ones have others rejected": {"/stream", false, limitBytes / requestBytes, http.StatusServiceUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			runHarness(t, Limits{Connections: 100, Bytes: limitBytes}, func(h *harness) {
				post := func(path string, body io.Reader) int {
					request := httptest.NewRequestWithContext(h.t.Context(), http.MethodPost, "http://gateway"+path, body)
					response, err := h.client.Transport.RoundTrip(request) //nolint:bodyclose // The end of the test's context closes it.
					if err != nil {
						return 0
					}
					return response.StatusCode
				}
				var rejectedCount atomic.Int64
				for range streamCount {
					var body io.Reader
					if c.hasBody {
						reader, writer := io.Pipe()
						defer writer.Close()
						body = reader
					}
					go func() {
						if post(c.path, body) == http.StatusServiceUnavailable {
							rejectedCount.Add(1)
						}
					}()
					synctest.Sleep(time.Second)
				}
				if openCount := streamCount - rejectedCount.Load(); openCount == 0 || openCount > c.maxOpenStreams {
					h.t.Errorf("%d streams are open, expected 1 to %d", openCount, c.maxOpenStreams)
				}
				if status := post("/", strings.NewReader("{}")); status != c.nextStatus {
					h.t.Errorf("the next request got status %d, expected %d", status, c.nextStatus)
				}
			})
		})
	}
}
