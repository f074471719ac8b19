package query_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/cmd/gateway/query"
)

const (
	endOfLog           = `{"data":{"events":{"pageInfo":{"endCursor":"e0"}}}}`
	historyUnavailable = `{"errors":[{"message":"down","extensions":{"code":"HISTORY_UNAVAILABLE"}}],"data":null}`
	notAllowed         = `{"errors":[{"message":"no","extensions":{"code":"OPERATION_NOT_ALLOWED"}}]}`
	stale              = `{"data":{"n":1},"extensions":{"stale":true}}`
)

// runOperation returns the standard output, the log and the error of an operation.
func runOperation(t *testing.T, client query.Client, document string, assignments ...string) (output, log string, err error) {
	synctest.Test(t, func(t *testing.T) {
		var outputText, logText strings.Builder
		client.URL, client.IdleTimeout, client.Out, client.Log, client.Progress = "http://127.0.0.1/graphql", time.Minute, &outputText, &logText, io.Discard
		operation, parseErr := query.NewOperation(document, "", "", assignments)
		if parseErr != nil {
			t.Fatal(parseErr)
		}
		err = client.Run(t.Context(), operation)
		output, log = outputText.String(), logText.String()
	})
	return output, log, err
}

func TestEventsResumeAfterTheLastID(t *testing.T) {
	const added = `"switchboardEventId":"e1",`
	for _, c := range []struct {
		document, variable  string
		hasCursor           bool
		event, resumedQuery string
	}{
		{document: `subscription { events { id kind } }`, event: `"id":"e1",`, resumedQuery: `subscription { events(after: "e1") { id kind } }`},
		{document: `subscription { events(after: null) { cursor: id kind } }`, event: `"cursor":"e1",`, resumedQuery: `subscription { events(after: "e1") { cursor: id kind } }`},
		{document: `subscription { events(after: "e0") { id: subjectKey kind } }`, hasCursor: true, event: added + `"id":"key",`,
			resumedQuery: `subscription { events(after: "e1") { switchboardEventId: id id: subjectKey kind } }`},
		{document: `subscription { events { id @skip(if: true) kind } }`, event: added, resumedQuery: `subscription { events(after: "e1") { switchboardEventId: id id @skip(if: true) kind } }`},
		{document: `subscription { ...Root } fragment Root on Subscription { events { kind } }`, event: added,
			resumedQuery: `subscription { ... Root } fragment Root on Subscription { events(after: "e1") { switchboardEventId: id kind } }`},
		{document: `subscription($a: String) { events(after: $a) { ...F } } fragment F on Event { id kind }`, variable: "a=e0", hasCursor: true, event: `"id":"e1",`},
		{document: `subscription($a: String = "e0") { events(after: $a) { id kind } }`, hasCursor: true, event: `"id":"e1",`},
		{document: `subscription($a: String) { events(after: $a) { id kind } }`, event: `"id":"e1",`},
	} {
		t.Run(c.document, func(t *testing.T) {
			event := `{"data":{"events":{` + c.event + `"kind":"K"}}}`
			gateway := &fakeGateway{responses: []string{endOfLog, formatStream(event), connectionRefused, formatStream(historyUnavailable) + complete, formatStream() + complete}}
			if c.hasCursor {
				gateway.responses = gateway.responses[1:]
			}
			output, log, err := runOperation(t, query.Client{Transport: gateway}, c.document, strings.Fields(c.variable)...)
			if expected := strings.Replace(event, added, "", 1) + "\n"; err != nil || output != expected || !strings.HasSuffix(log, "resuming after the last event\n") {
				t.Errorf("got %q, the log %q and the error %v, expected %q", output, log, err, expected)
			}
			var request struct {
				Query     string
				Variables struct{ A string }
			}
			_ = json.Unmarshal([]byte(gateway.body), &request)
			isUnchanged := request.Query == c.document && request.Variables.A == "e1"
			if c.resumedQuery == "" && !isUnchanged || c.resumedQuery != "" && strings.Join(strings.Fields(request.Query), " ") != c.resumedQuery {
				t.Errorf("resumed with %s", gateway.body)
			}
		})
	}
}

// slowGateway delays each response by more than the client's IdleTimeout, as if its stream had been open for that long.
type slowGateway struct{ *fakeGateway }

func (g slowGateway) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(time.Hour)
	return g.fakeGateway.RoundTrip(r)
}

func TestIdleEventsResumeAtTheEndOfTheLogAtTheStart(t *testing.T) {
	const event = `{"data":{"events":{"id":"e1"}}}`
	for initialResponse, expectedLog := range map[string]string{endOfLog: "resuming", notAllowed: "may be missing"} {
		gateway := &fakeGateway{responses: []string{initialResponse, formatStream(), formatStream(event) + complete}}
		output, log, err := runOperation(t, query.Client{Transport: slowGateway{gateway}}, `subscription { events { id } }`)
		if err != nil || output != event+"\n" || !strings.Contains(log, expectedLog) || strings.Contains(gateway.body, "e0") != (initialResponse == endOfLog) {
			t.Errorf("got %q, the log %q and the error %v after %s", output, log, err, gateway.body)
		}
	}
}

func TestReconnectionIsLoggedOnceForEachOutage(t *testing.T) {
	gateway := &fakeGateway{responses: []string{formatStream(success), connectionRefused, connectionRefused, formatStream(success) + complete}}
	_, log, _ := runOperation(t, query.Client{Transport: gateway}, "subscription { n }")
	if strings.Count(log, "reconnecting") != 1 || strings.Count(log, "reconnected") != 1 {
		t.Errorf("got the log %q", log)
	}
}

func TestStaleDataIsLoggedOrFails(t *testing.T) {
	stream := formatStream(success, stale, stale, success) + complete
	for _, c := range []struct {
		document, response      string
		failOnStale             bool
		lineCount, warningCount int
	}{
		{"{ n }", stale, false, 1, 1}, {"{ n }", stale, true, 1, 0},
		{"subscription { n }", stream, false, 4, 1}, {"subscription { n }", stream, true, 2, 0},
	} {
		output, log, err := runOperation(t, query.Client{Transport: &fakeGateway{responses: []string{c.response}}, FailOnStale: c.failOnStale}, c.document)
		if errors.Is(err, query.ErrStale) != c.failOnStale || strings.Count(output, "\n") != c.lineCount || strings.Count(log, "stale") != c.warningCount {
			t.Errorf("%+v: got %q, the log %q and the error %v", c, output, log, err)
		}
	}
}

func TestInitialCursorIsRetried(t *testing.T) {
	gateway := &fakeGateway{responses: []string{historyUnavailable, endOfLog, formatStream(), formatStream(`{"data":{"events":{"id":"e1"}}}`) + complete}}
	_, _, err := runOperation(t, query.Client{Transport: gateway}, `subscription { events { id } }`)
	if err != nil || !strings.Contains(gateway.body, "e0") {
		t.Errorf("got the error %v after %s, expected the cursor e0", err, gateway.body)
	}
}

func TestResponseErrorDetectsTooCostly(t *testing.T) {
	for response, expected := range map[string]bool{notAllowed: false, `{"errors":[{"message":"large","extensions":{"code":"TOO_COSTLY"}}]}`: true} {
		_, _, err := runOperation(t, query.Client{Transport: &fakeGateway{responses: []string{response}}}, "{ n }")
		if responseError, ok := errors.AsType[*query.ResponseError](err); !ok || responseError.IsTooCostly() != expected {
			t.Errorf("got the error %v, expected IsTooCostly to be %t", err, expected)
		}
	}
}
