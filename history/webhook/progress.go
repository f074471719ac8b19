package webhook

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/times"
)

const (
	minBackoff = 250 * time.Millisecond
	maxBackoff = 5 * time.Minute
	// retryPeriod is how long an event is retried.
	retryPeriod = 3 * 24 * time.Hour

	standardPageSize = 100
	// maxSlackEvents bounds the events of one message, and so the memory for it.
	maxSlackEvents = 2000
	// slackInterval is the minimum time between two messages. It groups events that are recorded one at a time.
	slackInterval = 10 * time.Second
)

// progress is a webhook's position and retry state. Its JSON encoding is the stored format of history.Webhook.State.
// Event ids are compared as text.
type progress struct {
	cursor history.Cursor

	// LastAttemptedID is the newest event that a receiver may have seen. No break up to it can be suppressed any more.
	LastAttemptedID string `json:"lastAttemptedId,omitzero"`
	// SuppressedIDs has only pending events.
	SuppressedIDs map[string]bool `json:"suppressedIds,omitempty"`
	Backoff       backoff         `json:"backoff,omitzero"`
}

// backoff applies only while the Config has the same Fingerprint, so a corrected URL or secret is tried at once.
type backoff struct {
	Fingerprint   string    `json:"fingerprint"`
	NextAttemptAt time.Time `json:"nextAttemptAt"`
	FailingSince  time.Time `json:"failingSince,omitzero"` // the first failure after the last success
	FailureCount  int       `json:"failureCount,omitzero"` // since the cursor last advanced
}

func (p *progress) getBackoff(config *Config) backoff {
	if fingerprint := config.getFingerprint(); p.Backoff.Fingerprint != fingerprint {
		return backoff{Fingerprint: fingerprint}
	}
	return p.Backoff
}

func (p *progress) advanceCursor(cursor history.Cursor) {
	if p.cursor.IsBefore(cursor) {
		p.cursor = cursor
	}
}

// deleteObsoleteIDs removes the suppressed events that the cursor has passed.
func (p *progress) deleteObsoleteIDs() {
	cursorID := p.cursor.String()
	maps.DeleteFunc(p.SuppressedIDs, func(id string, _ bool) bool { return id <= cursorID })
}

func (p *progress) recordSuccess(config *Config, events []history.Event) {
	p.advanceCursor(events[len(events)-1].Cursor)
	p.Backoff = backoff{}
	if config.Format == Slack {
		p.Backoff = backoff{Fingerprint: config.getFingerprint(), NextAttemptAt: time.Now().Add(slackInterval)}
	}
}

// recordFailure schedules the next attempt, no earlier than retryAt. It skips and returns the events that have failed permanently.
//
// An event fails once both it and the receiver's outage are retryPeriod old. With only the first condition, one error would
// lose the events of a gateway that was stopped. With retryPeriod for each event in turn, a backlog would never shrink.
func (p *progress) recordFailure(config *Config, events []history.Event, retryAt time.Time) (failed []history.Event) {
	b, now := p.getBackoff(config), time.Now()
	if b.FailingSince.IsZero() {
		b.FailingSince = now
	}
	for i := range events {
		if now.Sub(times.Latest(b.FailingSince, events[i].ObservedAt.Add(config.Delay))) >= retryPeriod {
			failed, b.FailureCount = events[:i+1], 0
			p.advanceCursor(events[i].Cursor)
		}
	}
	delay := min(minBackoff<<min(b.FailureCount, 20), maxBackoff)
	b.NextAttemptAt = times.Latest(retryAt, now.Add(delay-rand.N(delay/5)))
	b.FailureCount++
	p.Backoff = b
	return failed
}

// queue selects a webhook's next message from its pending events.
type queue struct {
	*progress
	store  *history.Store
	config *Config
	page   history.Page // the last that was read
}

// readPending returns up to limit pending events.
func (q *queue) readPending(ctx context.Context, limit int) (history.Page, error) {
	page, err := q.store.ReadPage(ctx, q.config.Account, history.Query{Filter: q.config.getFilter(), After: q.cursor, Limit: limit, OldestFirst: true})
	if errors.Is(err, history.ErrCursorExpired) && page.End == (history.Cursor{}) { // The account has no snapshot yet.
		return page, nil
	}
	return page, err
}

// selectEvents returns the events of the next message, and advances the cursor past the events that are not to be sent.
// If there are none, readyAt is when there may be some, or zero if that takes a new event. It reads at most one page.
func (q *queue) selectEvents(ctx context.Context) (events []history.Event, readyAt time.Time, err error) {
	now := time.Now()
	if readyAt := q.getBackoff(q.config).NextAttemptAt; now.Before(readyAt) {
		return nil, readyAt, nil
	}
	q.page.Events = slices.DeleteFunc(q.page.Events, func(e history.Event) bool { return !q.cursor.IsBefore(e.Cursor) })
	if len(q.page.Events) == 0 {
		limit := standardPageSize
		if q.config.Format == Slack {
			limit = maxSlackEvents
		}
		if q.page, err = q.readPending(ctx, limit); err != nil {
			return nil, time.Time{}, err
		}
		if len(q.page.Events) == 0 {
			q.advanceCursor(q.page.End)
			return nil, time.Time{}, nil
		}
	}
	for _, event := range q.page.Events {
		isDelayed, err := q.applyDelay(ctx, &event, now)
		switch {
		case err != nil:
			return nil, time.Time{}, err
		case isDelayed:
			return events, event.ObservedAt.Add(q.config.Delay), nil
		case q.config.includesKind(event.Kind) && !q.SuppressedIDs[event.Cursor.String()]:
			if events = append(events, event); q.config.Format == Standard {
				return events, now, nil
			}
		case len(events) == 0:
			q.advanceCursor(event.Cursor)
		}
	}
	return events, now, nil
}

// applyDelay suppresses event and its recovery if it is a break that recovered within Config.Delay.
// It reports whether that may still happen.
func (q *queue) applyDelay(ctx context.Context, event *history.Event, now time.Time) (isDelayed bool, _ error) {
	id, dueAt := event.Cursor.String(), event.ObservedAt.Add(q.config.Delay)
	if q.config.Delay == 0 || event.Kind != graph.EventKindConnectionBroken || id <= q.LastAttemptedID || q.SuppressedIDs[id] {
		return false, nil
	}
	recoveries, err := q.store.ReadPage(ctx, q.config.Account, history.Query{
		Kinds: []graph.EventKind{graph.EventKindConnectionRecovered}, SubjectKeys: []string{event.SubjectKey}, Until: &dueAt,
		After: event.Cursor, Limit: 1, OldestFirst: true,
	})
	if err != nil || len(recoveries.Events) == 0 {
		return now.Before(dueAt), err
	}
	q.SuppressedIDs[id], q.SuppressedIDs[recoveries.Events[0].Cursor.String()] = true, true
	return false, nil
}
