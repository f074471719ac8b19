package main

import (
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/redistest"
	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

// The steady polling rows use a short TTL, so that they span many renewals.
const (
	shortTTL         = 5 * time.Second
	measuredTTLCount = 40
	rowStartInterval = 230 * time.Millisecond // so that the rows' polls do not coincide
	// longMaxAge is to shortTTL what `maxAge: 600` is to the default TTL.
	longMaxAge = 20 * shortTTL
)

// quotaRow is a workload with its own providers, the limit that their quota imposes, and its target.
type quotaRow struct {
	description, limit, target string
	config                     simulator.Config
	ttl                        time.Duration // 0 for the default
	gatewayOnly                bool
	measure                    func(pollingSetup) (summary string, isMet bool, err error)
}

func (h *harness) getQuotaRows() []quotaRow {
	matrix := h.queries["matrix"]
	newMatrixRow := func(description string, cellCount, keyCount, perSecond int, kind simulator.QuotaKind) quotaRow {
		config := simulator.DefaultConfig()
		config.Reasons, config.Quota, config.QuotaKind, config.QuotaPerWorkspace = cellCount/20, perSecond, kind, keyCount > 1
		limit := time.Duration(keyCount*(cellCount+2)) * time.Second / time.Duration(perSecond)
		return quotaRow{
			description: description, limit: formatDuration(limit), target: "1.15x, and a tenth of calls rate limited", config: config, gatewayOnly: kind != simulator.BySecond || keyCount > 1,
			measure: func(t pollingSetup) (string, bool, error) {
				return t.timeMatrixCompletion(matrix, cellCount, keyCount, limit)
			},
		}
	}
	newSteadyRow := func(description, query string, limit, target float64) quotaRow {
		return quotaRow{
			description: description, limit: fmt.Sprint(limit), target: fmt.Sprint(target), config: simulator.DefaultConfig(), ttl: shortTTL, gatewayOnly: strings.Contains(query, "maxAge"),
			measure: func(t pollingSetup) (string, bool, error) { return t.measureCallsPerTTL(query, target) },
		}
	}
	limitedConfig := simulator.DefaultConfig()
	limitedConfig.Quota = 5
	return []quotaRow{
		newMatrixRow("a polled 200-cell matrix, 5 calls a second", 200, 1, 5, simulator.BySecond),
		newMatrixRow("the same, 1 call a second", 200, 1, 1, simulator.BySecond),
		newMatrixRow("2,000 cells, 10 calls a second", 2000, 1, 10, simulator.BySecond),
		newMatrixRow("the same, counted by the minute", 2000, 1, 10, simulator.ByMinute),
		newMatrixRow("the same, as a token bucket", 2000, 1, 10, simulator.TokenBucket),
		newMatrixRow("three keys with 600 cells each, 10 calls a second for their workspace", 600, 3, 10, simulator.BySecond),
		{
			description: "a cold status query while three clients poll a matrix, 5 calls a second", limit: "one call", target: "2 s", config: limitedConfig,
			measure: func(t pollingSetup) (string, bool, error) {
				return t.timeColdQueryUnderLoad(matrix, h.queries["status"])
			},
		},
		newSteadyRow("polling the status query: calls for each TTL", h.queries["status"], 1, 1.15),
		newSteadyRow("polling the matrix: calls for each TTL", matrix, 201, 230),
		newSteadyRow("the same, with a `maxAge` of 20 TTLs", strings.ReplaceAll(matrix, "(slug:", fmt.Sprintf("(maxAge: %.0f, slug:", longMaxAge.Seconds())), 11, 15),
	}
}

// measureQuotas runs all its rows concurrently, since they are mostly idle.
func (h *harness) measureQuotas() error {
	redis, err := redistest.Launch(redistest.Options{})
	if err != nil {
		return err
	}
	defer redis.Close()
	var table [][]string
	var measures []func() error
	for _, row := range h.getQuotaRows() {
		if !h.isRowSelected(row.description) {
			continue
		}
		cells := []string{row.description, row.limit, row.target, "", "", ""}
		table = append(table, cells)
		for column, replicaCount := range []int{1, 3, 0} {
			// Mercurius saturates a core, which delays the gateways' calls, so it runs only if --servers names it.
			if replicaCount == 0 && (row.gatewayOnly || !slices.Contains(h.Servers, mercurius)) {
				continue
			}
			t, err := h.startPollingSetup(row, replicaCount, redis.URL())
			if err != nil {
				return err
			}
			defer t.close()
			measures = append(measures, func() error {
				summary, isMet, err := row.measure(t)
				if !isMet && replicaCount > 0 {
					summary += ": " + formatVerdict(false)
				}
				log.Printf("  %s, %d replicas: %s", row.description, replicaCount, summary)
				cells[3+column] = summary
				return err
			})
		}
	}
	// The measurements begin only after all servers have started.
	var runs errgroup.Group
	for _, measure := range measures {
		runs.Go(measure)
		time.Sleep(rowStartInterval)
	}
	err = runs.Wait()
	results.PrintTable("Under a quota", "No server is configured with the quota. Providers respond in "+providerLatency.String()+".",
		"Workload", "Quota's limit", "Target", "Switchboard", "Three replicas", "Mercurius")
	for _, cells := range table {
		results.PrintRow(cells...)
	}
	return err
}

// startPollingSetup starts row's providers and replicaCount gateways, or one Mercurius if replicaCount is 0.
func (h *harness) startPollingSetup(row quotaRow, replicaCount int, redisURL string) (t pollingSetup, err error) {
	row.config.Latency = providerLatency
	t.providers = startProviders(row.config)
	var flags, peerArgs []string
	if row.ttl > 0 {
		flags, peerArgs = []string{"--cache-ttl=" + row.ttl.String()}, []string{fmt.Sprint(row.ttl.Milliseconds())}
	}
	if replicaCount > 1 {
		flags = append(flags, "--redis-url="+redisURL, "--redis-timeout=2s") // Dozens of servers share two cores here.
	}
	// Mercurius saturates serverCore with calls that get 429, which would disturb the gateways' pacing, so they may use both cores.
	unpinnedHarness := *h
	unpinnedHarness.serverCore += "," + h.loadCore
	for range max(replicaCount, 1) {
		var s *server
		if replicaCount == 0 {
			s, err = h.startPeer(mercurius, t.providers, peerArgs...)
		} else {
			s, err = unpinnedHarness.startGateway(cached, t.providers, flags...)
		}
		if err != nil {
			t.close()
			return t, err
		}
		t.servers = append(t.servers, s)
	}
	return t, nil
}

func formatDuration(d time.Duration) string {
	if d < 10*time.Second {
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	return fmt.Sprintf("%.0f s", d.Seconds())
}
