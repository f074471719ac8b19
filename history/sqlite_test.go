package history_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/testutil/databasetest"
)

func TestSQLiteFilesArePrivate(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "a b?#%.db")
	for _, description := range []string{"new", "restored with a wider mode"} {
		store := openStore(t, "sqlite:"+path, history.Options{})
		commit(t, store, readSource(t, store, newReasonKey("a")), history.Change{FetchedAt: startTime})
		for _, suffix := range []string{"", "-wal", "-shm"} {
			info, err := os.Stat(path + suffix)
			requireNoError(t, err)
			expectEqual(t, description+": the mode of "+info.Name(), info.Mode(), fs.FileMode(0o600))
		}
		store.Close()
		requireNoError(t, os.Chmod(path, 0o644))
	}
}

func TestFullDatabaseServesReadsAndLosesNoEvent(t *testing.T) {
	t.Parallel()
	store := openStore(t, databasetest.NewSQLite(t).URL, history.Options{})
	source := readSource(t, store, newReasonKey("a"))
	newChange := func(name string) history.Change {
		return history.Change{Events: []history.Event{{Kind: graph.EventKindReasonAdded, ObservedAt: startTime, SubjectName: name}}}
	}
	readNames := func() []string {
		return listNames(readPage(t, store, "a", history.Query{Limit: 10, OldestFirst: true}).Events)
	}
	commit(t, store, source, newChange("first"))

	longName := strings.Repeat("a", 20_000)
	requireNoError(t, store.SetMaxPageCount(1)) // SQLite raises it to the present size.
	for range 2 {
		if err := store.Commit(t.Context(), source, newChange(longName)); err == nil || errors.Is(err, history.ErrUnusable) || !strings.Contains(err.Error(), "full") {
			t.Fatalf("Commit: %v, expected a temporary error that says the database is full", err)
		}
	}
	expectEqual(t, "events while it is full", readNames(), []string{"first"})

	requireNoError(t, store.SetMaxPageCount(1000))
	commit(t, store, source, newChange(longName))
	expectEqual(t, "events afterwards", readNames(), []string{"first", longName})
}

func TestUnusableFilesAreUnchanged(t *testing.T) {
	t.Parallel()
	executeSQL := func(path, statements string) { databasetest.Database{URL: "sqlite:" + path}.Execute(t, statements) }
	for _, test := range []struct {
		create  func(path string)
		message string
	}{
		{func(path string) { requireNoError(t, os.WriteFile(path, []byte("version: 1\n"), 0o644)) }, "not a Switchboard history database"},
		{func(path string) { requireNoError(t, os.WriteFile(path, []byte("x"), 0o644)) }, "not a Switchboard history database"},
		{func(path string) { executeSQL(path, `CREATE TABLE notes (text)`) }, "not a Switchboard history database"},
		{func(path string) { executeSQL(path, `PRAGMA journal_mode = WAL; CREATE TABLE notes (text)`) }, "not a Switchboard history database"},
		{func(path string) {
			store := openStore(t, "sqlite:"+path, history.Options{})
			requireNoError(t, store.Connect(t.Context()))
			store.Close()
			executeSQL(path, `INSERT INTO history_migrations (version_id, is_applied) VALUES (999, true)`)
		}, "schema version is 999"},
	} {
		path := filepath.Join(t.TempDir(), "history.db")
		test.create(path)
		readFile := func() []any {
			content, err := os.ReadFile(path)
			requireNoError(t, err)
			info, err := os.Stat(path)
			requireNoError(t, err)
			return []any{string(content), info.Mode(), info.ModTime()}
		}
		before := readFile()
		store := openStore(t, "sqlite:"+path, history.Options{})
		err := store.Connect(t.Context())
		store.Close()
		if !errors.Is(err, history.ErrUnusable) || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), test.message) {
			t.Errorf("Connect: %v, expected ErrUnusable with the path and %q", err, test.message)
		}
		expectEqual(t, "the file", readFile(), before)
	}
}

func TestUnwritablePathsAreUnusable(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	paths := []string{directory, filepath.Join(directory, "missing", "history.db")}
	if os.Geteuid() != 0 { // Permissions do not restrict root.
		path := filepath.Join(directory, "read-only.db")
		store := openStore(t, "sqlite:"+path, history.Options{})
		requireNoError(t, store.Connect(t.Context()))
		store.Close()
		requireNoError(t, os.Chmod(path, 0o444))
		defer func() {
			info, err := os.Stat(path)
			requireNoError(t, err)
			expectEqual(t, "the mode of the read-only file", info.Mode(), fs.FileMode(0o444))
		}()
		paths = append(paths, path)
	}
	for _, path := range paths {
		if err := openStore(t, "sqlite:"+path, history.Options{}).Connect(t.Context()); !errors.Is(err, history.ErrUnusable) || !strings.Contains(err.Error(), path) {
			t.Errorf("Connect: %v, expected ErrUnusable with the path %s", err, path)
		}
	}
}
