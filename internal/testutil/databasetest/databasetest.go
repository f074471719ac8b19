// Package databasetest gives tests and benchmarks an empty history database: a SQLite file, or a real PostgreSQL server.
package databasetest

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	_ "modernc.org/sqlite"             // the driver "sqlite"
)

// Database is an empty database that lasts until its test ends.
type Database struct {
	// URL is the value for --database-url.
	URL string
	// Server is nil for SQLite.
	Server *Postgres
}

// ForEach runs test as the parallel subtests "sqlite" and "postgres", each with its own Database.
func ForEach(t *testing.T, test func(t *testing.T, database Database)) {
	t.Helper()
	for name, create := range map[string]func(testing.TB) Database{"sqlite": NewSQLite, "postgres": StartPostgres} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, create(t))
		})
	}
}

// NewSQLite returns a Database whose file does not exist yet.
func NewSQLite(t testing.TB) Database {
	return Database{URL: "sqlite:" + filepath.Join(t.TempDir(), "history.db")}
}

// StartPostgres returns a Database on its own server. Without PostgreSQL it skips the test, or fails it in CI.
func StartPostgres(t testing.TB) Database {
	t.Helper()
	if _, err := FindPostgresProgram("initdb"); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	server, err := LaunchPostgres()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return Database{URL: server.URL(), Server: server}
}

// Open returns a direct connection to d, which is closed when the test ends.
func (d Database) Open(t testing.TB) *sql.DB {
	t.Helper()
	driver, source := "pgx", d.URL
	if path, isSQLite := strings.CutPrefix(d.URL, "sqlite:"); isSQLite {
		driver, source = "sqlite", path+"?_busy_timeout=30000"
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// Execute runs statements on a direct connection to d, and closes it.
func (d Database) Execute(t testing.TB, statements string) {
	t.Helper()
	db := d.Open(t)
	defer db.Close()
	if _, err := db.ExecContext(t.Context(), statements); err != nil {
		t.Fatal(err)
	}
}

// Interrupt makes every transaction of the gateway fail until restore is called. It crashes a server. In a SQLite file,
// which must have been migrated, it renames a table.
func (d Database) Interrupt(t testing.TB) (restore func()) {
	t.Helper()
	if d.Server == nil {
		d.Execute(t, `ALTER TABLE history_sources RENAME TO interrupted`)
		return func() { d.Execute(t, `ALTER TABLE interrupted RENAME TO history_sources`) }
	}
	d.Server.Stop()
	return func() {
		if err := d.Server.Start(); err != nil {
			t.Fatal(err)
		}
	}
}
