package telemetry

import (
	"context"
	"net/url"
	"os"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// newExporters only chooses the exporters: each reads the rest of its variables itself. The autoexport package
// would choose too, but it rejects http/json, lists and other letter cases, all of which the specification allows.
func newExporters(ctx context.Context) (exporters []sdktrace.SpanExporter) {
	add := func(exporter sdktrace.SpanExporter, err error) {
		if err != nil {
			otel.Handle(err)
		} else if exporter != nil {
			exporters = append(exporters, exporter)
		}
	}
	names := exporterNames()
	if disabled() || names["none"] {
		return nil
	}
	if names["console"] {
		add(stdouttrace.New())
	}
	if _, endpoint := getOTLPSetting("ENDPOINT"); names["otlp"] || len(names) == 0 && endpoint != "" {
		add(newOTLPExporter(ctx))
	}
	return exporters
}

func disabled() bool {
	const variable = "OTEL_SDK_DISABLED"
	value := keyword(os.Getenv(variable))
	if value != "" && value != "true" && value != "false" {
		warnInvalidSetting(variable, "expected true or false")
	}
	return value == "true"
}

func exporterNames() map[string]bool {
	const variable = "OTEL_TRACES_EXPORTER"
	names := map[string]bool{}
	for name := range strings.SplitSeq(os.Getenv(variable), ",") {
		switch name = keyword(name); name {
		case "":
		case "otlp", "console", "none":
			names[name] = true
		default:
			warnInvalidSetting(variable, "expected otlp, console or none")
		}
	}
	return names
}

// newOTLPExporter gives nil if the endpoint cannot be read. The SDK would send the spans to its default address instead.
func newOTLPExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	endpointVariable, endpoint := getOTLPSetting("ENDPOINT")
	encoding := otlptracehttp.EncodingProtobuf
	switch variable, protocol := getOTLPSetting("PROTOCOL"); keyword(protocol) {
	case "grpc":
		if !isURL(endpoint) {
			// gRPC takes a bare 10.0.0.1:4317, but the SDK reads it only as a URL with no scheme.
			if !isURL("//"+endpoint) || strings.Contains(endpoint, "/") {
				warnInvalidSetting(endpointVariable, "expected an address such as localhost:4317; no spans are sent")
				return nil, nil
			}
			_ = os.Setenv(endpointVariable, "//"+endpoint)
		}
		return otlptracegrpc.New(ctx)
	case "http/json":
		encoding = otlptracehttp.EncodingJSON
	case "http/protobuf", "":
	default:
		warnInvalidSetting(variable, "expected http/protobuf, http/json or grpc; using http/protobuf")
	}
	if endpoint != "" && !isHTTPAddress(endpoint) {
		warnInvalidSetting(endpointVariable, "expected an address such as http://localhost:4318; no spans are sent")
		return nil, nil
	}
	return otlptracehttp.New(ctx, otlptracehttp.WithEncoding(encoding))
}

func isURL(text string) bool {
	_, err := url.Parse(text)
	return err == nil
}

func isHTTPAddress(text string) bool {
	address, err := url.Parse(text)
	return err == nil && (address.Scheme == "http" || address.Scheme == "https") && address.Hostname() != ""
}

// getOTLPSetting prefers the variable for traces to the one for all signals.
func getOTLPSetting(name string) (variable, value string) {
	variable = "OTEL_EXPORTER_OTLP_TRACES_" + name
	if strings.TrimSpace(os.Getenv(variable)) == "" {
		variable = "OTEL_EXPORTER_OTLP_" + name
	}
	return variable, strings.TrimSpace(os.Getenv(variable))
}

func keyword(value string) string { return strings.ToLower(strings.TrimSpace(value)) }
