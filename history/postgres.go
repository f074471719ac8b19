package history

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

const postgresWriterCount = 2

// errInvalidPostgresURL replaces the parsers' errors, which can quote parts of a password.
var errInvalidPostgresURL = errors.New("expected postgres://USER:PASSWORD@HOST:PORT/DATABASE?PARAMETERS, " +
	"with valid parameters, readable certificate files, and any of @ / ? # % in the password or parameters percent-encoded")

func newPostgresBackend(rawURL string) (backend, error) {
	// An @ after the host is the end of a password with an unescaped delimiter, whose parts would be logged as host and database.
	parsed, err := url.Parse(rawURL)
	if err != nil || parsed.Opaque != "" || strings.Contains(parsed.EscapedPath()+parsed.RawQuery+parsed.Fragment, "@") {
		return backend{}, errInvalidPostgresURL
	}
	config, err := pgx.ParseConfig(rawURL)
	if err != nil {
		return backend{}, errInvalidPostgresURL
	}
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 60), lock.WithUnlockTimeout(1, 1))
	if err != nil {
		return backend{}, err
	}
	reader, writer := openPostgres(config, readerCount), openPostgres(config, postgresWriterCount)
	return backend{
		name:   "postgres://" + net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))) + "/" + config.Database,
		reader: reader, writer: writer,
		dialect: goose.DialectPostgres, directory: "postgres", gooseOptions: []goose.ProviderOption{goose.WithSessionLocker(timeoutLocker{locker})},
		readOptions: sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead},
		open: func(ctx context.Context) error {
			return checkVersion(ctx, writer, `SELECT to_regclass($1) IS NOT NULL`)
		},
		// The server's administrator can fix any other error while the gateway runs.
		isPermanent: func(error) bool { return false },
		// The server releases the locks of a replica that is frozen or partitioned.
		beginWrite: fmt.Sprintf(`SET LOCAL idle_in_transaction_session_timeout = %d`, readTimeout.Milliseconds()),
		// The queries are written for ordered index scans. Statistics that are missing or skewed must not change their plans.
		beginCallerRead: `SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off`,
		encodeList:      func(slice any) any { return slice },
		inList:          `= ANY($%d)`,
		inMergedRanges: `= ANY(ARRAY(SELECT DISTINCT sequence
			FROM unnest($1::integer[]) sources(value), unnest($2::bigint[]) terms(value), unnest($3::text[]) kinds(value), LATERAL (%s) matches %s))`,
		close: func() { _, _ = reader.Close(), writer.Close() },
	}, nil
}

// timeoutLocker limits the release of the migration lock to readTimeout, because goose calls it with a context that has no deadline.
type timeoutLocker struct{ lock.SessionLocker }

func (l timeoutLocker) SessionUnlock(ctx context.Context, conn *sql.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return l.SessionLocker.SessionUnlock(ctx, conn)
}

func openPostgres(config *pgx.ConnConfig, connectionCount int) *sql.DB {
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(connectionCount)
	db.SetMaxIdleConns(connectionCount)
	db.SetConnMaxLifetime(10 * time.Minute) // After a failover, the host name may resolve to another server.
	return db
}
