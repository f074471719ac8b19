package server

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"switchboard/inflight"
	"switchboard/upstream/simulator"
)

func runUploadTest(t *testing.T, test func(*testing.T, *Server, *httptest.Server)) {
	runOnFakeClock(t, simulator.Config{Services: 3, ConnectionsPerService: 1, Reasons: 1}, func(t *testing.T, s *Server, _ *simulator.Simulator) {
		s.Memory = inflight.NewPools(32 << 20) // Four uploads of 1 MiB fill the share of unverified callers.
		// Aborting 40 stalled senders takes exactly 10 s, which would tie with the default timeout.
		s.Limits.Reads.Timeout = 15 * time.Second
		gateway := httptest.NewTestServer(t, s)
		gateway.Client() // It starts the server.
		test(t, s, gateway)
	})
}

// postBody returns the status, or 0 if there is no response.
func postBody(ctx context.Context, gateway *httptest.Server, body io.Reader) int {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, gateway.URL+"/graphql", body)
	request.Header.Set("Content-Type", jsonType)
	response, err := gateway.Client().Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func padQuery(paddingBytes int) string {
	return `{"query":"{ __typename }"` + strings.Repeat(" ", paddingBytes) + "}"
}

func TestStalledSendersDoNotBlockOtherRequests(t *testing.T) {
	halfMessage := []byte(strings.Repeat(" ", 500<<10))
	// Each sends halfMessage, and reports whether it was then aborted with OVERLOADED.
	for name, stall := range map[string]func(context.Context, *httptest.Server) bool{
		"HTTP": func(ctx context.Context, gateway *httptest.Server) bool {
			reader, writer := io.Pipe()
			context.AfterFunc(ctx, func() { writer.Close() })
			go func() { _, _ = writer.Write(halfMessage) }()
			return postBody(ctx, gateway, reader) == http.StatusServiceUnavailable
		},
		"WebSocket": func(ctx context.Context, gateway *httptest.Server) bool {
			options := &websocket.DialOptions{Subprotocols: []string{socketProtocol}, HTTPClient: gateway.Client()}
			conn, _, err := websocket.Dial(ctx, gateway.URL+"/graphql", options) //nolint:bodyclose // The socket owns it.
			if err != nil {
				return false
			}
			defer func() { _ = conn.CloseNow() }()
			message, _ := conn.Writer(ctx, websocket.MessageText)
			_, _ = message.Write(halfMessage)
			_, _, err = conn.Read(ctx)
			return websocket.CloseStatus(err) == websocket.StatusTryAgainLater
		},
	} {
		t.Run(name, func(t *testing.T) {
			runUploadTest(t, func(t *testing.T, s *Server, gateway *httptest.Server) {
				const senderCount = 40
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var abortedCount atomic.Int64
				for range senderCount {
					go func() {
						if stall(ctx, gateway) {
							abortedCount.Add(1)
						}
					}()
				}
				synctest.Wait()
				if status := postBody(ctx, gateway, strings.NewReader(padQuery(12_000))); status != http.StatusOK || abortedCount.Load() > 0 {
					t.Errorf("a 12 kB request got status %d after %d senders were aborted, expected 200 without a wait", status, abortedCount.Load())
				}
				if status := postBody(ctx, gateway, strings.NewReader(padQuery(900_000))); status != http.StatusOK {
					t.Errorf("a 900 kB request got status %d", status)
				}
				if synctest.Wait(); abortedCount.Load() < senderCount-4 {
					t.Errorf("%d of %d senders got OVERLOADED", abortedCount.Load(), senderCount)
				}
				cancel()
				synctest.Sleep(time.Minute)
				if usedBytes, _ := s.Memory.Uploads.Usage(); usedBytes > 0 {
					t.Errorf("%d bytes are still reserved", usedBytes)
				}
			})
		})
	}
}

func TestUploadsCompleteUnlessTheyAreBothSlowAndContended(t *testing.T) {
	for name, c := range map[string]struct{ senderCount, bytesPerTick int }{
		"slow":      {1, 2 << 10},
		"contended": {20, 50 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			runUploadTest(t, func(t *testing.T, _ *Server, gateway *httptest.Server) {
				var senders sync.WaitGroup
				for range c.senderCount {
					reader, writer := io.Pipe()
					senders.Go(func() {
						defer writer.Close()
						for body := strings.NewReader(padQuery(500_000)); body.Len() > 0; time.Sleep(100 * time.Millisecond) {
							_, _ = io.CopyN(writer, body, int64(c.bytesPerTick))
						}
					})
					senders.Go(func() {
						if status := postBody(t.Context(), gateway, reader); status != http.StatusOK {
							t.Errorf("got status %d", status)
						}
					})
				}
				senders.Wait()
			})
		})
	}
}
