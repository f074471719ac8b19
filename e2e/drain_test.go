package e2e

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

func sendSIGTERM(t *testing.T, replica *gatewaytest.Gateway) {
	t.Helper()
	if err := replica.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
}

func TestSIGTERMDropsNoAcceptedRequest(t *testing.T) {
	t.Parallel()
	const requests = 50
	providers := gatewaytest.StartTimestampSimulator(t)
	replicas := gatewaytest.StartReplicas(t, 2, providers.URL, redistest.Start(t).URL())
	leaving, remaining := replicas[0], replicas[1]
	caller := func(i int) gatewaytest.Credentials { return gatewaytest.NewCaller(fmt.Sprint("caller-", i)) }

	// Each request still has a call to make when the signal arrives.
	hold := providers.Hold(simulator.Match{Resource: simulator.Self})
	var responses []func() *gatewaytest.Response
	for i := range requests {
		responses = append(responses, leaving.SendAsync(t, gatewaytest.Request{Credentials: caller(i), Query: gatewaytest.ReasonTimestampQuery}))
	}
	waitForCallsInFlight(t, providers, "", requests)
	sendSIGTERM(t, leaving)
	gatewaytest.WaitUntil(t, "the listener to close", func() bool {
		conn, err := net.Dial("tcp", strings.TrimPrefix(leaving.URL, "http://"))
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	hold.Release()

	for _, response := range responses {
		response().RequireOK(t)
	}
	if err := leaving.Wait(); err != nil {
		t.Errorf("the gateway ended with %v", err)
	}
	if got := strings.Count(leaving.Logs(), `"msg":"request"`); got != requests {
		t.Errorf("the log has %d requests, expected %d", got, requests)
	}
	for i := range requests {
		getFetchTime(t, remaining, caller(i)) // The stopped replica wrote its last fetch to Redis before it exited.
	}
	assertResourceCalls(t, providers, simulator.Connections, requests)
}

func TestDrainDelayKeepsServingWhileNotReady(t *testing.T) {
	t.Parallel()
	replica := gatewaytest.Start(t, gatewaytest.StartTimestampSimulator(t).URL, "--drain-delay=10m")
	sendSIGTERM(t, replica)
	gatewaytest.WaitUntil(t, "/readyz to return 503", func() bool {
		return replica.Get(t, replica.URL+"/readyz").Status == http.StatusServiceUnavailable
	})

	replica.Client.CloseIdleConnections()
	getFetchTime(t, replica, gatewaytest.NewCaller("platform"))
	if health := replica.Get(t, replica.URL+"/healthz"); health.Status != http.StatusOK {
		t.Errorf("/healthz while draining: %s", health)
	}
}
