package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/testutil/databasetest"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/poll"
	"switchboard/internal/testutil/results"
	"switchboard/server/clients"
	"switchboard/upstream/simulator"
)

const (
	historyAccount = "bench"
	eventsPerPage  = 100
	pagesPerRound  = 20

	maxPageSeconds   = 0.010
	maxPageRatio     = 2
	maxFanOutSeconds = 1
)

// eventFilter is a row of the table of pages. Each matches at least one page of the first tenth of the log.
type eventFilter struct{ name, arguments string }

// historyBench is one database, and a gateway that serves it.
type historyBench struct {
	*harness
	store       *history.Store
	rng         *rand.Rand
	startTime   time.Time // of the first event; one follows every second
	eventCount  int
	credentials gatewaytest.Credentials
	gateway     *server
}

func (h *harness) measureHistory() error {
	return h.forEachDatabase("history.db", (*historyBench).measureReads)
}

// databaseMeasurement prints the results for one empty database.
type databaseMeasurement func(b *historyBench, title, url string) error

func (h *harness) forEachDatabase(sqliteFileName string, measure databaseMeasurement) error {
	if h.isRowSelected("SQLite") {
		if err := h.measureDatabase("SQLite", "sqlite:"+filepath.Join(h.tempDirectory, sqliteFileName), measure); err != nil {
			return err
		}
	}
	if !h.isRowSelected("PostgreSQL") {
		return nil
	}
	postgres, err := databasetest.LaunchPostgres("fsync=on")
	if err != nil {
		return err
	}
	defer postgres.Close()
	return h.measureDatabase("PostgreSQL", postgres.URL(), measure)
}

func (h *harness) measureDatabase(title, url string, measure databaseMeasurement) (err error) {
	b := &historyBench{harness: h, rng: rand.New(rand.NewPCG(1, 2)), startTime: time.Now().Add(-time.Duration(h.Events) * time.Second).Truncate(time.Second)}
	if b.store, err = history.New(url, history.Options{}); err != nil {
		return err
	}
	defer b.store.Close()
	defer b.stopGateway()
	return measure(b, title, url)
}

func (b *historyBench) measureReads(title, url string) error {
	filters := b.listFilters()
	var medians [2][]float64
	for i, eventCount := range []int{b.Events / 10, b.Events} {
		b.stopGateway() // Its recorder would compete for the sources.
		if err := b.recordUpTo(eventCount); err != nil {
			return err
		}
		if err := b.startHistoryGateway(url, ""); err != nil {
			return err
		}
		for _, filter := range filters {
			latencies, err := b.timePages(filter.arguments, func(count int) bool { return count < pagesPerRound*b.Rounds })
			if err != nil {
				return fmt.Errorf("%s: %w", filter.name, err)
			}
			medians[i] = append(medians[i], results.Median(latencies))
		}
	}
	results.PrintTable("History on "+title, "The median latency of a page of 100 events over HTTP. Rare values occur only in the oldest tenth of the log.",
		"Filter", formatInteger(float64(b.Events/10))+" events", formatInteger(float64(b.Events))+" events", "Ratio", "Under 10 ms and 2x")
	for i, filter := range filters {
		small, large := medians[0][i], medians[1][i]
		results.PrintRow(filter.name, formatMilliseconds(small), formatMilliseconds(large), formatRatio(large/small), formatVerdict(large < maxPageSeconds && large <= maxPageRatio*small))
	}
	if err := b.measurePruning(); err != nil {
		return err
	}
	return b.measureEventFanOut()
}

func (b *historyBench) stopGateway() {
	if b.gateway != nil {
		b.gateway.stop()
		b.gateway = nil
	}
}

func (b *historyBench) getEventTime(index int) time.Time {
	return b.startTime.Add(time.Duration(index) * time.Second)
}

func (b *historyBench) listFilters() []eventFilter {
	formatTime := func(index int) string { return b.getEventTime(index).Format(time.RFC3339) }
	return []eventFilter{
		{"none", `filter: {}`},
		{"none, oldest first", `orderBy: OLDEST_FIRST`},
		{"a common kind", `filter: {kinds: SETTINGS_CHANGED}`},
		{"a rare kind", `filter: {kinds: CONNECTION_EXPIRING}`},
		{"a common provider", `filter: {providers: REASON}`},
		{"a rare provider", `filter: {providers: TURNZERO}`},
		{"an old time range", fmt.Sprintf(`filter: {since: %q, until: %q}`, formatTime(1000), formatTime(2000))},
		{"a common subject", `filter: {subjectKeys: "reason:service-0:connection"}`},
		{"a rare subject", `filter: {subjectKeys: "rare"}`},
		{"a common service", `filter: {serviceIds: "service-0"}`},
		{"a rare service", `filter: {serviceIds: "rare"}`},
		{"a common Reason", `filter: {reasonIds: "reason-0"}`},
		{"a rare Reason", `filter: {reasonIds: "rare"}`},
		{"a kind and three Reasons", `filter: {kinds: CONNECTION_BROKEN, reasonIds: ["reason-0", "reason-1", "reason-2"]}`},
		{"a service and a Reason", `filter: {serviceIds: "service-0", reasonIds: "reason-0"}`},
	}
}

