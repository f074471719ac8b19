package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/oidctest"
	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

// compareInterfaces times each way to call the gateway, and prints one table.
func (h *harness) compareInterfaces() error {
	standard, small, large := startProviders(simulator.DefaultConfig()), startWithServiceCount(3), startWithServiceCount(900)
	smallCorrupt, largeCorrupt := small.withCorruptTimestamps(), large.withCorruptTimestamps()
	for _, p := range []providers{standard, small, large, smallCorrupt, largeCorrupt} {
		defer p.Close()
	}
	issuer := oidctest.Start()
	defer issuer.Close()
	clientsFile, secrets, err := h.writeClientsFile(issuer)
	if err != nil {
		return err
	}

	status, dashboard := gatewaytest.Request{Query: h.queries["status"]}, h.queries["dashboard"]
	newHTTPCandidate := func(variant string, request gatewaytest.Request) *candidate {
		return &candidate{kind: cached, variant: variant, providers: standard, workload: newWorkload(request)}
	}
	newSignInCandidate := func(variant, clientKind string, request gatewaytest.Request, minRateRatio float64) *candidate {
		return &candidate{kind: cached, variant: variant, providers: standard, flags: []string{"--clients", clientsFile}, minRateRatio: minRateRatio,
			workload: func(caller string) gatewaytest.Request {
				request := request
				request.Credentials.Reason = secrets[caller+"-"+clientKind]
				return request
			}}
	}
	newTransportCandidates := func(measure func(transport) func() (round, error)) []*candidate {
		return []*candidate{
			{variant: "WebSocket", measureRound: measure(subscribeOverWebSocket)},
			{variant: "SSE", measureRound: measure(subscribeOverSSE)},
			{variant: "multipart", measureRound: measure(subscribeOverMultipart)},
		}
	}
	newRedisCandidates := func(query string, callerCount int) []*candidate {
		return []*candidate{
			{variant: "Redis is empty", measureRound: h.newRedisRound(query, callerCount, false)},
			{variant: "from Redis alone", measureRound: h.newRedisRound(query, callerCount, true)},
		}
	}

	comparisons := []comparison{
		{name: "status, cached", candidates: []*candidate{
			newHTTPCandidate("POST", status),
			newHTTPCandidate("GET", gatewaytest.Request{Query: status.Query, Get: true}),
			newHTTPCandidate("batch of 20", gatewaytest.Request{Batch: slices.Repeat([]gatewaytest.Request{status}, 20)}),
		}},
		{name: "status, cached, by sign-in", candidates: []*candidate{
			newHTTPCandidate("provider key", status),
			newSignInCandidate("gateway key", "service", status, 0.8),
			newSignInCandidate("OIDC token", "person", status, 0.8),
			newSignInCandidate("gateway key with a rate and documents", "limited", status, 0.9),
			newSignInCandidate("the same, by document ID", "limited", gatewaytest.Request{DocumentID: "status"}, 0.9),
		}},
		{name: "dashboard, cached", candidates: []*candidate{
			newHTTPCandidate("POST", gatewaytest.Request{Query: dashboard}),
			newHTTPCandidate("gzip", gatewaytest.Request{Query: dashboard, Header: http.Header{"Accept-Encoding": {"gzip"}}}),
			newHTTPCandidate("a new operation name in each request", gatewaytest.Request{Query: strings.Replace(dashboard, " {", fmt.Sprint(sequencePlaceholder, " {"), 1)}),
		}},
		{name: "9 connections, executed, over WebSocket", callerCount: 1, candidates: newEventCandidates(small)},
		{name: "2,700 connections, executed, over WebSocket", callerCount: 1, candidates: newEventCandidates(large)},
		{name: "9 connections, executed", candidates: newErrorCandidates(small, smallCorrupt)},
		// One connection, because 32 responses of this size would not all arrive within a round.
		{name: "2,700 connections, executed", callerCount: 1, connectionCount: 1, candidates: newErrorCandidates(large, largeCorrupt)},
		{name: "matrix, cold", candidates: []*candidate{
			{variant: "POST", measureRound: h.newColdMatrixRound("", false)},
			{variant: "@defer v0.2, first part", measureRound: h.newColdMatrixRound(gatewaytest.AcceptIncremental, true)},
			{variant: "@defer v0.2, last part", measureRound: h.newColdMatrixRound(gatewaytest.AcceptIncremental, false)},
			{variant: "@defer 20220824, last part", measureRound: h.newColdMatrixRound(gatewaytest.AcceptDefer, false)},
		}},
		{name: "subscription, first event", candidates: newTransportCandidates(h.newFirstEventRound)},
		{name: "subscription, a change", candidates: newTransportCandidates(h.newChangeRound)},
		{name: "status, on a new replica", candidates: newRedisCandidates("status", 100)},
		{name: "matrix, on a new replica", candidates: newRedisCandidates("matrix", 10)},
	}

	results.PrintTable("Interfaces", fmt.Sprintf("Each ratio is to the first row of its workload. A batch counts as 20 operations. "+
		"The cold matrix has %s of provider latency, and defers each Reason's settings. "+
		"Subscriptions are %s of one credential, opened sequentially; a change is timed from the provider's response that contains it. "+
		"A new replica gets one request from each caller, sequentially. "+
		"The errors are three invalid timestamps and an unknown plugin.", providerLatency, formatInteger(float64(h.Subscribers))),
		"Workload", "Interface", "Operations/s", "Ratio", "p50", "p99", "CPU time", "Target", "Verdict")
	for _, r := range comparisons {
		if !h.isRowSelected(r.name) {
			continue
		}
		r.roundCount = h.Rounds
		if err := h.runComparison(r); err != nil {
			return err
		}
		for _, c := range r.candidates {
			printInterfaceRow(r.name, c, r.candidates[0])
		}
	}
	return nil
}

