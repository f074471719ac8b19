package telemetry

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/go-logr/logr/funcr"
	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
)

var tracing atomic.Bool

// Tracing says whether spans are exported, so that a hot path can skip making them.
func Tracing() bool { return tracing.Load() }

// StartTracing sets the global tracer provider and propagator from the standard OTEL_ variables.
// Unless they name an endpoint or an exporter, it does nothing. shutdown sends the remaining spans.
//
// It cannot fail: OpenTelemetry's specification has a bad setting logged and ignored,
// since a platform often sets these variables for all its services at once.
func StartTracing(ctx context.Context, version string) (shutdown func(context.Context) error) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { slog.Warn("tracing failed", "error", err) }))
	const sdkWarnings = 1 // The SDK's own log would be plain text among the JSON lines, and omit these.
	otel.SetLogger(funcr.New(func(_, line string) { slog.Warn("tracing failed", "error", line) }, funcr.Options{Verbosity: sdkWarnings}))

	var options []sdktrace.TracerProviderOption
	for _, exporter := range newExporters(ctx) {
		options = append(options, sdktrace.WithBatcher(exporter))
	}
	if len(options) == 0 {
		return func(context.Context) error { return nil }
	}
	// Later options win, so OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES override the defaults.
	service, err := resource.New(ctx,
		resource.WithAttributes(semconv.ServiceName("switchboard"), semconv.ServiceVersion(version)),
		resource.WithTelemetrySDK(),
		resource.WithFromEnv())
	if err != nil {
		warnInvalidSetting("OTEL_RESOURCE_ATTRIBUTES", "entries that are not key=value are left out")
	}
	provider := sdktrace.NewTracerProvider(append(options, sdktrace.WithResource(service))...)
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(autoprop.NewTextMapPropagator())
	tracing.Store(true)
	return func(ctx context.Context) error {
		tracing.Store(false)
		return provider.Shutdown(ctx)
	}
}

// warnInvalidSetting leaves the value out, since an address may hold a password.
func warnInvalidSetting(variable, problem string) {
	slog.Warn("ignoring a bad tracing setting", "variable", variable, "problem", problem)
}
