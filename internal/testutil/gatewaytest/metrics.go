package gatewaytest

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one scrape of /metrics.
type Metrics model.Vector

// ReadMetrics reads the admin listener's /metrics.
func (p *Process) ReadMetrics(ctx context.Context) (Metrics, error) {
	response, err := p.Fetch(ctx, p.AdminURL+"/metrics")
	if err != nil {
		return nil, err
	}
	if response.Status != http.StatusOK {
		return nil, fmt.Errorf("/metrics returned %s", response)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(response.Body))
	if err != nil {
		return nil, err
	}
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	return Metrics(samples), err
}

// ReadMetricsAfterGC runs two garbage collections, which also empty every sync.Pool, and then reads the metrics.
func (p *Process) ReadMetricsAfterGC(ctx context.Context) (Metrics, error) {
	for range 2 {
		if _, err := p.Fetch(ctx, p.AdminURL+"/debug/pprof/heap?gc=1"); err != nil {
			return nil, err
		}
	}
	return p.ReadMetrics(ctx)
}

// Sum adds the series of the metric name that match labels, which are name and value pairs.
func (m Metrics) Sum(name string, labels ...string) float64 {
	total := 0.0
	for _, sample := range m {
		matches := string(sample.Metric[model.MetricNameLabel]) == name
		for label := range slices.Chunk(labels, 2) {
			matches = matches && string(sample.Metric[model.LabelName(label[0])]) == label[1]
		}
		if matches {
			total += float64(sample.Value)
		}
	}
	return total
}
