package history

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"switchboard/graph"
	"switchboard/internal/wait"
)

// SourceKey identifies a source.
type SourceKey struct {
	Account  string
	Provider graph.Provider
	// WorkspaceID is "" for a provider without workspaces, and for the failures of a key whose workspace is not known.
	WorkspaceID string
}

// Source is a copy of a source's stored state. Create it with only its SourceKey, and call ReadSource.
// Only ReadSource and Commit may modify it, and one goroutine may use it at a time.
type Source struct {
	SourceKey
	Version    int64          // 0 if nothing is stored
	FetchedAt  time.Time      // of the latest snapshot, in milliseconds
	BaselineAt time.Time      // the first FetchedAt; zero until there is one
	State      jsontext.Value // the recorder's state for the source as a whole, or nil
	Subjects   map[string]Subject
}

// Subject is the stored state of one subject.
type Subject struct {
	State jsontext.Value
	// StatusSince is Connection.statusSince, in milliseconds, for a subject whose key is a connection's `key`. It may be zero.
	StatusSince time.Time
	// Status is the connection's status. StatusSince is served only while the provider reports the same.
	Status graph.ConnectionStatus
}

// Change is the difference between a Source and a newer observation. Every field is optional.
type Change struct {
	// FetchedAt is the time of the snapshot, and makes the source its provider's current one. It is zero for a change that
	// does not come from a list of connections, such as a failure, or settings that have their own fetch time.
	FetchedAt time.Time
	State     jsontext.Value     // replaces Source.State, unless it is nil
	Subjects  map[string]Subject // the added and changed subjects
	Removed   []string           // the keys of the removed subjects
	Events    []Event
}

var (
	// ErrConflict means that the stored version is not Source.Version. Call ReadSource, and compute the change again.
	ErrConflict = errors.New("another writer has changed the source")
	// ErrOlderFetch means that a later snapshot than Change.FetchedAt is stored. Discard the change.
	ErrOlderFetch = errors.New("a later snapshot of the source is stored")
)

// sourceRow is a row of history_sources.
type sourceRow struct {
	id, version, removalVersion int64
	fetchedAt, baselineAt       sql.NullInt64
	state                       sql.NullString
}

// readSourceRow returns the zero sourceRow if key has none.
func readSourceRow(ctx context.Context, tx *sql.Tx, key SourceKey) (row sourceRow, err error) {
	err = tx.QueryRowContext(ctx, `
		SELECT s.id, version, removal_version, fetched_at, baseline_at, state
		FROM history_sources s JOIN history_accounts a ON a.id = account_id
		WHERE name = $1 AND provider = $2 AND workspace_id = $3`, key.Account, string(key.Provider), key.WorkspaceID,
	).Scan(&row.id, &row.version, &row.removalVersion, &row.fetchedAt, &row.baselineAt, &row.state)
	if errors.Is(err, sql.ErrNoRows) {
		return row, nil
	}
	return row, err
}

// apply sets s to row, and adds subjects.
func (s *Source) apply(row sourceRow, subjects map[string]Subject) {
	s.Version, s.FetchedAt, s.BaselineAt, s.State = row.version, decodeTime(row.fetchedAt), decodeTime(row.baselineAt), nil
	if row.state.Valid {
		s.State = jsontext.Value(row.state.String)
	}
	if s.Subjects == nil {
		s.Subjects = map[string]Subject{}
	}
	maps.Copy(s.Subjects, subjects)
}

// ReadSource updates source to the stored state. It reads only the subjects that were written after source.Version,
// unless one was removed since. After an error, source is unchanged.
func (s *Store) ReadSource(ctx context.Context, source *Source) error {
	var row sourceRow
	var knownVersion int64
	subjects := map[string]Subject{}
	err := s.read(ctx, func(ctx context.Context, tx *sql.Tx) (err error) {
		if row, err = readSourceRow(ctx, tx, source.SourceKey); err != nil {
			return err
		}
		if row.removalVersion <= source.Version && source.Version <= row.version {
			knownVersion = source.Version
		}
		var key, state []byte
		var status graph.ConnectionStatus
		var statusSince sql.NullInt64
		return scanRows(ctx, tx, `SELECT key, state, status, status_since FROM history_subjects WHERE source_id = $1 AND version > $2`,
			[]any{row.id, knownVersion}, []any{&key, &state, &status, &statusSince}, func() error {
				subjects[string(key)] = Subject{state, decodeTime(statusSince), status}
				return nil
			})
	})
	if err != nil {
		return err
	}
	if knownVersion == 0 {
		source.Subjects = nil
	}
	source.apply(row, subjects)
	return nil
}

