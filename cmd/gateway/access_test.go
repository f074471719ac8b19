package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/server/reload"
)

func TestInvalidManifestDoesNotDelayARemoval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		directory := t.TempDir()
		flags := documentFlags{OnlyDocuments: true, Documents: []string{filepath.Join(directory, "a.json"), filepath.Join(directory, "b.json")}}
		writeManifests := func(texts ...string) {
			for i, text := range texts {
				if err := os.WriteFile(flags.Documents[i], []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
		}
		writeManifests(`{"1": "{ a }", "2": "{ b }"}`, `{"3": "{ c }", "4": "{ d }"}`)
		watcher := reload.NewWatcher(nil)
		store, err := flags.watchDocuments(watcher, func(document string) error {
			return map[string]error{"invalid": errors.New("invalid")}[document]
		})
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = watcher.Run(t.Context(), nil) }()

		for _, step := range []struct{ first, second, expected string }{
			{`{"1": "{ a }", "5": "invalid"}`, `{"3": "{ c }", "4": "{ d }"}`, "134"},
			{`{"1": "{ a`, `{"3": "{ c }"}`, "13"}, // The truncated manifest keeps its entries.
			{`[]`, `{"3": "{ c }"}`, "3"},
		} {
			_, activeCtx := store.Current()
			writeManifests(step.first, step.second)
			synctest.Sleep(3 * time.Second)
			list, _ := store.Current()
			var listedIDs string
			for _, id := range []string{"1", "2", "3", "4"} {
				if _, isListed := list.LookupID(id); isListed {
					listedIDs += id
				}
			}
			if listedIDs != step.expected || !list.IsExclusive() || activeCtx.Err() == nil {
				t.Errorf("%+v: got ids %q, IsExclusive %t and context error %v", step, listedIDs, list.IsExclusive(), activeCtx.Err())
			}
		}
	})
}
