package webhook

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"switchboard/history"
	"switchboard/internal/wait"
)

const (
	leaseDuration = 6 * time.Second
	// leaseMargin is how long before its lease expires a holder cancels its request.
	leaseMargin = time.Second
	// pollInterval is the interval between renewals, between reads of another's lease, and between retries of the database.
	pollInterval = time.Second
	// maxSleep bounds how late an idle worker notices progress that no new event announces.
	maxSleep = time.Minute
	// stopTimeout is how long a stopping worker may take to complete its request and store the result.
	stopTimeout = 5 * time.Second
)

var errInterrupted = errors.New("the request was canceled, because the lease was not renewed or the gateway is stopping")

// worker delivers one webhook's events, whenever no other replica does.
type worker struct {
	store     *history.Store
	sender    *Sender
	logger    *slog.Logger
	id        string // as the holder of the lease
	startTime time.Time
	stop      context.CancelFunc

	config       atomic.Pointer[Config]
	reconfigured chan struct{}
	stats        stats

	// These belong to run's goroutine.
	row        history.Webhook // as last read or written
	rowSeenAt  time.Time       // since when every read has returned row.Version; zero after an error
	leaseStart time.Time       // when the last successful write began
}

// run delivers events until ctx is canceled.
func (w *worker) run(ctx context.Context) {
	graceCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	go func() {
		<-ctx.Done()
		wait.Sleep(graceCtx, stopTimeout)
		cancel()
	}()
	for ctx.Err() == nil {
		changed := w.store.Watch(w.config.Load().Account)
		readyAt, err := w.deliverPending(ctx, graceCtx)
		sleep := maxSleep
		if err != nil { // The store logs its errors. After an outage, a holder gets leaseDuration to store its last result.
			sleep, w.rowSeenAt = pollInterval, time.Time{}
		} else if !readyAt.IsZero() {
			sleep = min(time.Until(readyAt), maxSleep)
		}
		select {
		case <-time.After(sleep):
		case <-changed:
		case <-w.reconfigured:
		case <-ctx.Done():
		}
	}
}

// deliverPending sends messages until none is ready, and returns when to call it again, or zero to wait for an event.
// After ctx is canceled it starts no request, and graceCtx bounds the rest.
func (w *worker) deliverPending(ctx, graceCtx context.Context) (readyAt time.Time, err error) {
	q := &queue{store: w.store, config: w.config.Load()}
	if q.progress, err = w.readProgress(ctx); err != nil {
		return time.Time{}, err
	}
	if err := w.updateLag(ctx, q); err != nil {
		return time.Time{}, err
	}
	if w.row.Holder != "" && w.row.Holder != w.id && time.Since(w.rowSeenAt) < leaseDuration {
		return time.Now().Add(pollInterval), nil
	}
	for {
		if config := w.config.Load(); config != q.config {
			q.config, q.page = config, history.Page{}
		}
		var events []history.Event
		if err = ctx.Err(); err == nil {
			events, readyAt, err = q.selectEvents(ctx)
		}
		if len(events) == 0 {
			return readyAt, errors.Join(err, w.saveProgress(graceCtx, q.progress, ""), w.updateLag(ctx, q))
		}
		q.LastAttemptedID = max(q.LastAttemptedID, events[len(events)-1].Cursor.String())
		if err := w.saveProgress(graceCtx, q.progress, w.id); err != nil {
			return time.Time{}, err
		}
		if ctx.Err() == nil && w.config.Load() == q.config { // The write may have waited for the database.
			w.stats.dueAt.Store(new(events[0].ObservedAt.Add(q.config.Delay)))
			w.deliverMessage(graceCtx, q, events)
		}
	}
}

func (w *worker) readProgress(ctx context.Context) (*progress, error) {
	row, err := w.store.ReadWebhook(ctx, w.config.Load().getKey(), w.startTime)
	if err != nil {
		return nil, err
	}
	if row.Version != w.row.Version || w.rowSeenAt.IsZero() {
		w.rowSeenAt = time.Now()
	}
	w.row = row
	p := &progress{cursor: row.Cursor, SuppressedIDs: map[string]bool{}}
	return p, json.Unmarshal(row.State, p)
}