// ReadWorkspaceID returns the account's current workspace at provider, or "" if no snapshot of one is stored.
func (s *Store) ReadWorkspaceID(ctx context.Context, account string, provider graph.Provider) (workspaceID string, err error) {
	err = s.read(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, `
			SELECT coalesce(max(workspace_id), '') FROM history_sources JOIN history_accounts a ON a.id = account_id
			WHERE name = $1 AND provider = $2 AND is_current`, account, string(provider)).Scan(&workspaceID)
	})
	return workspaceID, err
}

// Commit stores change in one transaction, and applies it to source. After an error, source is unchanged. If the transaction
// was committed despite an error, such as a timeout, the next Commit returns ErrConflict.
//
// A change that has only a FetchedAt keeps the version, so it causes no conflict for other writers.
func (s *Store) Commit(ctx context.Context, source *Source, change Change) error {
	var row sourceRow
	subjects := make(map[string]Subject, len(change.Subjects))
	maps.Copy(subjects, change.Subjects)
	err := s.write(ctx, func(ctx context.Context, tx *sql.Tx) error {
		account, err := lockAccount(ctx, tx, source.Account)
		if err != nil {
			return err
		}
		if row, err = advanceSource(ctx, tx, account.id, source, &change); err != nil {
			return err
		}
		if err := appendEvents(ctx, tx, account, row.id, change.Events, subjects); err != nil {
			return err
		}
		return writeSubjects(ctx, tx, row, subjects, change.Removed)
	})
	if err != nil {
		return err
	}
	wait.Notify(s.committed)
	for _, key := range change.Removed {
		delete(source.Subjects, key)
	}
	source.apply(row, subjects)
	return nil
}

// accountRow is a row of history_accounts.
type accountRow struct {
	id                           int64
	logID                        string
	lastSequence, prunedSequence int64
}

