package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

// TestChecker checks that the checker detects each violation. Otherwise a passing soak would prove nothing.
func TestChecker(t *testing.T) {
	team, now := gatewaytest.NewCaller("platform"), time.Now()
	sameReplica, otherReplica := &gatewaytest.Process{}, &gatewaytest.Process{}
	setResponse := func(o *observation, key string, age time.Duration, rest string) {
		body := fmt.Appendf(nil, `{"data":{"owner":%q,"at":"stamp-%d"}%s}`, simulator.Marker(key), now.Add(-age).UnixNano(), rest)
		o.Response = &gatewaytest.Response{Status: http.StatusOK, Body: body}
		if err := json.Unmarshal(body, o.Response); err != nil {
			t.Fatal(err)
		}
	}
	setRefresh := func(o *observation, replica *gatewaytest.Process, ago time.Duration) {
		o.refresh = &refresh{replica, now.Add(-ago), now.Add(-ago)}
	}
	const stale, unauthenticated = `,"extensions":{"stale":true}`, `,"errors":[{"extensions":{"code":"UNAUTHENTICATED"}}]`
	const overloaded = `,"errors":[{"extensions":{"code":"OVERLOADED"}}]`
	const expired = soakTTL + time.Second

	for name, c := range map[string]struct {
		arrange  func(*checker, *observation)
		expected violation
	}{
		"a fresh response":             {func(*checker, *observation) {}, ""},
		"no response":                  {func(_ *checker, o *observation) { o.err = errors.New("reset") }, requestFailed},
		"another caller's data":        {func(_ *checker, o *observation) { setResponse(o, simulator.ReasonKey("finance"), 0, "") }, foreignData},
		"empty data":                   {func(_ *checker, o *observation) { o.Data = []byte("{}") }, dataMismatch},
		"expired and not marked stale": {func(_ *checker, o *observation) { setResponse(o, team.Reason, expired, "") }, staleNotFlagged},
		"stale in an outage": {func(subject *checker, o *observation) {
			subject.providerFaults.begin("a fault", 0)
			setResponse(o, team.Reason, expired, stale)
		}, ""},
		"stale past its window": {func(subject *checker, o *observation) {
			subject.providerFaults.begin("a fault", 0)
			setResponse(o, team.Reason, expired+soakStaleIfError, stale)
		}, staleTooLong},
		"stale for a revoked key": {func(_ *checker, o *observation) {
			o.caller.revocations.begin("a fault", 0)
			setResponse(o, team.Reason, expired, stale)
		}, unexpectedError},
		"unauthenticated when revoked": {func(_ *checker, o *observation) {
			o.caller.revocations.begin("a fault", 0)
			setResponse(o, team.Reason, 0, unauthenticated)
		}, ""},
		"a one-time caller rejected in a flood": {func(subject *checker, o *observation) {
			subject.floods.begin("a fault", 0)
			o.caller.isOneTime = true
			setResponse(o, team.Reason, 0, overloaded)
		}, ""},
		"a regular caller rejected in a flood": {func(subject *checker, o *observation) {
			subject.floods.begin("a fault", 0)
			setResponse(o, team.Reason, 0, overloaded)
		}, unexpectedError},
		"an error when only Redis is down": {func(subject *checker, o *observation) {
			subject.redisFaults.begin("a fault", 0)
			setResponse(o, team.Reason, 0, unauthenticated)
		}, unexpectedError},
		"old just after a refresh on this replica":    {func(_ *checker, o *observation) { setRefresh(o, sameReplica, time.Millisecond) }, refreshNotApplied},
		"old just after a refresh on another replica": {func(_ *checker, o *observation) { setRefresh(o, otherReplica, time.Millisecond) }, ""},
		"old long after a refresh on another replica": {func(_ *checker, o *observation) { setRefresh(o, otherReplica, 1500*time.Millisecond) }, refreshNotApplied},
	} {
		t.Run(name, func(t *testing.T) {
			subject, o := newChecker(), observation{caller: &caller{Credentials: team}, replica: sameReplica, start: now}
			setResponse(&o, team.Reason, 2*time.Second, "")
			subject.expectedData[o.query] = normalizeData(o.Data)
			c.arrange(subject, &o)
			if got := subject.findViolation(o); got != c.expected {
				t.Errorf("got %q, expected %q", got, c.expected)
			}
		})
	}
}
