package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/testutil/results"
)

const (
	backlogEventCount = 10_000
	minDrainRate      = 500
)

func (h *harness) measureWebhooks() error {
	results.PrintTable("Webhooks", "A gateway starts with a backlog, and sends it to a local receiver. It commits its cursor after each event, with fsync.",
		"Database", "Pending events", "First to last request", "Events a second", "At least 500")
	return h.forEachDatabase("webhooks.db", (*historyBench).measureDrain)
}

func (b *historyBench) measureDrain(title, url string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	if _, err := b.store.ReadWebhook(ctx, history.WebhookKey{Account: historyAccount, Name: "drain"}, time.Now()); err != nil {
		return err
	}
	for range backlogEventCount / 1000 {
		events := make([]history.Event, 1000)
		for i := range events {
			events[i] = b.newEvent(time.Now())
		}
		if err := b.commitEvents(graph.ProviderReason, events); err != nil {
			return err
		}
	}

	var mu sync.Mutex
	var requestCount int
	var lastID string
	var startTime time.Time
	durations, errs := make(chan time.Duration, 1), make(chan error, backlogEventCount)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		mu.Lock()
		defer mu.Unlock()
		id := r.Header.Get("webhook-id")
		switch requestCount++; {
		case id <= lastID:
			errs <- fmt.Errorf("the event %s followed %s", id, lastID)
		case requestCount == 1:
			startTime = time.Now()
		case requestCount == backlogEventCount:
			durations <- time.Since(startTime)
		}
		lastID = id
	}))
	defer receiver.Close()
	if err := b.startHistoryGateway(url, receiver.URL); err != nil {
		return err
	}
	select {
	case err := <-errs:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the backlog did not drain: %w", ctx.Err())
	case duration := <-durations:
		rate := (backlogEventCount - 1) / duration.Seconds()
		results.PrintRow(title, formatInteger(backlogEventCount), formatSeconds(duration.Seconds()), formatInteger(rate), formatVerdict(rate >= minDrainRate))
		return nil
	}
}
