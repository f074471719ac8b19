package server

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"switchboard/inflight"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/upstream/simulator"
)

const (
	statusQuery = `{ organization { service(id: "linear") { status } } }`
	// The response to largeQuery has about 200 kB for 1,000 services.
	largeQuery      = `{ organization { services { nodes { id name status connections { id name } } } } }`
	refreshMutation = `mutation { refresh { __typename } }`
)

// client is one request in progress. Each write to it blocks until it can receive from mayRead.
type client struct {
	*httptest.ResponseRecorder
	accept     string
	header     http.Header   // replaces the default headers of the same names
	mayRead    chan struct{} // closed for a client that reads without delay
	received   chan string
	done       chan struct{}
	disconnect context.CancelFunc
}

func (c *client) Write(data []byte) (int, error) {
	<-c.mayRead
	if c.received != nil {
		c.received <- string(data)
		return len(data), nil
	}
	return c.ResponseRecorder.Write(data)
}

func (c *client) waitForBody() string {
	<-c.done
	return c.Body.String()
}

func newClient() *client {
	return &client{ResponseRecorder: httptest.NewRecorder(), accept: jsonType + "," + eventStreamType, mayRead: make(chan struct{}), done: make(chan struct{})}
}

func (c *client) start(t *testing.T, s *Server, key, query string) *client {
	text, _ := json.Marshal(map[string]string{"query": query})
	ctx, disconnect := context.WithCancel(t.Context())
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/graphql", strings.NewReader(string(text)))
	r.Header = http.Header{"Content-Type": {jsonType}, "Authorization": {"Bearer reason_sim_" + key}, "Accept": {c.accept}}
	maps.Copy(r.Header, c.header)
	c.disconnect = disconnect
	go func() {
		defer close(c.done)
		defer func() {
			if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
				panic(cause)
			}
		}()
		s.ServeHTTP(c, r)
	}()
	return c
}

func startQuery(t *testing.T, s *Server, key, query string) *client {
	c := newClient()
	close(c.mayRead)
	return c.start(t, s, key, query)
}

func newLoopbackServer(t *testing.T, services int) (*Server, *simulator.Simulator) {
	t.Parallel()
	providers := simulator.New(simulator.Config{Services: services, ConnectionsPerService: 3, Reasons: 2})
	options := newTestOptions(resolvertest.New(t, providers))
	options.Memory, options.Keepalive, options.ResponseCacheSize = inflight.NewPools(4<<20), time.Hour, 1<<24
	options.Limits.Subscriptions, options.Limits.SubscriptionsPerCaller = 100, 100
	return New(options), providers
}

func checkExecutionCount(t *testing.T, s *Server, expected float64) {
	t.Helper()
	if got := testutil.ToFloat64(s.Metrics.Executions); got != expected {
		t.Errorf("got %v executions, expected %v", got, expected)
	}
}

func waitUntilMemoryIsReleased(t *testing.T, s *Server) {
	t.Helper()
	gatewaytest.WaitUntil(t, "all memory to be released", func() bool {
		requests, _ := s.Memory.Requests.Usage()
		responses, _ := s.Memory.Responses.Usage()
		return requests+responses == 0
	})
}

func checkContains(t *testing.T, text, substring string) {
	t.Helper()
	if !strings.Contains(text, substring) {
		t.Errorf("expected %s in %.300s", substring, text)
	}
}

func TestIdenticalQueriesOfOneCallerShareAnExecution(t *testing.T) {
	runWithSettings(t, simulator.Config{Services: 1000, ConnectionsPerService: 3, Reasons: 2}, resolvertest.DefaultTTL, 0, func(t *testing.T, s *Server, providers *simulator.Simulator) {
		s.Memory = inflight.NewPools(4 << 20)
		hold := providers.Hold(simulator.Match{})
		clients := map[string][]*client{}
		for range 20 {
			for _, key := range []string{"one", "another"} {
				clients[key] = append(clients[key], startQuery(t, s, key, largeQuery))
			}
		}
		synctest.Wait()
		hold.Release()
		for key, sameCaller := range clients {
			for _, c := range sameCaller {
				checkContains(t, c.waitForBody(), simulator.Marker("reason_sim_"+key))
			}
		}
		checkExecutionCount(t, s, 2)
		waitUntilMemoryIsReleased(t, s)
	})
}

func TestFollowerGetsAResponseAfterTheLeaderDisconnects(t *testing.T) {
	runWithLittleMemory(t, 3, func(t *testing.T, s *Server, providers *simulator.Simulator) {
		hold := providers.Hold(simulator.Match{})
		first := startQuery(t, s, "one", statusQuery)
		<-hold.Arrived()
		second := startQuery(t, s, "one", statusQuery)
		synctest.Wait()
		first.disconnect()
		<-first.done
		hold.Release()
		checkContains(t, second.waitForBody(), `{"status":"CONNECTED"}}}}`)
	})
}

