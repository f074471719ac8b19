package history

import (
	"context"
	"database/sql"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const (
	// applicationID, "SWBH" in ASCII, is in the file's header and distinguishes it from other programs' SQLite files.
	applicationID = 0x53574248

	// A transaction that writes takes the write lock when it begins, because SQLite does not wait to upgrade a read lock.
	sqliteParameters = "_busy_timeout=5000&_foreign_keys=1&_txlock=immediate"
)

var errForeignFile = errors.New("the file is not a Switchboard history database")

func newSQLiteBackend(path string) (backend, error) {
	b := backend{
		dialect: goose.DialectSQLite3, directory: "sqlite", readOptions: sql.TxOptions{ReadOnly: true}, isPermanent: isPermanentSQLiteError,
		encodeList: func(slice any) any {
			text, _ := json.Marshal(slice) // It has only integers or enum values.
			return string(text)
		},
		inList: `IN (SELECT value FROM json_each($%d))`,
		// SQLite has no LATERAL, but the argument of a table-valued function may refer to the tables before it.
		inMergedRanges: `IN (SELECT DISTINCT matches.value FROM json_each($1) sources, json_each($2) terms, json_each($3) kinds,
			json_each((SELECT json_group_array(sequence) FROM (%s))) matches %s)`,
	}
	switch path {
	case "":
		return b, errors.New("expected a path, as in sqlite:switchboard.db")
	case ":memory:":
		return newMemoryBackend(b), nil
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return b, err
	}
	b.name = path
	// The limit truncates the WAL after a large transaction. The cache, in KiB, holds the index pages that one modifies.
	b.writer = openSQLite(path, "mode=rw&_pragma=journal_size_limit(16777216)&_pragma=cache_size(-8192)&"+sqliteParameters, 1)
	b.reader = openSQLite(path, "mode=rw&_query_only=1&"+sqliteParameters, readerCount)
	b.open = func(ctx context.Context) error { return openFile(ctx, path, b.writer) }
	b.close = func() { _, _ = b.reader.Close(), b.writer.Close() }
	return b, nil
}

// newMemoryBackend completes b for a database in memory. It has one connection, because each would be a separate database.
func newMemoryBackend(b backend) backend {
	db := openSQLite("/history", "mode=memory&"+sqliteParameters, 1)
	b.name, b.reader, b.writer = "in memory", db, db
	b.open = func(context.Context) error { return nil }
	b.close = func() { _ = db.Close() }
	return b
}

func openSQLite(path, parameters string, connectionCount int) *sql.DB {
	uri := url.URL{Scheme: "file", OmitHost: true, Path: filepath.ToSlash(path), RawQuery: parameters}
	db, _ := sql.Open("sqlite", uri.String()) // It fails only for an unknown driver.
	db.SetMaxOpenConns(connectionCount)
	db.SetMaxIdleConns(connectionCount)
	return db
}

// openFile creates or checks the file at path, puts it in WAL mode, and restricts it to its owner.
//
// It opens an existing file only through SQLite, because closing any descriptor of a file releases the process's locks on it.
func openFile(ctx context.Context, path string, writer *sql.DB) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = createFile(path)
	case err != nil:
	case !info.Mode().IsRegular():
		err = errForeignFile
	case info.Size() > 0:
		err = checkFile(ctx, path)
	}
	if err != nil {
		return err
	}
	// The id is written before the change to WAL mode, so that checkFile finds it in the main file.
	// The write also detects a file or directory that is read-only, before the file's mode is changed.
	if _, err := writer.ExecContext(ctx, fmt.Sprintf(`PRAGMA application_id = %d; PRAGMA journal_mode = WAL`, applicationID)); err != nil {
		return err
	}
	return restrictPermissions(path)
}

func createFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// checkFile returns an error unless path is a history database that this release can read. It does not write to the file.
func checkFile(ctx context.Context, path string) error {
	header := openSQLite(path, "immutable=1&mode=ro", 1) // This neither creates nor recovers a journal.
	defer header.Close()
	var id int64
	err := header.QueryRowContext(ctx, `PRAGMA application_id`).Scan(&id)
	if getSQLiteCode(err) == sqlite3.SQLITE_NOTADB || err == nil && id != applicationID {
		return errForeignFile
	}
	// Any other error recurs below, unless its cause was a concurrent checkpoint, which an immutable connection does not expect.
	db := openSQLite(path, "mode=ro&"+sqliteParameters, 1)
	defer db.Close()
	return checkVersion(ctx, db, `SELECT count(*) > 0 FROM sqlite_schema WHERE name = $1`)
}

// restrictPermissions removes the access of group and others, which a restored backup may have.
// SQLite gives new WAL files the mode of the main file.
func restrictPermissions(path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	for _, name := range []string{path, path + "-wal", path + "-shm"} {
		info, err := os.Stat(name)
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			err = os.Chmod(name, info.Mode().Perm()&0o700)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// getSQLiteCode returns the primary result code in err, or 0.
func getSQLiteCode(err error) int {
	if sqliteError, ok := errors.AsType[*sqlite.Error](err); ok {
		return sqliteError.Code() & 0xff
	}
	return 0
}

func isPermanentSQLiteError(err error) bool {
	if errors.As(err, new(*fs.PathError)) {
		return !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT)
	}
	permanentCodes := []int{sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
	return errors.Is(err, errForeignFile) || slices.Contains(permanentCodes, getSQLiteCode(err))
}
