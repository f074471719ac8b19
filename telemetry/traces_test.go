package telemetry_test

import (
	"context"
	"encoding/hex"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"switchboard/telemetry"
)

// setOTEL leaves these as the only OTEL_ variables.
func setOTEL(t *testing.T, variables ...string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

type traceSink struct {
	collector.UnimplementedTraceServiceServer
	exports chan []byte
}

func (s traceSink) Export(_ context.Context, request *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	body, err := proto.Marshal(request)
	s.exports <- body
	return &collector.ExportTraceServiceResponse{}, err
}

func (s traceSink) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.exports <- body
}

func TestTracingFollowsTheStandardVariables(t *testing.T) {
	sink := traceSink{exports: make(chan []byte, 10)}
	overHTTP := httptest.NewServer(sink)
	defer overHTTP.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	overGRPC := grpc.NewServer()
	collector.RegisterTraceServiceServer(overGRPC, sink)
	go func() { _ = overGRPC.Serve(listener) }()
	defer overGRPC.Stop()

	endpoint := "EXPORTER_OTLP_ENDPOINT=" + overHTTP.URL
	const grpcProtocol, inTheClear = "EXPORTER_OTLP_PROTOCOL=gRPC ", "EXPORTER_OTLP_INSECURE=true"
	_, grpcPort, _ := net.SplitHostPort(listener.Addr().String())
	defer slog.SetDefault(slog.Default())
	for name, c := range map[string]struct {
		variables []string
		service   string // "" for tracing off
		warns     string // of this variable
	}{
		"nothing set":    {nil, "", ""},
		"only a name":    {[]string{"SERVICE_NAME=edge"}, "", ""},
		"disabled":       {[]string{endpoint, "SDK_DISABLED=TRUE"}, "", ""},
		"no exporter":    {[]string{endpoint, "TRACES_EXPORTER=none"}, "", ""},
		"http":           {[]string{endpoint}, "switchboard", ""},
		"traces address": {[]string{"EXPORTER_OTLP_TRACES_ENDPOINT=" + overHTTP.URL + "/v1/traces", "SERVICE_NAME=edge"}, "edge", ""},
		"json":           {[]string{endpoint, "EXPORTER_OTLP_PROTOCOL=HTTP/JSON"}, `"switchboard"`, ""},
		"grpc":           {[]string{"EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:" + grpcPort, grpcProtocol}, "switchboard", ""},
		"grpc to an IP":  {[]string{"EXPORTER_OTLP_ENDPOINT=127.0.0.1:" + grpcPort, grpcProtocol, inTheClear}, "switchboard", ""},
		"grpc to a name": {[]string{"EXPORTER_OTLP_ENDPOINT=localhost:" + grpcPort, grpcProtocol, inTheClear}, "switchboard", ""},

		"a trailing comma":     {[]string{endpoint, "RESOURCE_ATTRIBUTES=service.name=edge,"}, "edge", "RESOURCE_ATTRIBUTES"},
		"an unknown exporter":  {[]string{"TRACES_EXPORTER=zipkin"}, "", "TRACES_EXPORTER"},
		"one unknown of two":   {[]string{endpoint, "TRACES_EXPORTER=zipkin, OTLP"}, "switchboard", "TRACES_EXPORTER"},
		"an unknown protocol":  {[]string{endpoint, "EXPORTER_OTLP_PROTOCOL=thrift"}, "switchboard", "EXPORTER_OTLP_PROTOCOL"},
		"no boolean":           {[]string{endpoint, "SDK_DISABLED=1"}, "switchboard", "SDK_DISABLED"},
		"a header with no key": {[]string{endpoint, "EXPORTER_OTLP_HEADERS=hunter2"}, "switchboard", "EXPORTER_OTLP_HEADERS"},
		"http with no scheme":  {[]string{"EXPORTER_OTLP_ENDPOINT=me:hunter2@" + overHTTP.Listener.Addr().String()}, "", "EXPORTER_OTLP_ENDPOINT"},
		"grpc with a bad port": {[]string{"EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:port", grpcProtocol}, "", "EXPORTER_OTLP_ENDPOINT"},
	} {
		t.Run(name, func(t *testing.T) {
			setOTEL(t, c.variables...)
			var log strings.Builder
			slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
			shutdown := telemetry.StartTracing(t.Context(), "v1.2.3")
			if text := log.String(); !strings.Contains(text, c.warns) || c.warns == "" && text != "" || strings.Contains(text, "hunter2") {
				t.Errorf("expected a warning of %q and no other, got %q", c.warns, text)
			}
			on := telemetry.Tracing()
			const traceID = "sixteen bytes id"
			ctx := otel.GetTextMapPropagator().Extract(t.Context(),
				propagation.MapCarrier{"traceparent": "00-7369787465656e206279746573206964-0102030405060708-01"})
			_, span := otel.Tracer("test").Start(ctx, "one operation")
			span.End()
			if err := shutdown(t.Context()); err != nil {
				t.Fatal(err)
			}
			if isExpected := c.service != ""; on != isExpected || (len(sink.exports) > 0) != isExpected {
				t.Fatalf("Tracing() is %v with %d exports, expected %v", on, len(sink.exports), isExpected)
			}
			if on {
				export := strings.ToLower(string(<-sink.exports))
				export = strings.ReplaceAll(export, hex.EncodeToString([]byte(traceID)), traceID) // as JSON has it
				for _, expected := range []string{"one operation", traceID, c.service, "v1.2.3"} {
					if !strings.Contains(export, expected) {
						t.Errorf("the export lacks %q: %q", expected, export)
					}
				}
			}
		})
	}
}
