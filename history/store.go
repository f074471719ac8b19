package history

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pressly/goose/v3"
	"golang.org/x/time/rate"
)

const (
	// MemoryURL is the URL of a private SQLite database that lasts until Close.
	MemoryURL = "sqlite::memory:"

	// readTimeout is under the default --timeout, so that a hanging database leaves time for a response.
	readTimeout = 5 * time.Second
	// writeTimeout allows for the baseline of a large account.
	writeTimeout = 15 * time.Second

	// readerCount is the size of the readers' pool. Writers have their own, so that neither can starve the other.
	readerCount = 6

	migrationsTable = "history_migrations"
)

//go:embed migrations
var migrationFiles embed.FS

// ErrUnusable is in the chain of an error that a retry cannot fix, such as a later schema. Any other error may be temporary.
var ErrUnusable = errors.New("cannot be used")

// Options configure a Store.
type Options struct {
	// Retention is how long Run keeps events. 0 is forever.
	Retention time.Duration
	// Logger reports when the database fails and recovers. It may be nil.
	Logger *slog.Logger
	// Unusable, if set, is why the database must not be opened. Every method then fails with it and ErrUnusable.
	Unusable error
}

// Store is the database. It is safe for concurrent use.
type Store struct {
	options Options
	backend

	connectLock chan struct{} // a mutex whose wait a context can cancel
	isConnected atomic.Bool   // set once the schema is current
	callerSlots chan struct{} // a semaphore; see readForCaller
	committed   chan struct{} // makes Run poll at once

	headSet      headSet
	batchCache   *batchCache
	availability *availability
	readErrorLog rate.Sometimes
}

// backend is what differs between SQLite and PostgreSQL.
type backend struct {
	name           string // for errors and logs. It has no password.
	reader, writer *sql.DB
	dialect        goose.Dialect
	directory      string // of its migrations
	gooseOptions   []goose.ProviderOption
	readOptions    sql.TxOptions // for a transaction that reads one snapshot

	// open returns an error, without changing the database, unless checkVersion accepts it. It then prepares it for migrations.
	open func(ctx context.Context) error
	// isPermanent reports whether an error of open or of a migration is an ErrUnusable.
	isPermanent func(err error) bool
	close       func()

	// These are the first statement of a transaction, or "".
	beginWrite, beginCallerRead string
	// encodeList converts a slice to an argument, and inList is the format of a test for membership in argument number %d.
	encodeList func(slice any) any
	inList     string
	// inMergedRanges is the format of a test for membership in a union. The first %s is a query, which is run for each
	// combination of sources.value, terms.value and kinds.value from the lists $1 to $3. The second sorts and limits the union.
	inMergedRanges string
}

