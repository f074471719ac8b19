package upstream

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"switchboard/upstream/apierror"
)

// startSpan follows OpenTelemetry's conventions for HTTP clients, but leaves out url.full: a path holds the caller's ids.
func (c *Client) startSpan(ctx context.Context, call Call) (context.Context, trace.Span) {
	ctx, span := otel.Tracer("switchboard").Start(ctx, c.name+" "+call.Name, trace.WithSpanKind(trace.SpanKindClient))
	if span.IsRecording() {
		address, _ := url.Parse(c.baseURL) // NewClient has checked it.
		port, _ := strconv.Atoi(cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme]))
		span.SetAttributes(semconv.HTTPRequestMethodKey.String(call.method()),
			semconv.URLScheme(address.Scheme), semconv.ServerAddress(address.Hostname()), semconv.ServerPort(port))
	}
	return ctx, span
}

// endSpan ends span. status is 0 if there was no response.
func endSpan(span trace.Span, status int, failure *apierror.Error) {
	if status != 0 {
		span.SetAttributes(semconv.HTTPResponseStatusCode(status))
	}
	if failure != nil {
		span.SetStatus(codes.Error, failure.Cause)
		span.SetAttributes(semconv.ErrorTypeKey.String(getErrorType(status, failure)))
	}
	span.End()
}

func getErrorType(status int, failure *apierror.Error) string {
	switch {
	case status != 0 && status != http.StatusOK:
		return strconv.Itoa(status)
	case failure == apierror.ErrTimeout:
		return "timeout"
	case failure.TransportErr != nil:
		return "network"
	}
	return "invalid_answer"
}