func TestRequestDoesNotJoinAnExecutionFromBeforeItsRefresh(t *testing.T) {
	s, providers := newLoopbackServer(t, 3)
	const query = `{ organization { service(id: "linear") { status } reasons { id } } }`
	startQuery(t, s, "one", statusQuery).waitForBody()
	hold := providers.HoldNext(simulator.Match{Resource: simulator.Reasons})
	defer hold.Release()
	startQuery(t, s, "one", query) // It has read the status, and waits for the Reasons.
	<-hold.Arrived()

	providers.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
	startQuery(t, s, "one", refreshMutation).waitForBody()
	after := startQuery(t, s, "one", query)
	gatewaytest.WaitUntil(t, "a separate execution", func() bool { return testutil.ToFloat64(s.Metrics.Executions) == 4 })
	hold.Release()
	checkContains(t, after.waitForBody(), "NEEDS_ATTENTION")
}

func TestStalledReadersOfAResponseWithAnErrorHoldOneCopy(t *testing.T) {
	s, _ := newLoopbackServer(t, 1000)
	query := `{ bad: organization(id: "another") { id } ` + largeQuery[1:]
	size := len(startQuery(t, s, "one", query).waitForBody())
	var stalled []*client
	for range 50 {
		stalled = append(stalled, newClient().start(t, s, "one", query))
	}
	for _, c := range stalled {
		c.mayRead <- struct{}{}
		close(c.mayRead)
		checkContains(t, c.waitForBody(), `"errors"`)
		if usedBytes, _ := s.Memory.Responses.Usage(); usedBytes > 2*size {
			t.Fatalf("%d bytes are reserved for a response of %d", usedBytes, size)
		}
	}
	checkExecutionCount(t, s, 1)
	waitUntilMemoryIsReleased(t, s)
}

func TestStalledReadersFillOnlyTheirOwnShare(t *testing.T) {
	s, _ := newLoopbackServer(t, 1000)
	size := len(startQuery(t, s, "one", largeQuery).waitForBody())
	startQuery(t, s, "another", statusQuery).waitForBody()
	s.Limits.Reads.Timeout = time.Second
	var stalled []*client
	for i := range 20 {
		stalled = append(stalled, newClient().start(t, s, "one", fmt.Sprint("query Q", i, largeQuery)))
	}
	const maxResponses = 4 // of 200 kB each, in half of 2 MiB
	gatewaytest.WaitUntil(t, "the rejections", func() bool { return testutil.ToFloat64(s.Metrics.Overloaded) >= float64(len(stalled)-maxResponses) })
	if got := len(startQuery(t, s, "another", largeQuery).waitForBody()); got < size*9/10 {
		t.Errorf("another caller got %d bytes of about %d", got, size)
	}

	successCount := 0
	for _, c := range stalled {
		close(c.mayRead)
		if len(c.waitForBody()) == size {
			successCount++
		} else if c.Code != http.StatusServiceUnavailable || c.Header().Get("Retry-After") != "1" || !strings.Contains(c.waitForBody(), "OVERLOADED") {
			t.Errorf("got %d %v %.200s", c.Code, c.Header(), c.waitForBody())
		}
	}
	if successCount == 0 {
		t.Error("no request succeeded")
	}
	waitUntilMemoryIsReleased(t, s)
}

// waitForEvent returns the JSON of the next event, without the SSE framing.
func (c *client) waitForEvent(t *testing.T) string {
	t.Helper()
	for {
		if text := gatewaytest.WaitForValue(t, "an event", c.received); strings.HasPrefix(text, "{") {
			return text
		}
	}
}

func TestSubscribersShareEventsAndASlowOneSkipsToTheNewest(t *testing.T) {
	runWithLittleMemory(t, 3, func(t *testing.T, s *Server, providers *simulator.Simulator) {
		const query = `subscription { connectionUpdates { changes { previousStatus connection { id status } } } }`
		hold := providers.Hold(simulator.Match{})
		var fastClients []*client
		slow := newClient()
		slow.received = make(chan string) // Each write waits for the test.
		close(slow.mayRead)
		defer slow.start(t, s, "one", query).disconnect()
		gatewaytest.WaitForValue(t, "the comment that opens the stream", slow.received)
		for range 20 {
			c := newClient()
			c.received = make(chan string, 100)
			close(c.mayRead)
			fastClients = append(fastClients, c.start(t, s, "one", query))
			defer c.disconnect()
		}
		synctest.Wait()
		hold.Release()
		for _, c := range fastClients {
			c.waitForEvent(t)
		}
		checkExecutionCount(t, s, 1)

		for i, status := range []string{simulator.NeedsAttention, simulator.NotConnected} {
			synctest.Wait()
			providers.SetConnectionStatus("linear-c0", status)
			startQuery(t, s, "one", refreshMutation).waitForBody()
			for _, c := range fastClients {
				checkContains(t, c.waitForEvent(t), `"status":"`+strings.ToUpper(status))
			}
			checkExecutionCount(t, s, float64(3+2*i))
		}
		checkContains(t, slow.waitForEvent(t), `"changes":[]`)
		checkContains(t, slow.waitForEvent(t), `[{"previousStatus":"CONNECTED","connection":{"id":"linear-c0","status":"NOT_CONNECTED"}}]`)
		gatewaytest.WaitForValue(t, "the event's blank line", slow.received)
	})
}
