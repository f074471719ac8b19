package pipeline

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/vektah/gqlparser/v2/ast"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/telemetry"
)

// outcome is how a request ended.
type outcome int

const (
	outcomeOK outcome = iota
	outcomeCached
	outcomeStale
	outcomeErrors
	outcomeRejected
)

var outcomeNames = [...]string{"ok", "cached", "stale", "errors", "rejected"}

// Transport identifies a protocol in the log, the metrics and the traces.
type Transport struct {
	pipeline   *Pipeline
	name       string
	isStreamed bool
	counters   [len(outcomeNames)]prometheus.Counter // resolved once, so that a request does no lookup by label
}

// NewTransport registers name as a value of the label "transport". The request duration metric omits a transport that isStreamed.
func (p *Pipeline) NewTransport(name string, isStreamed bool) *Transport {
	transport := &Transport{pipeline: p, name: name, isStreamed: isStreamed}
	for i, outcomeName := range outcomeNames {
		transport.counters[i] = p.Metrics.Requests.WithLabelValues(name, outcomeName)
	}
	return transport
}

// RequestLog collects the log line, the metrics and the span of one request. It never holds the query, its variables or any data.
type RequestLog struct {
	// The transport may change Transport and Status, and add attributes to Span, until Request.End.
	Transport *Transport
	Status    int        // the log's "status" field; initially 200
	Span      trace.Span // nil unless tracing is enabled

	id            string
	startTime     time.Time
	client        string
	operationName string
	kind          ast.Operation // "" until the operation is known
	outcome       outcome
	code          graph.Code // of the first error
}

// begin returns ctx with the request's span.
func (l *RequestLog) begin(ctx context.Context, transport *Transport, id string, carrier propagation.TextMapCarrier) context.Context {
	l.Transport, l.Status, l.id, l.startTime = transport, 200, id, time.Now()
	if telemetry.Tracing() {
		ctx = otel.GetTextMapPropagator().Extract(ctx, carrier)
		ctx, l.Span = otel.Tracer("switchboard").Start(ctx, "graphql", trace.WithSpanKind(trace.SpanKindServer))
	}
	return ctx
}

// recordResult sets the outcome from a query's response, or from the last response of a subscription.
func (l *RequestLog) recordResult(result *payload) {
	switch l.recordEvent(result); {
	case len(result.errors) > 0:
		l.outcome, l.code = outcomeErrors, result.errors[0].Extensions.Code
	case result.summary.Stale:
		l.outcome = outcomeStale
	}
}

func (l *RequestLog) recordEvent(event *payload) {
	if event.summary.Stale {
		l.Transport.pipeline.Metrics.StaleResponses.Inc()
	}
}

// RecordRejection sets the outcome to "rejected", and returns err.Errors for the transport to send.
func (l *RequestLog) RecordRejection(err *RequestError) []engine.Error {
	l.outcome, l.code = outcomeRejected, err.Errors[0].Extensions.Code
	if l.code == graph.CodeOverloaded {
		l.Transport.pipeline.Metrics.Overloaded.Inc()
	}
	return err.Errors
}

func (l *RequestLog) end() {
	p, duration := l.Transport.pipeline, time.Since(l.startTime)
	l.Transport.counters[l.outcome].Inc()
	if !l.Transport.isStreamed {
		p.Metrics.RequestDuration.Observe(duration.Seconds())
	}
	var traceID string
	if l.Span != nil {
		traceID = l.Span.SpanContext().TraceID().String()
		l.endSpan()
	}
	p.Log.Request(l.startTime, duration, l.Status,
		"request_id", l.id, "transport", l.Transport.name, "operation", l.operationName, "outcome", outcomeNames[l.outcome],
		"code", string(l.code), "client", l.client, "trace_id", traceID)
}

func (l *RequestLog) endSpan() {
	l.Span.SetAttributes(
		attribute.String("switchboard.request_id", l.id),
		attribute.String("switchboard.transport", l.Transport.name),
		attribute.String("switchboard.outcome", outcomeNames[l.outcome]))
	if l.kind != "" {
		l.Span.SetAttributes(semconv.GraphQLOperationTypeKey.String(string(l.kind)))
	}
	if l.operationName != "" {
		l.Span.SetAttributes(semconv.GraphQLOperationName(l.operationName))
	}
	if l.code != "" {
		l.Span.SetAttributes(semconv.ErrorTypeKey.String(string(l.code)))
		l.Span.SetStatus(codes.Error, string(l.code))
	}
	l.Span.End()
}