func (w *worker) updateLag(ctx context.Context, q *queue) error {
	page, err := q.readPending(ctx, 1)
	if err != nil {
		return err
	}
	var dueAt *time.Time
	if len(page.Events) > 0 {
		dueAt = new(page.Events[0].ObservedAt.Add(q.config.Delay))
	}
	w.stats.dueAt.Store(dueAt)
	return nil
}

// saveProgress stores p with holder, which is w.id or "". It retries during a database outage, since a result that is not stored
// causes a repeat. If it returns nil to a holder, at least half of the lease remains.
func (w *worker) saveProgress(ctx context.Context, p *progress, holder string) error {
	p.deleteObsoleteIDs()
	state, err := json.Marshal(p, json.Deterministic(true))
	if err != nil || holder == "" && w.row.Holder == "" && w.row.Cursor == p.cursor && bytes.Equal(state, w.row.State) {
		return err
	}
	w.row.Cursor, w.row.State, w.row.Holder = p.cursor, state, holder
	for {
		err := w.writeRow(ctx)
		if err == nil && (holder == "" || time.Since(w.leaseStart) < leaseDuration/2) {
			return nil
		}
		if err != nil && (errors.Is(err, history.ErrConflict) || !wait.Sleep(ctx, pollInterval)) {
			return err
		}
	}
}

func (w *worker) writeRow(ctx context.Context) error {
	startTime := time.Now()
	err := w.store.WriteWebhook(ctx, &w.row, w.id)
	if err == nil {
		w.leaseStart = startTime
	}
	return err
}

// deliverMessage sends events once, and records the result in q.
func (w *worker) deliverMessage(ctx context.Context, q *queue, events []history.Event) {
	result := w.sendWithLease(ctx, q.config, events)
	if errors.Is(result.Err, errInterrupted) {
		w.logger.Warn("a webhook request was interrupted, and will be repeated", "event", events[0].Cursor.String(), "error", result.Err)
		return
	}
	if result.Err == nil {
		if !q.Backoff.FailingSince.IsZero() {
			w.logger.Info("a webhook has recovered")
		}
		q.recordSuccess(q.config, events)
		w.stats.successCount.Add(1)
		w.stats.deliveredCount.Add(int64(len(events)))
		return
	}
	failed := q.recordFailure(q.config, events, result.retryAt)
	w.stats.errorCount.Add(1)
	w.stats.failedCount.Add(int64(len(failed)))
	w.logger.Warn("a webhook request failed", "event", events[0].Cursor.String(), "error", result.Err, "next_attempt_at", q.Backoff.NextAttemptAt)
	if len(failed) > 0 {
		w.logger.Error("a webhook skipped events after three days of failures; they remain in the history",
			"event", failed[0].Cursor.String(), "last_event", failed[len(failed)-1].Cursor.String(), "event_count", len(failed))
	}
}

// sendWithLease renews the lease during the request, and cancels the request before the lease can expire.
func (w *worker) sendWithLease(ctx context.Context, config *Config, events []history.Event) Result {
	requestCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	getTimeLeft := func() time.Duration { return leaseDuration - leaseMargin - time.Since(w.leaseStart) }
	expiry := time.AfterFunc(getTimeLeft(), cancel)
	defer expiry.Stop()
	done := make(chan Result, 1)
	go func() { done <- w.sender.send(requestCtx, config, events[0].Cursor.String(), events) }()
	for {
		select {
		case result := <-done:
			return result
		case <-time.After(pollInterval):
			if err := w.writeRow(ctx); err == nil {
				expiry.Reset(getTimeLeft())
			} else if errors.Is(err, history.ErrConflict) {
				cancel()
			}
		}
	}
}
