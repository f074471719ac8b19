// Package telemetry provides the gateway's logs, metrics and traces.
// Nothing that a caller chooses becomes a label, and no credential is recorded anywhere.
package telemetry

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Metrics are the instruments of one gateway.
type Metrics struct {
	Requests        *prometheus.CounterVec
	RequestDuration prometheus.Histogram
	ProviderCalls   *prometheus.CounterVec
	Throttled       *prometheus.CounterVec
	StaleResponses  prometheus.Counter
	RedisConfigured prometheus.Gauge
	RedisUp         prometheus.Gauge
	RedisFull       prometheus.Gauge
	Subscribers     prometheus.Gauge
	Executions      prometheus.Counter
	Overloaded      prometheus.Counter
	CacheEvictions  *prometheus.CounterVec
	CacheRejections prometheus.Counter

	// Provider calls that were avoided, by the tier that served the read.
	SavedByResponseCache, SavedByMemory, SavedByRedis, SavedBySharedFetch prometheus.Counter

	// These count the fetches of credentials that no provider has accepted yet.
	UnverifiedAccepted, UnverifiedRejected, UnverifiedOverloaded prometheus.Counter
	UnverifiedWaiting                                            prometheus.Gauge

	registry *prometheus.Registry
}

// NewMetrics registers the instruments in a registry of their own.
func NewMetrics() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	saved := counters("switchboard_calls_saved_total", "Reads of provider data that needed no call, by the tier that served them.", "tier")
	unverified := counters("switchboard_unproven_fetches_total", "Fetches with a credential that no provider had accepted yet, by outcome.", "outcome")
	return &Metrics{
		Requests: counters("switchboard_requests_total", "GraphQL requests, by transport and outcome.", "transport", "outcome"),
		RequestDuration: with.NewHistogram(prometheus.HistogramOpts{
			Name:    "switchboard_request_duration_seconds",
			Help:    "Duration of a GraphQL request over POST or GET.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 4, 9),
		}),
		ProviderCalls:        counters("switchboard_provider_calls_total", "Calls sent to a provider, by HTTP status, or \"error\" if there was no response.", "provider", "status"),
		Throttled:            counters("switchboard_throttled_total", "429 responses from a provider.", "provider"),
		StaleResponses:       counters("switchboard_stale_answers_total", "Responses and events marked stale.").WithLabelValues(),
		RedisConfigured:      gauge("switchboard_redis_configured", "1 if there is a --redis-url."),
		RedisUp:              gauge("switchboard_redis_up", "1 while Redis is in use; 0 while it or one of its Cluster masters is down, or it is not configured."),
		RedisFull:            gauge("switchboard_redis_full", "1 while Redis or one of its Cluster masters rejects writes at its maxmemory."),
		Subscribers:          gauge("switchboard_subscribers", "Open subscriptions."),
		Executions:           counters("switchboard_executions_total", "Executions of an operation. Identical concurrent requests share one.").WithLabelValues(),
		Overloaded:           counters("switchboard_overloaded_total", "Requests rejected with OVERLOADED.").WithLabelValues(),
		CacheEvictions:       counters("switchboard_cache_evictions_total", "Fresh provider responses that were evicted because the cache was full, by resource.", "resource"),
		CacheRejections:      counters("switchboard_cache_rejections_total", "Surveys and subscriptions that were rejected because the cache was full.").WithLabelValues(),
		SavedByResponseCache: saved.WithLabelValues("response"),
		SavedByMemory:        saved.WithLabelValues("memory"),
		SavedByRedis:         saved.WithLabelValues("redis"),
		SavedBySharedFetch:   saved.WithLabelValues("flight"),
		UnverifiedAccepted:   unverified.WithLabelValues("accepted"),
		UnverifiedRejected:   unverified.WithLabelValues("rejected"),
		UnverifiedOverloaded: unverified.WithLabelValues("overloaded"),
		UnverifiedWaiting:    gauge("switchboard_unproven_waiting", "Requests that wait to try a credential that no provider has accepted yet."),
		registry:             registry,
	}
}

// watch registers a gauge whose value is read at each scrape.
func (m *Metrics) watch(name, help string, labels prometheus.Labels, value func() float64) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, value))
}

// WatchCacheSize reports size at each scrape.
func (m *Metrics) WatchCacheSize(size func() uint64) {
	m.watch("switchboard_cache_bytes", "Estimated size of the provider data and responses in memory.",
		nil, func() float64 { return float64(size()) })
}

// WatchPool reports one pool of --max-in-flight at each scrape.
func (m *Metrics) WatchPool(name string, usage func() (bytes, waiting int)) {
	m.watch("switchboard_in_flight_bytes", "Memory held by work in progress.",
		prometheus.Labels{"pool": name}, func() float64 { bytes, _ := usage(); return float64(bytes) })
	m.WatchWaiting(name, func() int { _, waiting := usage(); return waiting })
}

// WatchWaiting reports the length of one queue at each scrape.
func (m *Metrics) WatchWaiting(queue string, length func() int) {
	m.watch("switchboard_waiting", "Work that waits for a pool's memory or for a CPU slot.",
		prometheus.Labels{"queue": queue}, func() float64 { return float64(length()) })
}

// WatchQueuedCalls reports the number of queued calls of one priority at each scrape.
func (m *Metrics) WatchQueuedCalls(priority string, length func() int64) {
	m.watch("switchboard_queued_calls", "Provider calls that wait for a rate-limit token, by priority.",
		prometheus.Labels{"rank": priority}, func() float64 { return float64(length()) })
}

// Registerer is for packages that have instruments of their own.
func (m *Metrics) Registerer() prometheus.Registerer { return m.registry }

// Handler serves the metrics to Prometheus.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}
