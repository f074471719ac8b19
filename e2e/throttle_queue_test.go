package e2e

import (
	"net/http"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

func waitForCallsInFlight(t *testing.T, providers *gatewaytest.Providers, key string, calls int) {
	t.Helper()
	gatewaytest.WaitUntil(t, "the key to reach its concurrency limit", func() bool { return providers.InFlight(key) >= calls })
}

func TestCallsInFlightAreBoundedForEachKey(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartSimulator(t, simulator.DefaultConfig())
	replica := gatewaytest.StartReplicas(t, 1, providers.URL, redistest.Start(t).URL(), "--upstream-concurrency=4")[0]
	callers := []gatewaytest.Credentials{gatewaytest.NewCaller("platform"), gatewaytest.NewCaller("finance")}

	hold := providers.Hold(simulator.Match{Resource: simulator.Settings})
	var pendingResponses []func() *gatewaytest.Response
	for _, caller := range callers {
		for part := range 2 {
			pendingResponses = append(pendingResponses, replica.SendAsync(t, gatewaytest.Request{Credentials: caller, Query: gatewaytest.BuildMatrixPartQuery(part, 4)}))
		}
		waitForCallsInFlight(t, providers, caller.Reason, 4)
	}
	hold.Release()

	for _, waitForResponse := range pendingResponses {
		waitForResponse().RequireOK(t)
	}
	for _, caller := range callers {
		if got := providers.PeakInFlight(caller.Reason); got != 4 {
			t.Errorf("peak of calls in flight: got %d, expected 4", got)
		}
	}
}

func TestQueuedCallsAreCanceledWhenTheirCallerDisconnects(t *testing.T) {
	t.Parallel()
	providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
	replica := gatewaytest.StartReplicas(t, 1, providers.URL, redistest.Start(t).URL(), "--upstream-concurrency=1")[0]
	request := gatewaytest.Request{Credentials: caller, Query: gatewaytest.BuildMatrixPartQuery(0, 4)}

	hold := providers.Hold(simulator.Match{Resource: simulator.Settings})
	disconnect := sendCancelable(t, replica, request)
	gatewaytest.WaitForValue(t, "the first of the calls", hold.Arrived())
	disconnect()
	hold.Release()

	getFetchTime(t, replica, caller) // Its call queues behind any that are left.
	assertResourceCalls(t, providers, simulator.Settings, 1)

	if got := replica.Send(t, request).RequireOK(t).CountSettings(); got != 50 {
		t.Errorf("on retry, got %d settings, expected 50", got)
	}
	assertResourceCalls(t, providers, simulator.Settings, 50)
}

func TestOneCallersProviderFaultBlocksNoOther(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartTimestampSimulator(t)
	providers.SetRetryAfter("60")
	replica := gatewaytest.StartReplicas(t, 1, providers.URL, redistest.Start(t).URL())[0]
	for name, fault := range map[string]simulator.Fault{
		"hanging":   {Kind: simulator.Hang},
		"failing":   {Kind: simulator.ServerError},
		"throttled": {Status: http.StatusTooManyRequests},
		"rejected":  {Status: http.StatusUnauthorized},
	} {
		t.Run(name, func(t *testing.T) {
			faulty := simulator.Match{Resource: simulator.Settings, Credential: simulator.ReasonKey(name)}
			providers.SetFault(faulty, fault)
			replica.SendAsync(t, gatewaytest.Request{Credentials: gatewaytest.NewCaller(name), Query: gatewaytest.BuildMatrixPartQuery(0, 1)})
			gatewaytest.WaitUntil(t, "the first faulty call", func() bool { return providers.Calls(faulty) > 0 })

			otherCaller := gatewaytest.NewCaller("beside-" + name)
			if got := replica.Query(t, otherCaller, gatewaytest.BuildMatrixPartQuery(0, 4)).RequireOK(t).CountSettings(); got != 50 {
				t.Errorf("the other caller got %d settings, expected 50", got)
			}
		})
	}
}