// newEvent returns a random event of 60 Reasons and 300 services. A quarter are of service-0.
func (b *historyBench) newEvent(observedAt time.Time) history.Event {
	pickReason := func() string { return fmt.Sprint("reason-", b.rng.IntN(60)) }
	service := fmt.Sprint("service-", max(0, b.rng.IntN(400)-100))
	event := history.Event{
		ObservedAt: observedAt, PreviousObservedAt: observedAt.Add(-30 * time.Second), ServiceID: service, SubjectName: "The connection to " + service,
		Changes: []history.FieldChange{{Field: "status", Before: []byte(`"CONNECTED"`), After: []byte(`"NEEDS_ATTENTION"`)}},
	}
	if b.rng.IntN(2) == 0 {
		event.Kind, event.ReasonID = graph.EventKindSettingsChanged, pickReason()
		event.SubjectKey = graph.JoinKey(graph.SettingsKind, event.ReasonID, service)
		return event
	}
	event.Kind, event.SubjectKey = graph.AllEventKind[b.rng.IntN(5)], graph.JoinKey("reason", service, "connection")
	for range 3 {
		event.AffectedReasons = append(event.AffectedReasons, history.AffectedReason{ReasonID: pickReason(), Name: "A Reason"})
	}
	return event
}

// commitEvents writes to a source without a workspace, so that the gateway's own recorder does not replace it.
func (b *historyBench) commitEvents(provider graph.Provider, events []history.Event) error {
	source := &history.Source{Account: historyAccount, Provider: provider}
	if err := b.store.ReadSource(context.Background(), source); err != nil {
		return err
	}
	return b.store.Commit(context.Background(), source, history.Change{Events: events})
}

// recordUpTo extends the log to eventCount events. In the first tenth of the log, each commit has one rare event.
func (b *historyBench) recordUpTo(eventCount int) error {
	log.Printf("recording up to %d events", eventCount)
	for commitSize := b.Events / 1000; b.eventCount < eventCount; {
		events := make([]history.Event, commitSize)
		for i := range events {
			events[i] = b.newEvent(b.getEventTime(b.eventCount + i))
		}
		if b.eventCount < b.Events/10 {
			rare := history.Event{Kind: graph.EventKindConnectionExpiring, ObservedAt: events[0].ObservedAt, SubjectKey: "rare", ServiceID: "rare", ReasonID: "rare"}
			if err := b.commitEvents(graph.ProviderTurnzero, []history.Event{rare}); err != nil {
				return err
			}
			events = events[1:]
		}
		if err := b.commitEvents(graph.ProviderReason, events); err != nil {
			return err
		}
		b.eventCount += commitSize
	}
	return nil
}

