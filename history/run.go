package history

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"switchboard/internal/wait"
)

const (
	pruneInterval  = time.Hour
	pruneBatchSize = 200
	// prunePause lets other writers take the lock between two batches.
	prunePause = 20 * time.Millisecond
)

// Run polls for the commits that Watch reports, and prunes old events, until ctx is canceled.
func (s *Store) Run(ctx context.Context) error {
	var pruner sync.WaitGroup
	defer pruner.Wait()
	if s.options.Retention > 0 {
		pruner.Go(func() {
			for delay := time.Duration(0); wait.Sleep(ctx, delay); {
				delay = pruneInterval
				if s.Prune(ctx, time.Now().Add(-s.options.Retention)) != nil { // The error is logged and counted.
					delay = time.Minute
				}
			}
		})
	}
	for ctx.Err() == nil {
		delay := pollInterval
		if _, err := s.poll(ctx); err != nil {
			delay = time.Second
		}
		select {
		case <-s.committed:
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return nil
}

// Prune deletes every account's events that were observed before cutoff, oldest first, in small transactions.
// It keeps those that are pending for a Webhook.
func (s *Store) Prune(ctx context.Context, cutoff time.Time) error {
	var accounts []string
	if err := s.read(ctx, func(ctx context.Context, tx *sql.Tx) error {
		var name string
		return scanRows(ctx, tx, `
			SELECT name FROM history_accounts a WHERE (SELECT min(sequence) FROM history_events WHERE account_id = a.id) < $1`,
			[]any{getFirstSequence(cutoff)}, []any{&name}, func() error {
				accounts = append(accounts, name)
				return nil
			})
	}); err != nil {
		return err
	}
	for _, account := range accounts {
		for count := pruneBatchSize; count == pruneBatchSize && wait.Sleep(ctx, prunePause); {
			if err := s.write(ctx, func(ctx context.Context, tx *sql.Tx) (err error) {
				count, err = pruneBatch(ctx, tx, account, getFirstSequence(cutoff))
				return err
			}); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// pruneBatch deletes up to pruneBatchSize events before endSequence, and their terms.
func pruneBatch(ctx context.Context, tx *sql.Tx, name string, endSequence int64) (count int, err error) {
	account, err := lockAccount(ctx, tx, name)
	if err != nil {
		return 0, err
	}
	if err := tx.QueryRowContext(ctx, `SELECT coalesce(min(sequence) + 1, $2) FROM history_webhooks WHERE account_id = $1 AND sequence < $2`,
		account.id, endSequence).Scan(&endSequence); err != nil {
		return 0, err
	}
	type indexRange struct {
		sourceID, term int64
		kind           string
	}
	ranges := map[indexRange]struct{}{}
	var lastSequence, sourceID int64
	var kind string
	var details sql.RawBytes
	// The lower bounds skip the index entries of deleted rows, which PostgreSQL keeps until it vacuums.
	if err := scanRows(ctx, tx, `
		SELECT sequence, source_id, kind, details FROM history_events WHERE account_id = $1 AND sequence > $2 AND sequence < $3 ORDER BY 1 LIMIT $4`,
		[]any{account.id, account.prunedSequence, endSequence, pruneBatchSize}, []any{&lastSequence, &sourceID, &kind, &details}, func() error {
			var event Event
			err := decodeDetails(details, &event)
			for _, term := range event.listTerms() {
				ranges[indexRange{sourceID, term, kind}] = struct{}{}
			}
			count++
			return err
		}); err != nil || count == 0 {
		return 0, err
	}
	deleteTerms, err := tx.PrepareContext(ctx, `DELETE FROM history_event_terms WHERE source_id = $1 AND term = $2 AND kind = $3 AND sequence > $4 AND sequence <= $5`)
	if err != nil {
		return 0, err
	}
	for r := range ranges {
		if _, err := deleteTerms.ExecContext(ctx, r.sourceID, r.term, r.kind, account.prunedSequence, lastSequence); err != nil {
			return 0, err
		}
	}
	if _, err := tx.ExecContext(ctx, `DELETE FROM history_events WHERE account_id = $1 AND sequence > $2 AND sequence <= $3`,
		account.id, account.prunedSequence, lastSequence); err != nil {
		return 0, err
	}
	_, err = tx.ExecContext(ctx, `UPDATE history_accounts SET pruned_sequence = $2 WHERE id = $1`, account.id, lastSequence)
	return count, err
}
