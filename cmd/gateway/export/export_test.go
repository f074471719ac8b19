package export_test

import (
	"context"
	"encoding/csv"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"switchboard/cmd/gateway/export"
)

var errNoResponse = errors.New("no response")

// fakeFetcher returns its responses in order, and then errNoResponse. It records each request's variables as JSON.
type fakeFetcher struct{ responses, variables []string }

func (f *fakeFetcher) Fetch(_ context.Context, _ string, variables map[string]any, result any) error {
	encoded, _ := json.Marshal(variables, json.Deterministic(true))
	if f.variables = append(f.variables, string(encoded)); len(f.variables) > len(f.responses) {
		return errNoResponse
	}
	return json.Unmarshal([]byte(f.responses[len(f.variables)-1]), result)
}

// formatPage returns a page of connections with these names, which are also their keys. endCursor is "" on the last page.
func formatPage(totalCount int, endCursor string, names ...string) string {
	var nodes []map[string]string
	for _, name := range names {
		nodes = append(nodes, map[string]string{"name": name, "key": name})
	}
	encoded, _ := json.Marshal(nodes)
	return fmt.Sprintf(`{"page":{"totalCount":%d,"pageInfo":{"hasNextPage":%t,"endCursor":%q},"nodes":%s}}`, totalCount, endCursor != "", endCursor, encoded)
}

func runExport(t *testing.T, options export.Options, responses ...string) (string, error) {
	var stdout strings.Builder
	options.Stdout = &stdout
	err := export.Run(t.Context(), &fakeFetcher{responses: responses}, options)
	return stdout.String(), err
}

func TestCSVCellsStayText(t *testing.T) {
	for name, expected := range map[string]string{
		`=HYPERLINK("x","y")`: `'=HYPERLINK("x","y")`, "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "＝1": "'＝1",
		" =1": " '=1", "\t=1": "\t'=1", "\u200b=1": "\u200b'=1", "a;=1": "a;'=1", `a;"=1`: `a;"'=1`, "a\n=1": "a\n'=1",
		"Zoë, 東京": "Zoë, 東京", "a=b-c@example.com": "a=b-c@example.com",
	} {
		output, err := runExport(t, export.Options{Table: "connections", Format: "csv"}, formatPage(1, "", name))
		text, hasBOM := strings.CutPrefix(output, "\uFEFF")
		records, parseErr := csv.NewReader(strings.NewReader(text)).ReadAll()
		if err != nil || parseErr != nil || !hasBOM || len(records) != 2 || records[1][2] != expected {
			t.Errorf("%q: got %q and the errors %v, %v; expected the cell %q", name, output, err, parseErr, expected)
		}
		output, _ = runExport(t, export.Options{Table: "connections", Format: "jsonl"}, formatPage(1, "", name))
		var row map[string]any
		if err := json.Unmarshal([]byte(output), &row); err != nil || row["name"] != name {
			t.Errorf("%q: got the JSON line %q", name, output)
		}
	}
}

func TestOutputIsCompleteOrUnchanged(t *testing.T) {
	for name, c := range map[string]struct {
		secondPage []string
		expected   error
	}{
		"complete":        {[]string{formatPage(3, "", "a")}, nil},
		"a failed page":   {nil, errNoResponse},
		"a repeated node": {[]string{formatPage(3, "", "b")}, export.ErrIncomplete},
		"a skipped node":  {[]string{formatPage(4, "", "a")}, export.ErrIncomplete},
	} {
		t.Run(name, func(t *testing.T) {
			directory := t.TempDir()
			path, link := filepath.Join(directory, "review.csv"), filepath.Join(directory, "latest.csv")
			if err := errors.Join(os.WriteFile(path, []byte("previous"), 0o600), os.Chmod(path, 0o640), os.Symlink(path, link)); err != nil {
				t.Fatal(err)
			}
			responses := append([]string{formatPage(3, "cursor", "c", "b")}, c.secondPage...)
			stdout, _ := runExport(t, export.Options{Table: "connections", Format: "csv"}, responses...)
			_, err := runExport(t, export.Options{Table: "connections", Format: "csv", Output: link}, responses...)
			content, _ := os.ReadFile(path)
			info, _ := os.Stat(path)
			entries, _ := os.ReadDir(directory)
			if !errors.Is(err, c.expected) || len(entries) != 2 || info.Mode() != 0o640 {
				t.Fatalf("got the error %v, the files %v and the mode %v", err, entries, info.Mode())
			}
			if c.expected != nil && (string(content) != "previous" || stdout != "") {
				t.Errorf("a failed export wrote %q and %q", content, stdout)
			}
			const padding = ",,,,,,,,,,,,,,\n"
			if c.expected == nil && (string(content) != stdout || !strings.HasSuffix(stdout, ",,a,a"+padding+",,b,b"+padding+",,c,c"+padding)) {
				t.Errorf("got %q and %q", content, stdout)
			}
		})
	}
}

