package e2e

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const (
	callersTrace = "0af7651916cd43dd8448eb211c80319c"
	callersSpan  = "b7ad6b7169203331"
)

// collectTraces runs a cold query under the caller's trace and a rejected query, and returns the spans exported by shutdown.
func collectTraces(t *testing.T, env ...string) []byte {
	var mu sync.Mutex
	var exported []byte // protobuf messages merge when joined
	endpoint := gatewaytest.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		exported = append(exported, body...)
	}))
	g := gatewaytest.StartWith(t, gatewaytest.Options{Providers: startSmallSimulator(t).URL, Env: append(env, "OTEL_EXPORTER_OTLP_ENDPOINT="+endpoint)})
	g.Send(t, gatewaytest.Request{Credentials: watcher, Query: serverManagedQuery, Header: http.Header{"Traceparent": {"00-" + callersTrace + "-" + callersSpan + "-01"}}}).RequireOK(t)
	g.Query(t, newBearerCredentials("rejected-secret"), serverManagedQuery)
	stopCleanly(t, g)
	mu.Lock()
	defer mu.Unlock()
	return exported
}

func formatAttributes(spans ...*trace.Span) string {
	var text strings.Builder
	for _, span := range spans {
		for _, a := range span.Attributes {
			fmt.Fprintf(&text, "%s=%s ", a.Key, cmp.Or(a.Value.GetStringValue(), strconv.FormatInt(a.Value.GetIntValue(), 10)))
		}
	}
	return text.String()
}

func TestTracesContinueTheCallersTraceAndContainNoCredential(t *testing.T) {
	t.Parallel()
	exported := collectTraces(t)
	var request collector.ExportTraceServiceRequest
	if err := proto.Unmarshal(exported, &request); err != nil {
		t.Fatal(err)
	}
	var all []*trace.Span
	byKind := map[trace.Span_SpanKind][]*trace.Span{}
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			all = append(all, scope.Spans...)
			for _, span := range scope.Spans {
				if hex.EncodeToString(span.TraceId) == callersTrace {
					byKind[span.Kind] = append(byKind[span.Kind], span)
				}
			}
		}
	}
	servers, calls := byKind[trace.Span_SPAN_KIND_SERVER], byKind[trace.Span_SPAN_KIND_CLIENT]
	if len(servers) != 1 || len(calls) != 3 || hex.EncodeToString(servers[0].ParentSpanId) != callersSpan {
		t.Fatalf("expected one server span under the caller's, and three provider calls, got %v", byKind)
	}
	for _, call := range calls {
		if string(call.ParentSpanId) != string(servers[0].SpanId) {
			t.Errorf("%s is not a child of the operation", call.Name)
		}
	}
	assertContains(t, formatAttributes(servers[0]),
		"graphql.operation.type=query ", "http.request.method=POST ", "http.route=/graphql ", "url.scheme=http ", "http.response.status_code=200 ")
	assertNotContains(t, "a valid, unnamed operation", formatAttributes(servers[0]), "graphql.operation.name", "error.type")
	assertContains(t, formatAttributes(calls...),
		"http.request.method=GET ", "http.request.method=POST ", "server.address=127.0.0.1 ", "server.port=", "http.response.status_code=200 ")
	assertContains(t, formatAttributes(all...), "error.type=401 ", "error.type=UNAUTHENTICATED ")
	assertNotContains(t, "the traces", string(exported), watcher.Reason, watcher.TurnZero, "rejected-secret", simulator.Marker(watcher.Reason), simulator.OrgName)
}

func TestTracesCanBeDisabled(t *testing.T) {
	t.Parallel()
	if exported := collectTraces(t, "OTEL_SDK_DISABLED=true"); len(exported) > 0 {
		t.Errorf("the collector got %q", exported)
	}
}

func TestTracesCanBeExportedToTheConsole(t *testing.T) {
	t.Parallel()
	g := gatewaytest.StartWith(t, gatewaytest.Options{Providers: startSmallSimulator(t).URL, Env: []string{"OTEL_TRACES_EXPORTER=console"}})
	g.Query(t, watcher, `query Count { connections { totalCount } }`).RequireOK(t)
	stopCleanly(t, g)
	assertContains(t, g.Logs(), `"graphql.operation.name"`, `"reason connections"`)
}
