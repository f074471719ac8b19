package mcp

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// Package server tests the tools through /mcp.

// stdioClient talks to a Stdio whose remote gateway is post.
type stdioClient struct {
	t      *testing.T
	input  io.WriteCloser
	output *bufio.Scanner
	done   chan error
}

func startStdio(ctx context.Context, t *testing.T, post PostFunc) *stdioClient {
	input, toInput := io.Pipe()
	fromOutput, output := io.Pipe()
	c := &stdioClient{t, toInput, bufio.NewScanner(fromOutput), make(chan error, 1)}
	go func() {
		c.done <- Stdio{Input: input, Output: output, MaxMessageBytes: 1000, MaxBatchMessages: 2, Remote: post}.Run(ctx)
	}()
	t.Cleanup(func() {
		toInput.Close()
		output.Close()
	})
	return c
}

func (c *stdioClient) checkResponse(line, expected string) {
	c.t.Helper()
	go fmt.Fprint(c.input, line, "\r\n")
	if c.output.Scan(); !strings.Contains(c.output.Text(), expected) {
		c.t.Errorf("%.80s: got %s, expected %s", line, c.output.Text(), expected)
	}
}

func formatQueryCall(query, operationName string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"execute_query","arguments":{"query":%q,"operationName":%q},`+
		`"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`, query, operationName)
}

func TestStdioSurvivesInvalidLinesAndSendsOnlyQueries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []string
		c := startStdio(t.Context(), t, func(_ context.Context, request []byte) ([]byte, error) {
			sent = append(sent, string(request))
			return []byte(`{"data":{"n":1}}`), nil
		})
		c.checkResponse("hello", "-32700")
		c.checkResponse(`{"id":1}`, "-32600")
		c.checkResponse("[]", "-32600")
		c.checkResponse(strings.Repeat("x", 5000), "--max-body-size")
		c.checkResponse(formatQueryCall("mutation { refresh { __typename } }", ""), "OPERATION_NOT_ALLOWED")
		c.checkResponse(formatQueryCall("query Q { n } subscription S { live { n } }", "S"), "OPERATION_NOT_ALLOWED")
		c.checkResponse(formatQueryCall("mutation { refresh {", ""), "GRAPHQL_PARSE_FAILED")
		c.checkResponse("\uFEFF"+formatQueryCall("{ n }", ""), `{\"n\":1}`)
		if c.input.Close(); <-c.done != nil || len(sent) != 1 {
			t.Errorf("expected one request and no error, got the requests %q", sent)
		}
	})
}

func TestStdioCancelsCalls(t *testing.T) {
	for _, cause := range []string{"notification", "signal", "end of input"} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var isCanceled atomic.Bool
			c := startStdio(ctx, t, func(ctx context.Context, _ []byte) ([]byte, error) {
				<-ctx.Done()
				isCanceled.Store(true)
				return nil, ctx.Err()
			})
			fmt.Fprintln(c.input, formatQueryCall("{ n }", ""))
			synctest.Wait()
			switch cause {
			case "notification":
				fmt.Fprintln(c.input, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`) //nolint:misspell // the protocol's spelling
				synctest.Wait()
				c.checkResponse(`{"jsonrpc":"2.0","id":2,"method":"ping"}`, `"id":2`) // The canceled call has no response.
			case "signal":
				cancel()
			default:
				c.input.Close()
			}
			if synctest.Wait(); !isCanceled.Load() {
				t.Errorf("the %s did not cancel the call", cause)
			}
			if c.input.Close(); <-c.done != nil {
				t.Errorf("the %s made Run fail", cause)
			}
		})
	}
}

func TestStdioSurvivesABatchInEachVersion(t *testing.T) {
	for version, expected := range map[string]string{"2025-03-26": `[{"jsonrpc":"2.0","id":2,"result"`, "2025-11-25": "-32600"} {
		synctest.Test(t, func(t *testing.T) {
			c := startStdio(t.Context(), t, nil)
			c.checkResponse(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"`+version+
				`","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`, version)
			c.checkResponse(`[{"jsonrpc":"2.0","id":2,"method":"ping"}]`, expected)
			c.checkResponse(`{"jsonrpc":"2.0","id":3,"method":"ping"}`, `"id":3,"result"`)
		})
	}
}

func TestStdioRejectsLongBatchesAndDuplicateIDs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startStdio(t.Context(), t, func(context.Context, []byte) ([]byte, error) {
			time.Sleep(time.Second)
			return []byte(`{"data":{"n":1}}`), nil
		})
		const ping = `{"jsonrpc":"2.0","id":%d,"method":"ping"}`
		c.checkResponse(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-03-26",`+
			`"capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`, batchVersion)
		c.checkResponse(fmt.Sprintf("["+ping+","+ping+","+ping+"]", 2, 3, 4), "--max-batch is 2")
		c.checkResponse(fmt.Sprintf("["+ping+","+ping+"]", 2, 2), "duplicate id")
		fmt.Fprintln(c.input, `[{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"execute_query","arguments":{"query":"{ n }"}}}]`)
		c.checkResponse(fmt.Sprintf("["+ping+"]", 2), "duplicate id")
		if c.output.Scan(); !strings.Contains(c.output.Text(), `"id":2,"result"`) {
			t.Errorf("got %s, expected the call's result", c.output.Text())
		}
		c.checkResponse(fmt.Sprintf("["+ping+","+ping+"]", 2, 3), `"id":3,"result"`)
	})
}

func TestFailedPageHasNoNextPageNote(t *testing.T) {
	for _, data := range []string{`null`, `{"reasons":[null]}`} {
		synctest.Test(t, func(t *testing.T) {
			c := startStdio(t.Context(), t, func(_ context.Context, request []byte) ([]byte, error) {
				if strings.Contains(string(request), "find_reason") {
					return []byte(`{"data":{"scope":{"nodes":[{"id":"a"},{"id":"b"}]}}}`), nil
				}
				return []byte(`{"data":` + data + `,"errors":[{"message":"failed"}]}`), nil
			})
			c.checkResponse(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_reason_health","arguments":{"first":1}}}`, `"isError":true`)
			if strings.Contains(c.output.Text(), "next page") {
				t.Errorf("got %s, expected no next-page note", c.output.Text())
			}
		})
	}
}

func formatServicesCall(names string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"list_connections","arguments":{"services":[` + names + `]}}}`
}

func TestUnknownNameInStaleDataHasTheStaleNote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startStdio(t.Context(), t, func(context.Context, []byte) ([]byte, error) {
			return []byte(`{"data":{"scope":{"page":{"nodes":[]}}},"extensions":{"stale":true}}`), nil
		})
		c.checkResponse(formatServicesCall(`"linear"`), staleNote+`"},{"type":"text","text":"Error: no service has`)
	})
}

func TestSlowLookupsEndAtTheCallsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requestCount := 0
		c := startStdio(t.Context(), t, func(context.Context, []byte) ([]byte, error) {
			requestCount++
			time.Sleep(9 * time.Second)
			return []byte(`{"data":{"scope":{"byID":{"id":"linear"}}}}`), nil
		})
		c.checkResponse(formatServicesCall(strings.Repeat(`"linear",`, maxLookups-1)+`"linear"`), "pass fewer names")
		if requestCount != 5 {
			t.Errorf("got %d requests of 9 s each, expected the 5 that start within %v", requestCount, maxWait)
		}
	})
}
