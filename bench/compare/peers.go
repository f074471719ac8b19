package main

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

// target is the minimum ratio of kind's rate to reference's.
type target struct {
	kind, reference string
	minRatio        float64
}

func newExecutedTarget(minimum float64) target { return target{executed, bun, minimum} }

var cachedTargets = []target{{cached, baseline, 0.9}, {cached, varnish, 1}}

// previousBuildTargets apply with --previous-binary. They allow 5% for noise.
var previousBuildTargets = []target{{executed, previousPrefix + executed, 0.95}, {cached, previousPrefix + cached, 0.95}}

// targets maps a query name to its targets. The cost of a cached response does not depend on the query, so mixed has only
// an executed target.
var targets = map[string][]target{
	"status":    append([]target{newExecutedTarget(1.3)}, cachedTargets...),
	"dashboard": append([]target{newExecutedTarget(4)}, cachedTargets...),
	"matrix":    append([]target{newExecutedTarget(2)}, cachedTargets...),
	"mixed":     {newExecutedTarget(2)},
}

func (h *harness) comparePeers() error {
	p := startProviders(simulator.DefaultConfig())
	defer p.Close()
	results.PrintTable("Against other servers",
		"Executed responses are compared with the fastest peer that executes, and cached ones with the fastest of all. "+
			"A server that leaves its core partly idle was waiting for wrk, or sharing the core.",
		"Query", "Server", "Requests/s", "Slowest and fastest round", "Ratio to the fastest peer", "p99", "Peak memory", "CPU utilization")
	var targetRows [][]string
	for _, query := range h.Queries {
		// Servers that a target compares are adjacent, so that their rounds are close in time.
		kinds := h.filterServers(executed, bun, mercurius, baseline, cached, varnish, bunCached)
		if query == "mixed" {
			kinds = slices.DeleteFunc(kinds, func(kind string) bool { return !executesEveryRequest(kind) })
		}
		for _, kind := range []string{executed, cached} {
			if i := slices.Index(kinds, kind); i >= 0 && h.PreviousBinary != "" {
				kinds = slices.Insert(kinds, i, previousPrefix+kind)
			}
		}
		request, err := h.readRequest(query)
		if err != nil {
			return err
		}
		candidates := newCandidates(kinds, p, newWorkload(request))
		if err := h.runComparison(comparison{name: query, candidates: candidates, roundCount: h.Rounds}); err != nil {
			return err
		}
		for _, c := range candidates {
			results.PrintRow(query+" ("+humanize.Bytes(uint64(len(c.responses[0].body)))+")", serverTitles[c.kind], formatInteger(c.medianRate()),
				formatRange(mapValues(c.rounds, getRate), formatInteger), formatRatioToFastestPeer(c, candidates), formatMilliseconds(c.medianP99()), results.FormatMiB(c.peakMemory), formatPercent(c.medianCPUUtilization()))
		}
		for _, t := range slices.Concat(targets[query], previousBuildTargets) {
			if i, j := slices.Index(kinds, t.kind), slices.Index(kinds, t.reference); i >= 0 && j >= 0 {
				ratios := computeRatios(candidates[i], candidates[j], getRate)
				targetRows = append(targetRows, []string{query, serverTitles[t.kind], serverTitles[t.reference],
					formatRatio(results.Median(ratios)), formatRange(ratios, formatRatio), fmt.Sprint(t.minRatio, "x"), formatVerdict(results.Median(ratios) >= t.minRatio)})
			}
		}
	}
	results.PrintTable("Targets against other servers", "The verdict is on the median of the rounds' ratios.",
		"Query", "Server", "Against", "Ratio", "Lowest and highest round", "At least", "Verdict")
	for _, row := range targetRows {
		results.PrintRow(row...)
	}
	return nil
}

func newCandidates(kinds []string, p providers, workload workload) (candidates []*candidate) {
	for _, kind := range kinds {
		candidates = append(candidates, &candidate{kind: kind, providers: p, workload: workload})
	}
	return candidates
}

// formatRatioToFastestPeer returns "" if c is a peer, or if there is no comparable peer.
func formatRatioToFastestPeer(c *candidate, all []*candidate) string {
	var fastest *candidate
	for _, other := range all {
		eligible := !isPeer(c.kind) && isPeer(other.kind) && (executesEveryRequest(other.kind) || !executesEveryRequest(c.kind))
		if eligible && (fastest == nil || other.medianRate() > fastest.medianRate()) {
			fastest = other
		}
	}
	if fastest == nil {
		return ""
	}
	return formatRatio(results.Median(computeRatios(c, fastest, getRate))) + " " + serverTitles[fastest.kind]
}