// startHistoryGateway gives the account the webhook "drain", unless webhookURL is "".
func (b *historyBench) startHistoryGateway(url, webhookURL string) (err error) {
	var webhooks string
	if webhookURL != "" {
		webhooks = "{name: drain, url: {file: webhook-url}, secret: {file: webhook-secret}}"
	}
	key, hash := clients.NewKey()
	b.credentials = gatewaytest.Credentials{Reason: key}
	for name, text := range map[string]string{
		"reason-key": simulator.ReasonKey(historyAccount), "turnzero-token": simulator.TurnZeroToken(historyAccount),
		"webhook-url": webhookURL, "webhook-secret": "whsec_" + strings.Repeat("A", 32),
		"clients.yaml": fmt.Sprintf("version: 1\naccounts:\n  %s: {reason: {file: reason-key}, turnzero: {file: turnzero-token}, history: true, webhooks: [%s]}\n"+
			"clients: [{name: reader, account: %[1]s, key_hash: %[3]q}]\n", historyAccount, webhooks, hash),
	} {
		if err := os.WriteFile(filepath.Join(b.tempDirectory, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	b.gateway, _, err = b.startWithProviders(cached, simulator.DefaultConfig(),
		"--clients", filepath.Join(b.tempDirectory, "clients.yaml"), "--database-url", url, "--history-days=0")
	return err
}

// timePages requests the same full page, one at a time, while shouldContinue is true for the number so far.
func (b *historyBench) timePages(arguments string, shouldContinue func(count int) bool) (latencies []float64, _ error) {
	request := gatewaytest.Request{Credentials: b.credentials, Query: `{ events(` + arguments + `) {
		nodes { id kind observedAt subjectKey subjectName serviceId changes { field before after } affectedReasons { name own } }
		pageInfo { hasNextPage endCursor } recordedSince lastObservedAt } }`}
	for shouldContinue(len(latencies)) {
		r, err := b.gateway.sendRequest(request)
		if err == nil {
			_, err = checkComplete(r.body)
		}
		if err != nil {
			return nil, err
		}
		if count := bytes.Count(r.body, []byte(`"observedAt"`)); count != eventsPerPage {
			return nil, fmt.Errorf("expected %d events, got %d", eventsPerPage, count)
		}
		latencies = append(latencies, r.latency.Seconds())
	}
	return latencies, nil
}

func (b *historyBench) measurePruning() error {
	prunedCount, start := b.Events/10, time.Now()
	pruned := make(chan error, 1)
	go func() { pruned <- b.store.Prune(context.Background(), b.getEventTime(prunedCount)) }()
	latencies, err := b.timePages(`orderBy: OLDEST_FIRST`, func(count int) bool { return count == 0 || len(pruned) == 0 })
	if err := errors.Join(err, <-pruned); err != nil {
		return err
	}
	results.PrintSubtable("The oldest page, while another process prunes", "Pruned events", "Duration", "Pages read", "Median", "99th percentile", "Maximum")
	results.PrintRow(formatInteger(float64(prunedCount)), formatSeconds(time.Since(start).Seconds()), formatInteger(float64(len(latencies))),
		formatMilliseconds(results.Median(latencies)), formatMilliseconds(results.Percentile(latencies, 0.99)), formatMilliseconds(slices.Max(latencies)))
	return nil
}

// measureEventFanOut commits from this process, so each time includes the gateway's wait for its next poll.
func (b *historyBench) measureEventFanOut() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	page, err := b.store.ReadPage(ctx, historyAccount, history.Query{})
	if err != nil {
		return err
	}
	streams := make([]stream, b.Subscribers)
	for i := range streams { // The aliases differ, so that the subscribers share no execution.
		query := fmt.Sprintf(`subscription { a%d: events(after: %q, filter: {serviceIds: "new"}) { kind subjectName affectedReasons { name } } }`, i, page.End)
		if streams[i], err = subscribeOverWebSocket(ctx, b.gateway, gatewaytest.Request{Credentials: b.credentials, Query: query}); err != nil {
			return err
		}
	}
	if err := poll.Until(ctx, "the subscriptions", 100*time.Millisecond, func() (bool, error) {
		metrics, err := b.gateway.client.ReadMetrics(ctx)
		return int(metrics.Sum("switchboard_subscribers")) == b.Subscribers, err
	}); err != nil {
		return err
	}

	var slowest, readCounts []float64
	for range b.Rounds {
		before, err := b.gateway.client.ReadMetrics(ctx)
		if err != nil {
			return err
		}
		event := b.newEvent(time.Now())
		event.ServiceID, event.SubjectName = "new", event.ObservedAt.Format(time.RFC3339Nano)
		var readers errgroup.Group
		for _, next := range streams {
			readers.Go(func() error {
				body, err := next()
				if err == nil && !bytes.Contains(body, []byte(event.SubjectName)) {
					err = fmt.Errorf("expected the event %s, got %.300s", event.SubjectName, body)
				}
				return err
			})
		}
		if err := b.commitEvents(graph.ProviderReason, []history.Event{event}); err != nil {
			return err
		}
		err = readers.Wait()
		slowest = append(slowest, time.Since(event.ObservedAt).Seconds())
		after, metricsErr := b.gateway.client.ReadMetrics(ctx)
		if err := errors.Join(err, metricsErr); err != nil {
			return err
		}
		const metric = "switchboard_history_transactions_total"
		readCounts = append(readCounts, after.Sum(metric, "operation", "read")-before.Sum(metric, "operation", "read"))
	}
	results.PrintSubtable("From another process's commit to the last subscriber", "Subscribers", "Time", "Database reads, with polls", "Under 1 s")
	results.PrintRow(formatInteger(float64(b.Subscribers)), formatRange(slowest, formatMilliseconds), formatRange(readCounts, formatInteger), formatVerdict(slices.Max(slowest) < maxFanOutSeconds))
	return nil
}
