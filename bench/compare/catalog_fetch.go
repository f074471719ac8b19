package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

const (
	countServicesQuery = `{ organization { services(first: 1) { totalCount } } }`
	// refetchMutation stands for a renewal, which would take a TTL to occur. It also refetches the workspace.
	refetchMutation = `mutation { refresh(provider: REASON) { query ` + countServicesQuery + ` } }`

	maxWrittenFraction = 0.05
	// maxRatioToPrevious allows 5% for noise.
	maxRatioToPrevious = 1.05
)

// fetchWorkload is a series of catalog fetches, one at a time.
type fetchWorkload struct {
	name       string
	config     simulator.Config
	fetchCount int  // in each round
	isRenewal  bool // One caller refetches after each change of a connection. Otherwise each fetch has a new caller.
	usesRedis  bool
	// maxRatioToBun is 0 if the only target is the previous build.
	maxRatioToBun float64
}

func listFetchWorkloads() []fetchWorkload {
	full := simulator.FullCatalogConfig()
	distinct, reordered := full, full
	distinct.DistinctCatalogs, reordered.ShuffleServices = true, true
	return []fetchWorkload{
		{name: "fetch: a new caller", config: full, fetchCount: 40, maxRatioToBun: 1.0 / 3},
		{name: "fetch: a renewal", config: full, fetchCount: 40, isRenewal: true, maxRatioToBun: 1.0 / 3},
		{name: "fetch: a renewal, with Redis", config: full, fetchCount: 30, isRenewal: true, usesRedis: true, maxRatioToBun: 0.5},
		{name: "fetch: a new caller, with Redis", config: full, fetchCount: 15, usesRedis: true},
		{name: "fetch: 40 services", config: simulator.DefaultConfig(), fetchCount: 150},
		{name: "fetch: catalogs that differ wholly", config: distinct, fetchCount: 15},
		{name: "fetch: a list reordered on each call", config: reordered, fetchCount: 15},
	}
}

// fetcher is a server that runs a fetchWorkload.
type fetcher struct {
	*server
	kind        string
	redis       *redistest.Server // nil if the server has none
	callerCount int

	// For each round, per fetch.
	cpuSeconds, redisBytes []float64
}

func (h *harness) compareFetchCosts() error {
	results.PrintTable("CPU time of one catalog fetch",
		"The time is of the whole process, for a request that fetches the workspace and the catalog. Bun only fetches them and calls `response.json()`. "+
			"Bytes are all that Redis received.",
		"Workload", "Switchboard", "Bun", "Ratio to Bun", "Previous build", "Ratio to it", "Bytes to Redis", "Target", "Verdict")
	for _, w := range listFetchWorkloads() {
		if h.isRowSelected(w.name) {
			if err := h.runFetchWorkload(w); err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
		}
	}
	return nil
}

func (h *harness) runFetchWorkload(w fetchWorkload) error {
	p := startProviders(w.config)
	defer p.Close()
	fetchers := []*fetcher{{kind: cached}, {kind: bunJSON}}
	if h.PreviousBinary != "" {
		fetchers = append(fetchers, &fetcher{kind: previousPrefix + cached})
	}
	for _, f := range fetchers {
		if err := h.startFetcher(f, w, p); err != nil {
			return err
		}
		defer f.stop()
	}
	ordered := slices.Clone(fetchers)
	for round := range 1 + h.Rounds {
		for _, f := range ordered {
			if err := f.runRound(w, p); err != nil {
				return err
			}
			if round == 0 { // It loads the catalog, and warms Bun's JIT.
				f.cpuSeconds, f.redisBytes = nil, nil
			}
		}
		slices.Reverse(ordered)
	}
	bodyBytes, err := measureCatalogBytes(p)
	printFetchRow(w, fetchers, bodyBytes)
	return err
}

func (h *harness) startFetcher(f *fetcher, w fetchWorkload, p providers) (err error) {
	switch {
	case f.kind == bunJSON:
		f.server, err = h.startPeer(bunJSON, p)
	case !w.usesRedis:
		f.server, err = h.startGateway(f.kind, p)
	default:
		if f.redis, err = redistest.Launch(redistest.Options{}); err != nil {
			return err
		}
		// Redis shares its core with the simulator, which must not make it appear to be down.
		if f.server, err = h.startGateway(f.kind, p, "--redis-url="+f.redis.URL(), "--redis-timeout=5s"); err != nil {
			f.redis.Close()
			return err
		}
		f.afterStop = f.redis.Close
		if err = f.client.WaitForRedis(context.Background()); err != nil {
			f.stop()
		}
	}
	return err
}

