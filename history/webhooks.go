package history

import (
	"context"
	"database/sql"
	"encoding/json/jsontext"
	"errors"
	"time"
)

// WebhookKey identifies a webhook.
type WebhookKey struct{ Account, Name string }

// Webhook is a copy of a webhook's stored progress. Prune does not delete the events after its Cursor.
type Webhook struct {
	WebhookKey
	Cursor  Cursor
	Version int64          // changes with every write
	Holder  string         // of the lease, or ""
	State   jsontext.Value // opaque
}

// webhookCondition selects the row of the WebhookKey in $1 and $2.
const webhookCondition = `account_id = (SELECT id FROM history_accounts WHERE name = $1) AND name = $2`

// ReadWebhook returns a webhook. If it is not stored, it is created with a cursor that follows the events that are already
// recorded and were observed before startTime.
func (s *Store) ReadWebhook(ctx context.Context, key WebhookKey, startTime time.Time) (Webhook, error) {
	w := Webhook{WebhookKey: key}
	readRow := func(ctx context.Context, tx *sql.Tx) error {
		var state []byte
		return scanRows(ctx, tx, `
			SELECT log_id, sequence, version, holder, state FROM history_webhooks w JOIN history_accounts a ON a.id = account_id
			WHERE a.name = $1 AND w.name = $2`, []any{key.Account, key.Name},
			[]any{&w.Cursor.logID, &w.Cursor.sequence, &w.Version, &w.Holder, &state}, func() error {
				w.State = state
				return nil
			})
	}
	if err := s.read(ctx, readRow); err != nil || w.State != nil {
		return w, err
	}
	err := s.write(ctx, func(ctx context.Context, tx *sql.Tx) error {
		account, err := lockAccount(ctx, tx, key.Account)
		if err != nil {
			return err
		}
		sequence := max(account.prunedSequence, min(account.lastSequence, getFirstSequence(startTime)-1))
		if _, err := tx.ExecContext(ctx, `
			INSERT INTO history_webhooks (account_id, name, sequence, configured_at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
			account.id, key.Name, sequence, time.Now().UnixMilli()); err != nil {
			return err
		}
		return readRow(ctx, tx)
	})
	return w, err
}

// WriteWebhook stores w and updates w.Version. It returns ErrConflict unless the stored version is w.Version or writer holds
// the lease. So the holder can repeat a write whose result it does not know. writer must not be "".
func (s *Store) WriteWebhook(ctx context.Context, w *Webhook, writer string) error {
	var version int64
	err := s.write(ctx, func(ctx context.Context, tx *sql.Tx) error {
		err := tx.QueryRowContext(ctx, `
			UPDATE history_webhooks SET sequence = $3, holder = $4, state = $5, version = version + 1
			WHERE `+webhookCondition+` AND (version = $6 OR holder = $7) RETURNING version`,
			w.Account, w.Name, w.Cursor.sequence, w.Holder, string(w.State), w.Version, writer).Scan(&version)
		if errors.Is(err, sql.ErrNoRows) {
			return ErrConflict
		}
		return err
	})
	if err == nil {
		w.Version = version
	}
	return err
}

// RetainWebhooks records that the webhooks in keys are configured, and deletes those that no replica has reported since cutoff.
func (s *Store) RetainWebhooks(ctx context.Context, keys []WebhookKey, cutoff time.Time) error {
	return s.write(ctx, func(ctx context.Context, tx *sql.Tx) error {
		for _, key := range keys {
			if _, err := tx.ExecContext(ctx, `UPDATE history_webhooks SET configured_at = $3 WHERE `+webhookCondition,
				key.Account, key.Name, time.Now().UnixMilli()); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, `DELETE FROM history_webhooks WHERE configured_at < $1`, cutoff.UnixMilli())
		return err
	})
}
