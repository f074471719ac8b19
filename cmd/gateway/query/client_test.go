package query_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/cmd/gateway/query"
)

const (
	success           = `{"data":{"n":1}}`
	unauthenticated   = `{"errors":[{"message":"no","extensions":{"code":"UNAUTHENTICATED"}}]}`
	throttled         = `{"errors":[{"message":"later","extensions":{"code":"TOO_MANY_REQUESTS","retryAfter":7}}]}`
	connectionRefused = "the connection is refused"
)

// fakeGateway returns its responses in order, and then alternates between the last two.
type fakeGateway struct {
	responses    []string
	requestCount int
	body         string // of the last request
}

func (s *fakeGateway) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	index := s.requestCount
	if last := len(s.responses) - 1; index > last {
		index = max(0, last-(index-last)%2)
	}
	s.requestCount++
	body, _ := io.ReadAll(r.Body)
	s.body = string(body)
	response, header := s.responses[index], http.Header{}
	if response == connectionRefused {
		return nil, errors.New(connectionRefused)
	}
	if strings.HasPrefix(response, ":") {
		header.Set("Content-Type", "text/event-stream; charset=utf-8")
	}
	return &http.Response{Request: r, Header: header, Body: io.NopCloser(strings.NewReader(response))}, nil
}

func formatIncomplete(pending, failed int) string {
	return fmt.Sprintf(`{"data":{"n":0},"errors":[{"message":"more","extensions":{"code":"INCOMPLETE","total":100,"pending":%d,"failed":%d,"secondsLeft":%[1]d}}]}`, pending, failed)
}

func formatStream(events ...string) string {
	text := ":\n\n"
	for _, event := range events {
		text += "event: next\ndata: " + event + "\n\n:\n\n"
	}
	return text
}

const complete = "event: complete\ndata:\n\n"

func TestRun(t *testing.T) {
	type list = []string
	for _, c := range []struct {
		name, document     string
		responses, printed list
		outcome            string // "success", "errors" or "no response"
		elapsed            time.Duration
		interrupt          time.Duration
	}{
		{name: "a response without errors", responses: list{"{\n\"data\": {\"n\": 1}}\n"}, printed: list{success}, outcome: "success"},
		{name: "a rejected key", responses: list{unauthenticated}, printed: list{unauthenticated}, outcome: "errors"},
		{name: "no gateway", responses: list{connectionRefused}, outcome: "no response"},
		{name: "a proxy's page", responses: list{"<html>"}, outcome: "no response"},
		{name: "other JSON", responses: list{`{"status":"ok"}`}, outcome: "no response"},

		{name: "a survey that completes", responses: list{formatIncomplete(60, 0), formatIncomplete(20, 1), formatIncomplete(0, 1), success}, printed: list{success}, outcome: "success", elapsed: 3 * time.Second},
		{name: "a survey through a restart and throttling", responses: list{formatIncomplete(60, 0), connectionRefused, throttled, success}, printed: list{success}, outcome: "success", elapsed: 9 * time.Second},
		{name: "pairs that keep failing", responses: list{formatIncomplete(0, 2)}, printed: list{formatIncomplete(0, 2)}, outcome: "errors", elapsed: 7 * time.Second},
		{name: "pairs that fail and are retried", responses: list{formatIncomplete(0, 2), formatIncomplete(2, 0)}, printed: list{formatIncomplete(0, 2)}, outcome: "errors", elapsed: 10 * time.Second},
		{name: "a survey that stalls", responses: list{formatIncomplete(9, 0), formatIncomplete(5, 0), formatIncomplete(5, 0)}, printed: list{formatIncomplete(5, 0)}, outcome: "errors", elapsed: 61 * time.Second},
		{name: "a gateway that becomes unreachable", responses: list{formatIncomplete(9, 0), connectionRefused, connectionRefused}, printed: list{formatIncomplete(9, 0)}, outcome: "errors", elapsed: time.Minute},
		{name: "an interrupted survey", responses: list{formatIncomplete(9, 0)}, interrupt: 2500 * time.Millisecond, printed: list{formatIncomplete(9, 0)}, outcome: "errors", elapsed: 2500 * time.Millisecond},
		{name: "a survey under refresh", document: "mutation { n }", responses: list{formatIncomplete(9, 0), success}, printed: list{formatIncomplete(9, 0)}, outcome: "errors"},

		{name: "a stream that is rejected", document: "subscription { n }", responses: list{formatStream(success, unauthenticated) + complete}, printed: list{success, unauthenticated}, outcome: "errors"},
		{name: "a throttled stream", document: "subscription { n }", responses: list{throttled}, printed: list{throttled}, outcome: "errors"},
		{name: "a stream with no gateway", document: "subscription { n }", responses: list{connectionRefused}, outcome: "no response"},
		{name: "a stream that reconnects", document: "subscription { n }", printed: list{success, success}, outcome: "success", elapsed: 9 * time.Second,
			responses: list{formatStream(success) + "event: next\ndata: " + unauthenticated, connectionRefused, throttled, formatStream(success) + complete}},
		{name: "a stream that cannot reconnect", document: "subscription { n }", responses: list{formatStream(success), connectionRefused, connectionRefused}, printed: list{success}, outcome: "no response", elapsed: time.Minute},
		{name: "an interrupted stream", document: "subscription { n }", responses: list{formatStream(formatIncomplete(1, 0), success), connectionRefused, connectionRefused}, interrupt: 1500 * time.Millisecond,
			printed: list{formatIncomplete(1, 0), success}, outcome: "success", elapsed: 1500 * time.Millisecond},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(c.interrupt, time.Hour))
				defer cancel()
				var out strings.Builder
				client := query.Client{Log: io.Discard, URL: "http://127.0.0.1/graphql", Transport: &fakeGateway{responses: c.responses}, IdleTimeout: time.Minute, Out: &out, Progress: io.Discard}
				operation, _ := query.NewOperation(cmp.Or(c.document, "{ n }"), "", "", nil)
				start, outcome := time.Now(), "success"
				if err := client.Run(ctx, operation); err != nil {
					_, isResponseError := errors.AsType[*query.ResponseError](err)
					outcome = map[bool]string{true: "errors", false: "no response"}[isResponseError]
				}
				if expected := strings.Join(append(c.printed, ""), "\n"); out.String() != expected || outcome != c.outcome || time.Since(start) != c.elapsed {
					t.Errorf("ended %s after %v with\n%sexpected %s after %v with\n%s", outcome, time.Since(start), &out, c.outcome, c.elapsed, expected)
				}
			})
		})
	}
}

