package webhook_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/history/webhook"
)

func newSlackConfig() webhook.Config {
	config := newConfig("chat")
	config.Format, config.Secret = webhook.Slack, ""
	return config
}

func TestSlackMessage(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		h.start(newSlackConfig())
		event, failure := newEvent(broken, "<!channel> & @here\n[a](https://b.test)"), newEvent(graph.EventKindSourceFailed, "Reason")
		event.ServiceID, event.AffectedReasons = "linear", []history.AffectedReason{{Name: "<@U1>"}, {Name: "Triage", Own: true}}
		event.Changes = []history.FieldChange{
			{Field: "actions", Before: []byte(`{"check":1}`), After: []byte(`{"check":2}`)},
			{Field: "status", Before: []byte(`"CONNECTED"`), After: []byte(`"NEEDS_ATTENTION"`)},
			{Field: "statusReason", Before: []byte(`""`), After: []byte(`"\u003c!here>"`)},
		}
		failure.PreviousObservedAt = time.Now().Add(-5 * time.Minute)
		failure.Changes = []history.FieldChange{{Field: "error", After: []byte(`{"code":"UPSTREAM_UNAVAILABLE","message":"Reason returned 503."}`)}}
		h.commit(event, failure, newEvent(broken, "Sentry"))
		r := h.takeRequests(0)[0]
		expectEqual(h, "the text", strings.ReplaceAll(r.message.Text, "\u200b", "^"), `Connection broken: &lt;!channel&gt; &amp; @^here [a]^(https:^//b.test) (linear)
Cause: status CONNECTED → NEEDS_ATTENTION; statusReason none → &lt;!here&gt;; actions changed
Since: 2000-01-01 00:00:00 UTC
Affected Reasons: Triage (own connection), &lt;@^U1&gt;

Source failed: Reason
Cause: error none → “Reason returned 503.”
Since: 1999-12-31 23:55:00 UTC

Connection broken: Sentry
Since: 2000-01-01 00:00:00 UTC
Affected Reasons: not known

Account: main`)
		if !strings.HasSuffix(string(r.body), `"mrkdwn":false,"unfurl_links":false,"unfurl_media":false}`) {
			h.Errorf("formatting or unfurling is on: %s", r.body)
		}
	})
}

func TestSlackGroupsAMassOutage(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		r := h.start(newSlackConfig())
		events := make([]history.Event, 2500)
		for i := range events {
			events[i] = newEvent(changed, fmt.Sprint(i))
		}
		events[1900].Kind = broken
		h.commit(events...)
		requests, eventCount := h.takeRequests(time.Minute), 0
		expectEqual(h, "the messages", len(requests), 2)
		for _, request := range requests {
			omittedCount, _ := strconv.Atoi(regexp.MustCompile(`in the history: Connection changed \((\d+)\)\n`).FindStringSubmatch(request.message.Text)[1])
			eventCount += omittedCount + len(regexp.MustCompile(`(?m)^Connection \w+: `).FindAllString(request.message.Text, -1))
		}
		expectEqual(h, "the events described or counted", eventCount, len(events))
		expectEqual(h, "the delivered events", r.getMetric("events_total", "delivered"), 2500)
		expectEqual(h, "the break is described", strings.Contains(requests[0].message.Text, "Connection broken: 1900\n"), true)
	})
}

func TestSlackGroupsSuccessiveEventsAndRetries(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		h.start(newSlackConfig())
		var eventCounts []int
		countEvents := func(delay time.Duration) {
			for _, r := range h.takeRequests(delay) {
				eventCounts = append(eventCounts, strings.Count(r.message.Text, "Connection changed"))
			}
		}
		for range 20 {
			h.commit(newEvent(changed, "1"))
			countEvents(time.Second)
		}
		countEvents(time.Minute)
		h.setStatus(http.StatusInternalServerError)
		h.commit(newEvent(changed, "2"))
		h.setStatus(http.StatusOK)
		h.commit(newEvent(changed, "3"))
		countEvents(time.Minute)
		expectEqual(h, "the events in each message", eventCounts, []int{1, 9, 10, 1, 2})
	})
}

func TestSlackMessageSizeIsBounded(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		h.start(newSlackConfig())
		for _, unit := range []string{"x", "&", "é@", "😀<"} {
			text := strings.Repeat(unit, 500)
			event := newEvent(broken, text)
			event.ServiceID = text
			for range 20 {
				event.AffectedReasons = append(event.AffectedReasons, history.AffectedReason{Name: text, Own: true})
				event.Changes = append(event.Changes, history.FieldChange{Field: "name", After: []byte(`"` + text + `"`)})
			}
			events := []history.Event{event}
			for _, event.Kind = range graph.AllEventKind {
				events = append(events, event)
			}
			h.commit(events...)
			message := h.takeRequests(time.Minute)[0].message.Text
			if len(message) > 4000 || !strings.Contains(message, "Affected Reasons: ") || strings.Count(message, "&") != len(regexp.MustCompile(`&(amp|lt);`).FindAllString(message, -1)) {
				h.Errorf("the message has %d bytes, no event, or a truncated entity:\n%s", len(message), message)
			}
		}
	})
}
