package webhook

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	lagDesc = prometheus.NewDesc("switchboard_webhook_lag_seconds",
		"Age of a webhook's oldest pending event minus its delay, or 0.", []string{"account", "webhook"}, nil)
	requestsDesc = prometheus.NewDesc("switchboard_webhook_requests_total",
		"Requests that this replica sent to a webhook.", []string{"account", "webhook", "outcome"}, nil)
	eventsDesc = prometheus.NewDesc("switchboard_webhook_events_total",
		"Events that this replica delivered to a webhook, or skipped after three days of failures.", []string{"account", "webhook", "outcome"}, nil)
)

// stats are a worker's metrics.
type stats struct {
	dueAt                       atomic.Pointer[time.Time] // of the oldest pending event; nil if there is none
	successCount, errorCount    atomic.Int64              // of requests
	deliveredCount, failedCount atomic.Int64              // of events
}

// Describe implements prometheus.Collector.
func (d *Dispatcher) Describe(descs chan<- *prometheus.Desc) {
	descs <- lagDesc
	descs <- requestsDesc
	descs <- eventsDesc
}

// Collect implements prometheus.Collector.
func (d *Dispatcher) Collect(metrics chan<- prometheus.Metric) {
	d.mu.Lock()
	workers := d.workers // It is replaced, and never modified.
	d.mu.Unlock()
	for key, w := range workers {
		var lag time.Duration
		if dueAt := w.stats.dueAt.Load(); dueAt != nil {
			lag = max(time.Since(*dueAt), 0)
		}
		metrics <- prometheus.MustNewConstMetric(lagDesc, prometheus.GaugeValue, lag.Seconds(), key.Account, key.Name)
		sendCounter := func(desc *prometheus.Desc, outcome string, count *atomic.Int64) {
			metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(count.Load()), key.Account, key.Name, outcome)
		}
		sendCounter(requestsDesc, "ok", &w.stats.successCount)
		sendCounter(requestsDesc, "error", &w.stats.errorCount)
		sendCounter(eventsDesc, "delivered", &w.stats.deliveredCount)
		sendCounter(eventsDesc, "failed", &w.stats.failedCount)
	}
}