func (f *fetcher) runRound(w fetchWorkload, p providers) error {
	p.ResetCalls()
	bytesBefore, beforeErr := f.readRedisInputBytes()
	cpuSeconds, err := f.measureCPUSeconds(func() error {
		for i := range w.fetchCount {
			query := countServicesQuery
			if w.isRenewal {
				query = refetchMutation
				p.SetConnectionStatus("linear-c0", []string{simulator.NeedsAttention, simulator.Connected}[i%2])
			} else {
				f.callerCount++
			}
			r, err := f.sendRequest(withReasonKey(gatewaytest.Request{Query: query}, getCallerName(f.callerCount)))
			if err != nil {
				return err
			}
			if expected := fmt.Appendf(nil, `"totalCount":%d}`, w.config.Services+w.config.UnconnectedServices); !bytes.Contains(r.body, expected) {
				return fmt.Errorf("expected %s from %s, got %.300s", expected, f.kind, r.body)
			}
		}
		if callCount := p.Calls(catalogCalls); callCount != w.fetchCount {
			return fmt.Errorf("expected %d catalog calls from %s, got %d", w.fetchCount, f.kind, callCount)
		}
		return nil
	})
	bytesAfter, afterErr := f.readRedisInputBytes()
	f.cpuSeconds = append(f.cpuSeconds, cpuSeconds/float64(w.fetchCount))
	f.redisBytes = append(f.redisBytes, (bytesAfter-bytesBefore)/float64(w.fetchCount))
	return errors.Join(err, beforeErr, afterErr)
}

func (f *fetcher) readRedisInputBytes() (float64, error) {
	if f.redis == nil {
		return 0, nil
	}
	return strconv.ParseFloat(f.redis.Client().InfoMap(context.Background(), "stats").Item("Stats", "total_net_input_bytes"), 64)
}

func measureCatalogBytes(p providers) (float64, error) {
	request, err := http.NewRequest(http.MethodGet, p.URL+"/v3/organizations/"+simulator.OrgID+"/connections", nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer "+simulator.DemoReasonKey)
	response, err := p.Client().Do(request)
	if err != nil {
		return 0, err
	}
	return float64(response.ContentLength), response.Body.Close()
}

// printFetchRow takes the gateway, Bun, and the previous build if there is one.
func printFetchRow(w fetchWorkload, fetchers []*fetcher, bodyBytes float64) {
	gateway := fetchers[0]
	formatTime := func(f *fetcher) string { return formatMilliseconds(results.Median(f.cpuSeconds)) }
	computeRatio := func(reference *fetcher) float64 {
		ratios := make([]float64, len(gateway.cpuSeconds))
		for i := range ratios {
			ratios[i] = gateway.cpuSeconds[i] / reference.cpuSeconds[i]
		}
		return results.Median(ratios)
	}
	var previousTime, previousRatio, written, target, verdict string
	if len(fetchers) > 2 {
		ratio := computeRatio(fetchers[2])
		previousTime, previousRatio, target, verdict = formatTime(fetchers[2]), formatRatio(ratio), "no slower", formatVerdict(ratio <= maxRatioToPrevious)
	}
	writtenFraction := results.Median(gateway.redisBytes) / bodyBytes
	if w.usesRedis {
		written = fmt.Sprintf("%s, %.1f%% of the body", humanize.Bytes(uint64(results.Median(gateway.redisBytes))), 100*writtenFraction)
	}
	ratioToBun := computeRatio(fetchers[1])
	if w.maxRatioToBun > 0 {
		target, verdict = formatRatio(w.maxRatioToBun)+" Bun", formatVerdict(ratioToBun <= w.maxRatioToBun && writtenFraction < maxWrittenFraction)
		if w.usesRedis {
			target += ", and under " + formatPercent(maxWrittenFraction)
		}
	}
	results.PrintRow(w.name, formatTime(gateway), formatTime(fetchers[1]), formatRatio(ratioToBun), previousTime, previousRatio, written, target, verdict)
}
