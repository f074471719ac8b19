package engine

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"switchboard/graph"
)

func TestEachRoundIsOneBatch(t *testing.T) {
	ctx, s := newStore(1, 0)
	p := plan(t, newFixtureEngine(highLimits), `{
		grid(key: 0) { a: friend(key: 1) { name } b: friend(key: 2) { name } requiredSize(key: 10) }
	}`, nil)
	respond(ctx, p, s, 0)
	if diff := cmp.Diff([][]int{{0}, {1, 2, 10, 11}}, s.batches); diff != "" {
		t.Error(diff)
	}
}

func TestSlowReadDelaysOnlyItsSubtree(t *testing.T) {
	ctx, s := newStore(1, 0)
	s.slow = 1
	p := plan(t, newFixtureEngine(highLimits), `{
		slow: box(key: 1) { friend(key: 5) { name } }
		quick: box(key: 2) { friend(key: 3) { friend(key: 4) { name } } }
	}`, nil)
	respond(ctx, p, s, 0)
	if diff := cmp.Diff([][]int{{1, 2}, {3}, {4}, {5}}, s.batches); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(map[int]int{1: 1, 2: 1, 3: 1, 4: 1, 5: 1}, s.finished); diff != "" {
		t.Errorf("a finished field ran again:\n%s", diff)
	}
}

func TestMutationFieldsRunSerially(t *testing.T) {
	ctx, s := newStore(1, 0)
	p := plan(t, newFixtureEngine(highLimits), `mutation { a: bump(key: 1) { query { box(key: 2) { size } } } b: bump(key: 3) { count } }`, nil)
	r := respond(ctx, p, s, 0)
	if expected := `{"data":{"a":{"query":{"box":{"size":2}}},"b":{"count":2}}}`; string(r.Body) != expected || !slices.EqualFunc(s.batches, [][]int{{1}, {2}, {3}}, slices.Equal) {
		t.Errorf("got %s in the batches %v", r.Body, s.batches)
	}
}

func TestLiveExecutesTheQueryForEachEvent(t *testing.T) {
	p := plan(t, newFixtureEngine(highLimits), `subscription {
		live { __typename box(key: 1) { ... @defer { size } } echo(range: {low: 1}) __type(name: "Box") { kind } }
	}`, nil)
	for bumps := range 2 {
		ctx, s := newStore(1, 0)
		s.bumps = bumps
		expected := fmt.Sprintf(`{"data":{"live":{"__typename":"Query","box":{"size":1},`+
			`"echo":"[{\"low\":1,\"high\":10,\"color\":\"RED\"},1.5,null,%d]","__type":{"kind":"OBJECT"}}}}`, bumps)
		if r := respond(ctx, p, s, 0); string(r.Body) != expected {
			t.Errorf("got %s", r.Body)
		}
	}
}

func TestPanicBecomesAnErrorWithoutDetails(t *testing.T) {
	ctx, s := newStore(1, 0)
	r := respond(ctx, plan(t, newFixtureEngine(highLimits), `{ box(key: 99) { name } }`, nil), s, 0)
	if r.HasData || r.Errors[0].Extensions.Code != graph.CodeInternal || strings.Contains(string(r.Body), "SECRET") {
		t.Errorf("got %s", r.Body)
	}
}

// gqlgen is no reference here: it leaves a null where the schema allows none.
func TestScalarThatFailsNullsItsParent(t *testing.T) {
	ctx, s := newStore(1, 0)
	r := respond(ctx, plan(t, newFixtureEngine(highLimits), `{ box(key: 89) { size requiredStamp } __typename }`, nil), s, 0)
	expected := `{"data":{"box":null,"__typename":"Query"},"errors":[{"message":"Unreadable.",` +
		`"locations":[{"line":1,"column":23}],"path":["box","requiredStamp"],"extensions":{"code":"UPSTREAM_INVALID"}}]}`
	if string(r.Body) != expected {
		t.Errorf("got %s", r.Body)
	}
	r = respond(ctx, plan(t, newFixtureEngine(highLimits), `{ box(key: 89) { weight } }`, nil), s, 0)
	if !strings.HasPrefix(string(r.Body), `{"data":{"box":null},"errors"`) {
		t.Errorf("got %s for a Float that is not a number", r.Body)
	}
}

func TestInputs(t *testing.T) {
	const query = `query($range: Range!, $scale: Float) { echo(range: $range, scale: $scale) }`
	for variables, expected := range map[string]string{
		`{"range": {"low": 1}}`:                      `[{\"low\":1,\"high\":10,\"color\":\"RED\"},1.5,null,0]`,
		`{"range": {"low": 0.5}, "scale": 2.5e1}`:    `[{\"low\":0.5,\"high\":10,\"color\":\"RED\"},25,null,0]`,
		`{"range": {"low": 1}, "scale": null}`:       `[{\"low\":1,\"high\":10,\"color\":\"RED\"},null,null,0]`,
		`{"range": {"high": 1}}`:                     `$range.low is missing`,
		`{"range": {"low": 1, "inner": {}}}`:         `$range.inner.low is missing`,
		`{"range": {"low": 1}, "scale": "2"}`:        `$scale must be a finite number`,
		`{"range": {"low": 1, "color": null}}`:       `$range.color is null`,
		`{"range": {"low": 1}, "scale": 1e99999999}`: `$scale must be`,
	} {
		var given map[string]any
		decoder := json.NewDecoder(strings.NewReader(variables))
		decoder.UseNumber()
		if err := decoder.Decode(&given); err != nil {
			t.Fatal(err)
		}
		p, errs := tryPlan(newFixtureEngine(highLimits), query, given)
		got := AppendErrors(nil, errs)
		if errs == nil {
			ctx, s := newStore(1, 1)
			got = respond(ctx, p, s, 0).Body
		}
		if !strings.Contains(string(got), expected) {
			t.Errorf("%s gave %s, expected %s", variables, got, expected)
		}
	}
}

func TestLoneSurrogateIsRejected(t *testing.T) {
	for text, valid := range map[string]bool{`\ud83d`: false, `\uDE00 `: false, `\ud83d\ude00`: true, `\uFFFD`: true, "\uFFFD": true} {
		if _, errs := tryPlan(newFixtureEngine(highLimits), `{ echo(range: {low: 1, tags: "`+text+`"}) }`, nil); (errs == nil) != valid {
			t.Errorf("%s: %v", text, errs)
		}
	}
}

func TestSyntaxErrorNamesItsCause(t *testing.T) {
	for value, expected := range map[string]string{
		`'one'`:       "single quote",
		`"one`:        "Unterminated string",
		`"C:\Users"`:  "escape sequence",
		`“one”`:       "U+201C",
		"\"é\"\u00a0": "U+00A0",
		`01`:          "Invalid number",
	} {
		_, errs := tryPlan(newFixtureEngine(highLimits), `{ echo(range: {low: 1, tags: `+value+`}) }`, nil)
		if len(errs) != 1 || errs[0].Extensions.Code != graph.CodeParseFailed || len(errs[0].Locations) != 1 || !strings.Contains(errs[0].Message, expected) {
			t.Errorf("%s: got %s, expected a located syntax error with %q", value, AppendErrors(nil, errs), expected)
		}
	}
}