func TestProgressIsDrawnAndThenCleared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var progress strings.Builder
		gateway := &fakeGateway{responses: []string{formatIncomplete(90, 0), formatIncomplete(0, 50), success}}
		client := query.Client{Log: io.Discard, URL: "http://127.0.0.1/graphql", Transport: gateway, IdleTimeout: time.Minute, Out: io.Discard, Progress: &progress}
		operation, _ := query.NewOperation("{ n }", "", "", nil)
		const expected = "\r\x1b[K[###                           ] 10 of 100 pairs, 1m30s left" +
			"\r\x1b[K[###############               ] 50 of 100 pairs, 50 failed\r\x1b[K"
		if err := client.Run(t.Context(), operation); err != nil || progress.String() != expected {
			t.Errorf("got %q, %v", &progress, err)
		}
	})
}

func TestVariables(t *testing.T) {
	const document = `query($text: String, $id: ID!, $n: Int, $enum: Provider, $ids: [ID!], $filter: ConnectionFilter) { n }`
	for _, c := range []struct{ object, assignment, expected string }{
		{"", "text=null", `{"text":"null"}`},
		{"", `text=[1],"a"=b`, `{"text":"[1],\"a\"=b"}`},
		{"", "id=007", `{"id":"007"}`},
		{"", "enum=REASON", `{"enum":"REASON"}`},
		{"", `ids=["a"]`, `{"ids":["a"]}`},
		{"", "ids=1e5", `{"ids":"1e5"}`},
		{"", `filter={"search": "x"}`, `{"filter":{"search":"x"}}`},
		{`{"n": 1, "id": 9007199254740993}`, "n=2", `{"id":9007199254740993,"n":2}`},
		{"", "txt=a", "declares no $txt"},
		{"", "text", "expected NAME=VALUE"},
		{"", "text=caf\xe9", "not UTF-8"},
		{"null", "n=1", "one JSON object"},
		{"{n: 1}", "n=1", "one JSON object"},
	} {
		gateway := &fakeGateway{responses: []string{success}}
		operation, err := query.NewOperation(document, "", c.object, []string{c.assignment})
		if err == nil {
			err = (&query.Client{Log: io.Discard, URL: "http://127.0.0.1/graphql", Transport: gateway, Out: io.Discard}).Run(t.Context(), operation)
		}
		if description := fmt.Sprint(gateway.body, err); !strings.Contains(description, c.expected) {
			t.Errorf("%s: got %s, expected %s", c.assignment, description, c.expected)
		}
	}
}