// newEventCandidates compares a new subscription's first event with a query for the same data.
func newEventCandidates(p providers) []*candidate {
	return []*candidate{
		{kind: executed, variant: "query", providers: p, workload: newWorkload(gatewaytest.Request{Query: listQuery}), usesWebSocket: true},
		{kind: executed, variant: "event", providers: p, workload: newWorkload(gatewaytest.Request{Query: listEvent}), usesWebSocket: true, maxCPURatio: 1.2},
	}
}

// newErrorCandidates compares a response that has field errors with one that has none.
func newErrorCandidates(valid, corrupt providers) []*candidate {
	newSlugWorkload := func(slug string) workload {
		return newWorkload(gatewaytest.Request{Query: listAndSettingQuery, Variables: gatewaytest.Object{"reason": simulator.ReasonID(1), "slug": slug}})
	}
	return []*candidate{
		{kind: executed, variant: "no errors", providers: valid, workload: newSlugWorkload("linear")},
		{kind: executed, variant: "4 errors", providers: corrupt, workload: newSlugWorkload("unknown-plugin"), expectedErrorCount: corruptTimestampCount + 1, maxCPURatio: 1.2},
	}
}

// printInterfaceRow leaves a cell empty if c's load generator does not measure it.
func printInterfaceRow(workloadName string, c, reference *candidate) {
	formatIfMeasured := func(seconds float64) string {
		if seconds == 0 {
			return ""
		}
		return formatMilliseconds(seconds)
	}
	rateRatio := results.Median(computeRatios(c, reference, getRate))
	var target, verdict string
	switch {
	case c.minRateRatio > 0:
		target, verdict = fmt.Sprint("ratio at least ", c.minRateRatio, "x"), formatVerdict(rateRatio >= c.minRateRatio)
	case c.maxCPURatio > 0:
		cpuRatio := results.Median(computeRatios(c, reference, getCPUTime))
		target, verdict = fmt.Sprint("CPU time at most ", c.maxCPURatio, "x"), formatVerdict(cpuRatio <= c.maxCPURatio)+": "+formatRatio(cpuRatio)
	}
	results.PrintRow(workloadName, c.variant, formatInteger(c.medianRate()), formatRatio(rateRatio), formatIfMeasured(c.medianP50()), formatIfMeasured(c.medianP99()),
		formatIfMeasured(computeMedian(c.rounds, getCPUTime)), target, verdict)
}