// New returns a Store for a URL: "sqlite:PATH", MemoryURL or "postgres://…". It opens nothing until the Store is used.
func New(url string, options Options) (*Store, error) {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	s := &Store{
		options: options, connectLock: make(chan struct{}, 1), callerSlots: make(chan struct{}, readerCount-2), committed: make(chan struct{}, 1),
		headSet:    headSet{pollLock: make(chan struct{}, 1), watchers: map[string]chan struct{}{}},
		batchCache: newBatchCache(), availability: newAvailability(options.Logger), readErrorLog: rate.Sometimes{Interval: 10 * time.Second},
	}
	var err error
	switch scheme, rest, _ := strings.Cut(strings.TrimSpace(url), ":"); strings.ToLower(scheme) {
	case "sqlite":
		s.backend, err = newSQLiteBackend(strings.TrimPrefix(rest, "//"))
	case "postgres", "postgresql":
		s.backend, err = newPostgresBackend("postgres:" + rest)
	default:
		err = errors.New("expected sqlite:PATH or postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Close closes the database. Calls that follow fail.
func (s *Store) Close() { s.close() }

// Connect opens the database and applies the pending migrations, unless an earlier call has. Every other method calls it.
func (s *Store) Connect(ctx context.Context) error {
	if s.isConnected.Load() {
		return nil
	}
	if s.options.Unusable != nil {
		return fmt.Errorf("database %s %w: %w", s.name, ErrUnusable, s.options.Unusable)
	}
	select {
	case s.connectLock <- struct{}{}:
		defer func() { <-s.connectLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.isConnected.Load() {
		return nil
	}
	switch err := s.migrate(ctx); {
	case err == nil:
		s.isConnected.Store(true)
		return nil
	case errors.As(err, new(laterSchemaError)) || s.isPermanent(err):
		return fmt.Errorf("database %s %w: %w", s.name, ErrUnusable, err)
	default:
		return err
	}
}

func (s *Store) migrate(ctx context.Context) error {
	openCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := s.open(openCtx); err != nil {
		return err
	}
	files, err := fs.Sub(migrationFiles, "migrations/"+s.directory)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(s.dialect, s.writer, files, append(s.gooseOptions, goose.WithTableName(migrationsTable))...)
	if err != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err = provider.Up(ctx)
	return err
}

// schemaVersion is the number of the last migration.
const schemaVersion = 2

// laterSchemaError is the version of a schema that a later release has migrated.
type laterSchemaError int64

func (e laterSchemaError) Error() string {
	return fmt.Sprintf("its schema version is %d, and this release supports up to %d; run the later release, or restore a backup", int64(e), schemaVersion)
}

// checkVersion returns a laterSchemaError if this release cannot read db. hasTableQuery selects whether the table named $1 exists.
func checkVersion(ctx context.Context, db *sql.DB, hasTableQuery string) error {
	var hasTable bool
	if err := db.QueryRowContext(ctx, hasTableQuery, migrationsTable).Scan(&hasTable); err != nil || !hasTable {
		return err
	}
	var version int64
	if err := db.QueryRowContext(ctx, `SELECT coalesce(max(version_id), 0) FROM `+migrationsTable).Scan(&version); err != nil {
		return err
	}
	if version > schemaVersion {
		return laterSchemaError(version)
	}
	return nil
}

// transactionFunc is the body of a transaction. ctx has the transaction's timeout.
type transactionFunc func(ctx context.Context, tx *sql.Tx) error

// read runs body on one snapshot of the database. No writer blocks it.
func (s *Store) read(ctx context.Context, body transactionFunc) error {
	return s.runTransaction(ctx, readOperation, "", body)
}

// readForCaller is read for a caller's request. It leaves connections free for polls and recorders, and does not wait for
// a database that is known to hang.
func (s *Store) readForCaller(ctx context.Context, body transactionFunc) error {
	if err := s.getTimeoutError(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout) // It includes the wait for a slot.
	defer cancel()
	select {
	case s.callerSlots <- struct{}{}:
		defer func() { <-s.callerSlots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := s.runTransaction(ctx, readOperation, s.beginCallerRead, body)
	if err != nil && !errors.Is(err, ErrCursorExpired) && !errors.Is(ctx.Err(), context.Canceled) {
		s.readErrorLog.Do(func() { s.options.Logger.Warn("a read of history failed", "error", err) })
	}
	return err
}

// getTimeoutError returns the last poll's error if that was a timeout.
func (s *Store) getTimeoutError() error {
	h := &s.headSet
	h.mu.Lock()
	defer h.mu.Unlock()
	if errors.Is(h.err, context.DeadlineExceeded) {
		return h.err
	}
	return nil
}

// write commits what body writes, unless it returns an error.
func (s *Store) write(ctx context.Context, body transactionFunc) error {
	return s.runTransaction(ctx, writeOperation, s.beginWrite, body)
}

// runTransaction executes firstStatement, unless it is "", and then body.
func (s *Store) runTransaction(callerCtx context.Context, op operation, firstStatement string, body transactionFunc) (err error) {
	db, options, timeout := s.reader, &s.readOptions, readTimeout
	if op == writeOperation {
		db, options, timeout = s.writer, nil, writeTimeout
	}
	ctx, cancel := context.WithTimeout(callerCtx, timeout)
	defer cancel()
	defer func() {
		if errors.Is(callerCtx.Err(), context.Canceled) || errors.Is(err, ErrConflict) || errors.Is(err, ErrOlderFetch) || errors.Is(err, ErrCursorExpired) {
			return // These say nothing of the database's health.
		}
		if err != nil && ctx.Err() != nil { // The drivers report a timeout in several ways.
			err = fmt.Errorf("no response within the timeout: %w", ctx.Err())
		}
		if err != nil && !errors.Is(err, ErrUnusable) {
			err = fmt.Errorf("database %s: %w", s.name, err)
		}
		s.availability.countTransaction(op, err)
		if op == writeOperation {
			s.availability.recordResult(op, err)
		}
	}()

	if err := s.Connect(ctx); err != nil {
		return err
	}
	tx, err := db.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if firstStatement != "" {
		if _, err := tx.ExecContext(ctx, firstStatement); err != nil {
			return err
		}
	}
	if err := body(ctx, tx); err != nil {
		return err
	}
	return tx.Commit()
}
