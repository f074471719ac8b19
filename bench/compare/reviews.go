package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/results"
	"switchboard/server/clients"
	"switchboard/upstream/simulator"
)

const healthQuery = "{ organization { reasons { name health { state problems { cause settings { slug } } coverage { done } } } } }"

// measureReviews times the health of every Reason, and an export of events.
func (h *harness) measureReviews() error {
	results.PrintTable("Health and exports", "Health is executed for each request. The export is CSV, from SQLite through `--url`.", "Metric", "Measured", "Target", "Verdict")
	var healthErr, exportErr error
	if h.isRowSelected("health") {
		healthErr = h.measureHealth()
	}
	if h.isRowSelected("export") {
		exportErr = h.measureExport()
	}
	return errors.Join(healthErr, exportErr)
}

func (h *harness) measureHealth() error {
	const requestCount = 200
	config := simulator.Config{Services: 300, ConnectionsPerService: 3, Reasons: 60}
	p := startProviders(config)
	defer p.Close()
	s, err := h.startGateway(executed, p)
	if err != nil {
		return err
	}
	defer s.stop()
	isComplete := func(body []byte) bool { return bytes.Count(body, []byte(`"done":true`)) == config.Reasons }

	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	next, err := subscribeOverWebSocket(ctx, s, withReasonKey(gatewaytest.Request{Query: "subscription { live " + healthQuery + " }"}, getCallerName(0)))
	for event := []byte(nil); err == nil && !isComplete(event); {
		event, err = next()
	}
	cancel()
	if err != nil {
		return fmt.Errorf("health under `live`: %w", err)
	}
	results.PrintRow("the health of 60 Reasons by 300 plugins, cold, under `live`", formatInteger(float64(p.Calls(settingsCalls)))+" settings calls", "", "")

	var latencies []float64
	cpuSeconds, err := s.measureCPUSeconds(func() error {
		for range requestCount {
			result, err := s.sendRequest(withReasonKey(gatewaytest.Request{Query: healthQuery}, getCallerName(0)))
			if err != nil || !isComplete(result.body) {
				return errors.Join(err, fmt.Errorf("health is incomplete: %.300s", result.body))
			}
			latencies = append(latencies, result.latency.Seconds())
		}
		return nil
	})
	if err != nil {
		return err
	}
	median := computeMedian(latencies, func(seconds float64) float64 { return seconds })
	results.PrintRow("the same as a warm query", formatMilliseconds(median)+"; "+formatMilliseconds(cpuSeconds/requestCount)+" of CPU time", "10 ms", formatVerdict(median < 0.010))
	return nil
}

// measureExport compares the peak memory of two exports, of which the second has ten times the events.
func (h *harness) measureExport() error {
	const account, maxMemoryRatio = "review", 1.25
	key, hash := clients.NewKey()
	keyFile, clientsFile := filepath.Join(h.tempDirectory, "review.key"), filepath.Join(h.tempDirectory, "review.yaml")
	databaseURL := "sqlite:" + filepath.Join(h.tempDirectory, "review.db")
	store, err := history.New(databaseURL, history.Options{})
	if err != nil {
		return err
	}
	defer store.Close()
	if err := errors.Join(
		os.WriteFile(keyFile, []byte(simulator.ReasonKey(account)), 0o600),
		os.WriteFile(clientsFile, fmt.Appendf(nil, "version: 1\naccounts: {%[1]s: {reason: {file: %[2]q}, history: true}}\nclients: [{name: %[1]s, account: %[1]s, key_hash: %[3]q}]\n", account, keyFile, hash), 0o600),
	); err != nil {
		return err
	}
	p := startProviders(simulator.DefaultConfig())
	defer p.Close()
	s, err := h.startGateway(cached, p, "--clients="+clientsFile, "--database-url="+databaseURL, "--settings-poll-rate=0")
	if err != nil {
		return err
	}
	defer s.stop()
	if _, err := h.runExport(s, key, 0); err != nil { // It waits for the baseline.
		return err
	}

	var storedCount int
	var previousPeak float64
	for _, eventCount := range []int{h.Events / 10, h.Events} {
		if err := appendEvents(store, account, eventCount-storedCount); err != nil {
			return err
		}
		storedCount = eventCount
		start := time.Now()
		peak, err := h.runExport(s, key, eventCount)
		if err != nil {
			return err
		}
		var target, verdict string
		if previousPeak > 0 {
			target, verdict = formatRatio(maxMemoryRatio)+" the previous row's memory", formatVerdict(peak <= maxMemoryRatio*previousPeak)
		}
		results.PrintRow("export "+formatInteger(float64(eventCount))+" events", formatDuration(time.Since(start))+"; peak memory "+results.FormatMiB(peak), target, verdict)
		previousPeak = peak
	}
	return nil
}

// appendEvents commits eventCount events to the account's log, as another replica would.
func appendEvents(store *history.Store, account string, eventCount int) error {
	ctx, source := context.Background(), &history.Source{Account: account, Provider: graph.ProviderReason}
	for eventCount > 0 {
		events := make([]history.Event, min(eventCount, 2000))
		for i := range events {
			events[i] = history.Event{
				Kind: graph.EventKindConnectionBroken, ObservedAt: time.Now(), SubjectKey: "reason:linear:linear-c0", SubjectName: "Linear (Engineering)", ServiceID: "linear",
				Changes: []history.FieldChange{{Field: "status", Before: []byte(`"CONNECTED"`), After: []byte(`"NEEDS_ATTENTION"`)}},
			}
		}
		if err := store.ReadSource(ctx, source); err != nil {
			return err
		}
		switch err := store.Commit(ctx, source, history.Change{Events: events}); {
		case err == nil:
			eventCount -= len(events)
		case !errors.Is(err, history.ErrConflict): // The gateway's recorder also commits.
			return err
		}
	}
	return nil
}

// runExport exports the events of s, checks their number, and returns the command's peak memory.
func (h *harness) runExport(s *server, key string, eventCount int) (peak float64, _ error) {
	path := filepath.Join(h.tempDirectory, "events.csv")
	cmd := exec.Command(h.gatewayBinary, "export", "events", "--url", s.client.URL, "--output", path)
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = []string{"SWITCHBOARD_KEY=" + key}, os.Stderr, child.DieWithParent()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	// The rusage of a child includes its parent's memory, so /proc is sampled until the process has exited.
	var process server
	process.proc, _ = procfs.NewProc(cmd.Process.Pid)
	for {
		sample, err := process.readPeakMemory()
		if err != nil || sample == 0 {
			break
		}
		peak = sample
		time.Sleep(20 * time.Millisecond)
	}
	if err := cmd.Wait(); err != nil {
		return 0, err
	}
	text, err := os.ReadFile(path)
	if rowCount := bytes.Count(text, []byte("\n")) - 1; err == nil && rowCount != eventCount {
		err = fmt.Errorf("the export has %d events, expected %d", rowCount, eventCount)
	}
	return peak, err
}
