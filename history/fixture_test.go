package history_test

import (
	"encoding/json/jsontext"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/databasetest"
)

var shouldUpdate = flag.Bool("update", false, "write the fixtures of the present schema version, if they do not exist")

var (
	fixtureSubjects = map[string]history.Subject{
		"reason:linear:c1":   {State: jsontext.Value(`{"name":"Linear"}`), Status: graph.ConnectionStatusNeedsAttention, StatusSince: addSeconds(60)},
		"settings:r1:linear": {State: jsontext.Value(`{"mode":"SHARED"}`)},
	}
	fixtureEvents = []history.Event{{
		Provider: graph.ProviderReason, Kind: graph.EventKindConnectionBroken, ObservedAt: addSeconds(60), PreviousObservedAt: addSeconds(30),
		SubjectKey: "reason:linear:c1", SubjectName: "Linéar", ServiceID: "linear",
		Changes:         []history.FieldChange{{Field: "status", Before: jsontext.Value(`"CONNECTED"`), After: jsontext.Value(`"NEEDS_ATTENTION"`)}},
		AffectedReasons: []history.AffectedReason{{ReasonID: "r1", Name: "Triage", Own: true}},
	}, {
		Provider: graph.ProviderReason, Kind: graph.EventKindSettingsChanged, ObservedAt: addSeconds(60),
		SubjectKey: "settings:r1:linear", SubjectName: "Triage", ServiceID: "linear", ReasonID: "r1",
	}}
)

func writeFixture(t *testing.T, url string) {
	store := openStore(t, url, history.Options{})
	defer store.Close()
	source := readSource(t, store, newReasonKey("production"))
	commit(t, store, source, history.Change{FetchedAt: startTime, State: jsontext.Value(`{}`)})
	commit(t, store, source, history.Change{FetchedAt: addSeconds(60), Subjects: fixtureSubjects, Events: fixtureEvents})
	readFixtureWebhook(t, store)
}

// readFixtureWebhook returns the webhook, which it creates in a fixture of version 1.
func readFixtureWebhook(t *testing.T, store *history.Store) history.Webhook {
	webhook, err := store.ReadWebhook(t.Context(), history.WebhookKey{Account: "production", Name: "chat"}, startTime)
	requireNoError(t, err)
	return webhook
}

// checkFixture requires what writeFixture wrote, through each index, and then appends to the log and adds an account.
func checkFixture(t *testing.T, url string) {
	store := openStore(t, url, history.Options{})
	defer store.Close()
	source := readSource(t, store, newReasonKey("production"))
	expectEqual(t, "the source", source, &history.Source{
		SourceKey: source.SourceKey, Version: source.Version, FetchedAt: addSeconds(60), BaselineAt: startTime, State: jsontext.Value(`{}`), Subjects: fixtureSubjects,
	})
	pending := readPage(t, store, "production", history.Query{After: readFixtureWebhook(t, store).Cursor, Limit: 10, OldestFirst: true}).Events
	expectEqual(t, "the webhook's pending events", len(pending), len(fixtureEvents))
	var last history.Cursor
	for _, filter := range []history.Filter{{}, {SubjectKeys: []string{"reason:linear:c1", "settings:r1:linear"}, ServiceIDs: []string{"linear"}, ReasonIDs: []string{"r1"}}} {
		events := readPage(t, store, "production", history.Query{Filter: filter, Limit: 10, OldestFirst: true}).Events
		for i := range events {
			last, events[i].Cursor = events[i].Cursor, history.Cursor{}
		}
		expectEqual(t, "the events", events, fixtureEvents)
	}
	commit(t, store, source, history.Change{Events: fixtureEvents[:1]})
	expectEqual(t, "the new events", len(readPage(t, store, "production", history.Query{After: last, Limit: 10, OldestFirst: true}).Events), 1)
	commit(t, store, readSource(t, store, newReasonKey("staging")), history.Change{FetchedAt: startTime})
}

// runShell runs script in directory, with PostgreSQL's own programs first on PATH.
func runShell(t *testing.T, database databasetest.Database, directory, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = directory, append(os.Environ(), "GATEWAY_DATABASE_URL="+database.URL)
	if path, err := databasetest.FindPostgresProgram("pg_dump"); err == nil {
		cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(path)+":"+os.Getenv("PATH"))
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// TestFixtures opens a database of each released schema version. A fixture is never replaced.
func TestFixtures(t *testing.T) {
	t.Parallel()
	migrations, err := filepath.Glob("migrations/sqlite/*.sql")
	requireNoError(t, err)
	for i, migration := range migrations {
		version, _, _ := strings.Cut(filepath.Base(migration), "_")
		t.Run(version, func(t *testing.T) {
			databasetest.ForEach(t, func(t *testing.T, database databasetest.Database) {
				path, isSQLite := strings.CutPrefix(database.URL, "sqlite:")
				fixture := "testdata/" + version + map[bool]string{true: ".db", false: ".sql"}[isSQLite]
				content, err := os.ReadFile(fixture)
				switch {
				case err != nil && *shouldUpdate && i == len(migrations)-1 && isSQLite:
					writeFixture(t, "sqlite:"+fixture)
					t.Skip("wrote", fixture)
				case err != nil && *shouldUpdate && i == len(migrations)-1:
					writeFixture(t, database.URL)
					runShell(t, database, ".", `pg_dump --inserts --no-owner "$GATEWAY_DATABASE_URL" | grep -v '^\(--\|\\\|SET \|$\)' >`+fixture)
					t.Skip("wrote", fixture)
				case err != nil:
					t.Fatal(err)
				case isSQLite:
					requireNoError(t, os.WriteFile(path, content, 0o600))
				default:
					database.Execute(t, string(content))
				}
				checkFixture(t, database.URL)
			})
		})
	}
}

// TestManualsBackupRestores runs the manual's commands. The backup is taken while a Store has the database open.
func TestManualsBackupRestores(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../docs/history.md")
	requireNoError(t, err)
	findScript := func(word string) string {
		return regexp.MustCompile("```sh\r?\n(.*" + word + ".*?)\r?\n```").FindStringSubmatch(string(manual))[1]
	}
	databasetest.ForEach(t, func(t *testing.T, database databasetest.Database) {
		directory, backup, restore := t.TempDir(), findScript("pg_dump"), findScript("pg_restore")
		if database.Server == nil {
			child.SkipUnlessInstalled(t, "sqlite3")
			database.URL, backup, restore = "sqlite:"+filepath.Join(directory, "switchboard.db"), findScript("sqlite3"), findScript("cp backup.db")
		}
		store := openStore(t, database.URL, history.Options{})
		requireNoError(t, store.Connect(t.Context()))
		writeFixture(t, database.URL)
		runShell(t, database, directory, backup)
		commit(t, store, readSource(t, store, newReasonKey("production")), history.Change{Events: fixtureEvents})
		store.Close()
		runShell(t, database, directory, restore)
		checkFixture(t, database.URL)
	})
}