func TestLargeWorkspaceIsSurveyedInBatches(t *testing.T) {
	const reasons = `{"organization":{"reasons":[{"id":"a"},{"id":"b"},{"id":"c"}],"services":{"totalCount":10000}}}`
	fetcher := &fakeFetcher{responses: []string{reasons, `{"organization":{"page":{}}}`, `{"organization":{"page":{}}}`}}
	err := export.Run(t.Context(), fetcher, export.Options{Table: "settings", Format: "jsonl", Stdout: new(strings.Builder), MaxAge: new(time.Minute)})
	expected := []string{`{}`, `{"after":null,"first":1000,"maxAge":60,"reasonIds":["a","b"]}`, `{"after":null,"first":1000,"maxAge":60,"reasonIds":["c"]}`}
	if diff := cmp.Diff(expected, fetcher.variables); err != nil || diff != "" {
		t.Errorf("got the error %v and the variables (-expected +got):\n%s", err, diff)
	}
	if _, err := runExport(t, export.Options{Table: "health"}, reasons, `{"_entities":[{"id":"a"},null]}`); !errors.Is(err, export.ErrIncomplete) {
		t.Errorf("a deleted Reason gave the error %v", err)
	}
}

func TestRowsAreSortedByText(t *testing.T) {
	const response = `{"page":{"totalCount":5,"nodes":[{"key":"4","name":"A"},{"key":"3","name":"\u003c"},{"key":"1","name":null},{"key":"5","name":"z"},{"key":"2","name":"\""}]}}`
	output, err := runExport(t, export.Options{Table: "connections", Format: "csv"}, response)
	records, _ := csv.NewReader(strings.NewReader(output)).ReadAll()
	var keys string
	for _, record := range records {
		keys += record[3]
	}
	if err != nil || keys != "key12345" {
		t.Errorf("got %q and the error %v", output, err)
	}
}

func TestEventsMustCoverTheRequestedRange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now().UTC()
		subtractHours := func(hours time.Duration) *time.Time { return new(now.Add(-hours * time.Hour)) }
		times := fmt.Sprintf(`"recordedSince":%q,"lastObservedAt":%q`, subtractHours(10).Format(time.RFC3339), subtractHours(2).Format(time.RFC3339))
		responses := []string{`{"events":{"recordedSince":null}}`, `{"events":{` + times + `}}`, `{"page":{` + times + `,"nodes":[
			{"id":"e1","changes":[{"field":"mode","before":null,"after":"SHARED"}],"affectedReasons":[{"name":"A","own":true},{"name":"B","own":false}]},
			{"id":"e2","changes":[],"affectedReasons":[]}, {"id":"e3","changes":[],"affectedReasons":null}]}}`}
		const rows = `e1,,,,,,,,"mode: null -> ""SHARED""","A (own), B"` + "\ne2,,,,,,,,,none\ne3,,,,,,,,,\n"
		for _, c := range []struct {
			export.Options
			expectedError string
		}{
			{export.Options{Since: subtractHours(10), Until: subtractHours(2)}, ""},
			{export.Options{MaxAge: new(3 * time.Hour)}, ""},
			{export.Options{}, "--max-age"},
			{export.Options{Since: subtractHours(-1), MaxAge: new(3 * time.Hour)}, "in the future"},
			{export.Options{Since: subtractHours(11), Until: subtractHours(2)}, "the history starts"},
			{export.Options{Until: subtractHours(11)}, "the history starts"},
			{export.Options{Until: subtractHours(1)}, "earlier --until"},
		} {
			c.Table, c.Format, c.BaselineTimeout = "events", "csv", time.Minute
			output, err := runExport(t, c.Options, responses...)
			if c.expectedError == "" && (err != nil || !strings.HasSuffix(output, rows)) ||
				c.expectedError != "" && (!errors.Is(err, export.ErrIncomplete) || !strings.Contains(err.Error(), c.expectedError) || output != "") {
				t.Errorf("%+v: got %q and the error %v", c, output, err)
			}
		}
	})
}

type tooCostlyError struct{ error }

func (tooCostlyError) IsTooCostly() bool { return true }

// limitedFetcher returns tooCostlyError if $first exceeds maxPageSize.
type limitedFetcher struct {
	fakeFetcher
	maxPageSize int
}

func (f *limitedFetcher) Fetch(ctx context.Context, document string, variables map[string]any, result any) error {
	if first, _ := variables["first"].(int); first > f.maxPageSize {
		return tooCostlyError{errNoResponse}
	}
	return f.fakeFetcher.Fetch(ctx, document, variables, result)
}

func TestPageSizeIsHalvedAfterTooCostly(t *testing.T) {
	for maxPageSize, expectedRowCount := range map[int]int{300: 2, 1: 2, 0: 0} {
		var stdout strings.Builder
		fetcher := &limitedFetcher{fakeFetcher{responses: []string{formatPage(2, "a", "a"), formatPage(2, "", "b")}}, maxPageSize}
		err := export.Run(t.Context(), fetcher, export.Options{Table: "connections", Format: "jsonl", Stdout: &stdout})
		if strings.Count(stdout.String(), "\n") != expectedRowCount || (err != nil) != (expectedRowCount == 0) {
			t.Errorf("maxPageSize %d: got %q and the error %v, expected %d rows", maxPageSize, stdout.String(), err, expectedRowCount)
		}
	}
}
