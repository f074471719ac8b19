package server

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"switchboard/inflight"
	"switchboard/server/pipeline"
	"switchboard/upstream/simulator"
)

func runWithLittleMemory(t *testing.T, services int, test func(*testing.T, *Server, *simulator.Simulator)) {
	runOnFakeClock(t, simulator.Config{Services: services, ConnectionsPerService: 3, Reasons: 2}, func(t *testing.T, s *Server, providers *simulator.Simulator) {
		s.Memory, s.Limits.Subscriptions, s.Limits.SubscriptionsPerCaller = inflight.NewPools(4<<20), 100, 100
		test(t, s, providers)
	})
}

// fillShare exhausts the share of the caller "one" in pool.
func fillShare(t *testing.T, s *Server, pool *inflight.Memory) (release func()) {
	startQuery(t, s, "one", statusQuery).waitForBody()
	caller := s.Resolvers.NewCaller(pipeline.Credentials{simulator.ReasonKey("one")}, false)
	reservation := pool.NewReservation(inflight.OwnerOf(caller.VerifiedPartition()))
	if !reservation.TryGrow(1 << 30) {
		t.Fatal("the pool is in use")
	}
	return reservation.Release
}

// formatWideQuery returns a short query whose plan needs a reservation.
func formatWideQuery(index int) string {
	var fields strings.Builder
	for i := range 300 {
		fmt.Fprint(&fields, " a", i, ":id")
	}
	return fmt.Sprint("query Q", index, " { organization {", &fields, " } }")
}

func TestFollowerGetsNoDataThatExpiredBeforeItsRequest(t *testing.T) {
	const query = `{ organization { service(id: "linear") { status } reasons { id } } }`
	for name, query := range map[string]string{"query": query, "first event": "subscription { live " + query + " }"} {
		t.Run(name, func(t *testing.T) {
			runWithLittleMemory(t, 3, func(t *testing.T, s *Server, providers *simulator.Simulator) {
				startClient := func() *client {
					c := newClient()
					c.received = make(chan string, 100)
					close(c.mayRead)
					return c.start(t, s, "one", query)
				}
				expiry := time.Now().Add(30 * time.Second)
				startQuery(t, s, "one", statusQuery).waitForBody()
				providers.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
				hold := providers.Hold(simulator.Match{Resource: simulator.Reasons})
				time.Sleep(time.Until(expiry) - 300*time.Millisecond)
				early := startClient() // It reads the status within the TTL, and waits for the Reasons.
				time.Sleep(600 * time.Millisecond)
				late := startClient()
				synctest.Wait()
				hold.Release()
				checkContains(t, early.waitForEvent(t), `"CONNECTED"`)
				checkContains(t, late.waitForEvent(t), `"NEEDS_ATTENTION"`)
				early.disconnect()
				late.disconnect()
			})
		})
	}
}

func TestWaitForMemoryHoldsNoCPUSlot(t *testing.T) {
	for name, c := range map[string]struct {
		selectPool  func(inflight.Pools) *inflight.Memory
		formatQuery func(int) string
	}{
		"for a plan":                {func(p inflight.Pools) *inflight.Memory { return p.Requests }, formatWideQuery},
		"for a mutation's response": {func(p inflight.Pools) *inflight.Memory { return p.Responses }, func(int) string { return "mutation { refresh { query " + largeQuery + " } }" }},
	} {
		t.Run(name, func(t *testing.T) {
			runWithLittleMemory(t, 200, func(t *testing.T, s *Server, _ *simulator.Simulator) {
				release := fillShare(t, s, c.selectPool(s.Memory))
				var waiting []*client
				for i := range runtime.GOMAXPROCS(0) {
					waiting = append(waiting, startQuery(t, s, "one", c.formatQuery(i)))
				}
				time.Sleep(time.Second)
				if _, waiters := c.selectPool(s.Memory).Usage(); waiters != len(waiting) {
					t.Errorf("%d of %d wait for memory", waiters, len(waiting))
				}
				startTime := time.Now()
				if startQuery(t, s, "one", "query New "+statusQuery).waitForBody(); time.Since(startTime) > time.Second {
					t.Errorf("a small query took %v", time.Since(startTime))
				}
				release()
				for _, c := range waiting {
					if body := c.waitForBody(); strings.Contains(body, `"errors"`) {
						t.Errorf("got %.200s", body)
					}
				}
				waitUntilMemoryIsReleased(t, s)
			})
		})
	}
}

func TestLongSocketMessageDoesNotWaitForItsOwnMemory(t *testing.T) {
	s, _ := newLoopbackServer(t, 3)
	s.Limits.Reads.Timeout = 5 * time.Second
	gateway := httptest.NewServer(s)
	defer gateway.Close()
	conn, _, err := websocket.Dial(t.Context(), gateway.URL+"/graphql", &websocket.DialOptions{ //nolint:bodyclose // The socket owns it.
		Subprotocols: []string{socketProtocol}, HTTPHeader: http.Header{"Authorization": {"Bearer reason_sim_one"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	roundTrip := func(message string) string {
		_ = conn.Write(t.Context(), websocket.MessageText, []byte(message))
		_, reply, _ := conn.Read(t.Context())
		return string(reply)
	}
	roundTrip(`{"type":"connection_init"}`)
	checkContains(t, roundTrip(`{"type":"subscribe","id":"1","payload":{"query":"`+formatWideQuery(0)+`"`+strings.Repeat(" ", 200_000)+`}}`), `"a299"`)
	waitUntilMemoryIsReleased(t, s)
}