// lockAccount returns the account's row, which it creates if necessary, and locks it until tx ends.
func lockAccount(ctx context.Context, tx *sql.Tx, name string) (row accountRow, err error) {
	// NOT EXISTS, because in PostgreSQL an insert that conflicts still uses up an id.
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO history_accounts (name, log_id) SELECT $1, $2 WHERE NOT EXISTS (SELECT 1 FROM history_accounts WHERE name = $1)
		ON CONFLICT DO NOTHING`, name, strings.ToLower(rand.Text()[:16])); err != nil {
		return row, err
	}
	err = tx.QueryRowContext(ctx, `
		UPDATE history_accounts SET last_sequence = last_sequence WHERE name = $1
		RETURNING id, log_id, last_sequence, pruned_sequence`, name).Scan(&row.id, &row.logID, &row.lastSequence, &row.prunedSequence)
	return row, err
}

// advanceSource is the compare-and-set on the source's row. It returns the new row.
func advanceSource(ctx context.Context, tx *sql.Tx, accountID int64, source *Source, change *Change) (sourceRow, error) {
	row, err := readSourceRow(ctx, tx, source.SourceKey)
	fetchedAt, isNew := encodeTime(change.FetchedAt), row.id == 0
	switch {
	case err != nil:
		return row, err
	case row.version != source.Version:
		return row, ErrConflict
	case fetchedAt.Valid && fetchedAt.Int64 < row.fetchedAt.Int64:
		return row, ErrOlderFetch
	case isNew:
		if err := tx.QueryRowContext(ctx, `
			INSERT INTO history_sources (account_id, provider, workspace_id, is_current) VALUES ($1, $2, $3, $4) RETURNING id`,
			accountID, string(source.Provider), source.WorkspaceID, source.WorkspaceID == "").Scan(&row.id); err != nil {
			return row, err
		}
	}

	isBaseline := fetchedAt.Valid && !row.baselineAt.Valid
	hasNewState := change.State != nil && !bytes.Equal(change.State, source.State)
	if isNew || isBaseline || hasNewState || len(change.Subjects)+len(change.Removed)+len(change.Events) > 0 {
		row.version = max(row.version+1, time.Now().UnixMicro())
	}
	if isNew || len(change.Removed) > 0 { // A Source from a database that was since recreated must be read in full too.
		row.removalVersion = row.version
	}
	if hasNewState {
		row.state = sql.NullString{String: string(change.State), Valid: true}
	}
	if isBaseline {
		row.baselineAt = fetchedAt
	}
	if fetchedAt.Valid {
		row.fetchedAt = fetchedAt
	}
	if _, err := tx.ExecContext(ctx, `
		UPDATE history_sources SET version = $2, removal_version = $3, fetched_at = $4, baseline_at = $5, state = $6 WHERE id = $1`,
		row.id, row.version, row.removalVersion, row.fetchedAt, row.baselineAt, row.state); err != nil {
		return row, err
	}
	if (isNew || fetchedAt.Valid) && source.WorkspaceID != "" {
		_, err = tx.ExecContext(ctx, `
			UPDATE history_sources SET is_current = (id = $1)
			WHERE account_id = $2 AND provider = $3 AND workspace_id <> '' AND is_current <> (id = $1)`, row.id, accountID, string(source.Provider))
	}
	return row, err
}

// appendEvents adds events to the account's log. Where it raises an event's ObservedAt, it raises an equal StatusSince in subjects too.
func appendEvents(ctx context.Context, tx *sql.Tx, account accountRow, sourceID int64, events []Event, subjects map[string]Subject) error {
	if len(events) == 0 {
		return nil
	}
	var eventRows, termRows [][]any
	sequence := account.lastSequence
	for i := range events {
		event := &events[i]
		sequence = max(sequence+1, getFirstSequence(event.ObservedAt))
		if subject, ok := subjects[event.SubjectKey]; ok && !subject.StatusSince.IsZero() && subject.StatusSince.Equal(event.ObservedAt) {
			subjects[event.SubjectKey] = Subject{subject.State, getObservedAt(sequence), subject.Status}
		}
		details, err := json.Marshal(event, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
		if err != nil {
			return fmt.Errorf("encode the %s event of %q: %w", event.Kind, event.SubjectKey, err)
		}
		eventRows = append(eventRows, []any{account.id, sequence, sourceID, string(event.Kind), string(details)})
		for _, term := range event.listTerms() {
			termRows = append(termRows, []any{sourceID, term, string(event.Kind), sequence})
		}
	}
	if err := executeForRows(ctx, tx, `INSERT INTO history_events (account_id, sequence, source_id, kind, details) VALUES %s`, eventRows); err != nil {
		return err
	}
	if err := executeForRows(ctx, tx, `INSERT INTO history_event_terms (source_id, term, kind, sequence) VALUES %s`, termRows); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `UPDATE history_accounts SET last_sequence = $2 WHERE id = $1`, account.id, sequence)
	return err
}

// writeSubjects deletes removedKeys and then writes subjects. It rounds each StatusSince in subjects to the stored value.
func writeSubjects(ctx context.Context, tx *sql.Tx, source sourceRow, subjects map[string]Subject, removedKeys []string) error {
	for keys := range slices.Chunk(removedKeys, rowsPerStatement) {
		args := []any{source.id}
		for _, key := range keys {
			args = append(args, []byte(key))
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM history_subjects WHERE source_id = $1 AND key IN `+formatTuple(2, len(keys)), args...); err != nil {
			return err
		}
	}
	rows := make([][]any, 0, len(subjects))
	for key, subject := range subjects {
		statusSince := encodeTime(subject.StatusSince)
		subjects[key] = Subject{subject.State, decodeTime(statusSince), subject.Status}
		rows = append(rows, []any{source.id, []byte(key), source.version, string(subject.State), string(subject.Status), statusSince})
	}
	return executeForRows(ctx, tx, `
		INSERT INTO history_subjects (source_id, key, version, state, status, status_since) VALUES %s
		ON CONFLICT (source_id, key) DO UPDATE
		SET version = excluded.version, state = excluded.state, status = excluded.status, status_since = excluded.status_since`, rows)
}
