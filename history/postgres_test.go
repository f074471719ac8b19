package history_test

import (
	"context"
	"errors"
	"testing"

	"switchboard/history"
	"switchboard/internal/testutil/databasetest"
)

func TestMigrationTimesOutIfItsUnlockHangs(t *testing.T) {
	t.Parallel()
	database := databasetest.StartPostgres(t)
	database.Execute(t, `CREATE FUNCTION public.pg_advisory_unlock(bigint) RETURNS boolean LANGUAGE sql AS 'SELECT pg_sleep(60); SELECT true'`)
	store := openStore(t, database.URL+"&search_path=public,pg_catalog", history.Options{}) // This function shadows the built-in one.
	if err := store.Connect(t.Context()); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, history.ErrUnusable) {
		t.Fatalf("Connect: %v, expected a timeout", err)
	}
	requireNoError(t, store.Connect(t.Context()))
}
