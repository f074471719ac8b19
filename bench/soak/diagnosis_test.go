package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

func TestDescriptionShowsAgesAndNearestFaults(t *testing.T) {
	now := time.Now()
	c := newChecker()
	c.providerFaults.faults = []*fault{{"hangs", now.Add(-9 * time.Second), now.Add(-6 * time.Second), 5 * time.Second}}
	c.redisFaults.faults = []*fault{{name: "paused", start: now.Add(-time.Second)}}
	data := fmt.Appendf(nil, `{"at":"stamp-%d","freshness":{"fetchedAt":%q,"stale":true}}`,
		now.Add(-time.Second).UnixNano(), now.Add(-2998*time.Millisecond).Format(time.RFC3339Nano))

	got := c.describeViolation(unexpectedError, observation{
		caller:   &caller{Credentials: gatewaytest.NewCaller("platform")},
		replica:  &gatewaytest.Process{URL: "http://127.0.0.1:1", Started: now.Add(-2 * time.Second)},
		Response: &gatewaytest.Response{Data: data}, start: now,
	})
	for _, expected := range []string{
		"http://127.0.0.1:1, started at -2.0000s",
		"-1.0000s by the oldest timestamp; -2.9980s (stale)",
		"hangs from -9.0000s to -6.0000s, with a grace period until -1.0000s",
		"paused from -1.0000s and still active",
	} {
		if !strings.Contains(got, expected) {
			t.Errorf("expected %q in\n%s", expected, got)
		}
	}
}
