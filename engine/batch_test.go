package engine

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph"
)

func planBatch(t *testing.T, e *Engine, queries ...string) (*Plan, *graph.Error) {
	t.Helper()
	b := e.NewBatch()
	for _, query := range queries {
		var err *graph.Error
		if p, errs := tryPlan(e, query, nil); errs != nil {
			err = b.AddErrors(errs)
		} else {
			err = b.Add(p)
		}
		if err != nil {
			return nil, err
		}
	}
	return b.Plan(), nil
}

func TestBatchResultsEqualSeparateResults(t *testing.T) {
	e := newFixtureEngine(highLimits)
	for seed := range uint64(80) {
		g, b := newFixtureGenerator(seed, e), e.NewBatch()
		var expected []string
		for range 1 + g.IntN(4) {
			query, variables := g.generateOperation(ast.Query)
			p := plan(t, e, query, variables)
			ctx, s := newStore(seed, 1)
			expected = append(expected, string(respond(ctx, p, s, 0).Body))
			if err := b.Add(p); err != nil {
				t.Fatal(err)
			}
		}
		ctx, s := newStore(seed, 0.3)
		if diff := cmp.Diff("["+strings.Join(expected, ",")+"]", string(respond(ctx, b.Plan(), s, pick(g, 0, 100, 1<<16)).Body)); diff != "" {
			t.Fatalf("seed %d:\n%s", seed, diff)
		}
	}
}

func TestBatchSharesRoundsBetweenMutations(t *testing.T) {
	p, _ := planBatch(t, newFixtureEngine(highLimits),
		`{ box(key: 1) { size } }`, `{ box(key: 5) { size } }`, `mutation { bump(key: 3) { count } }`, `fragment F on Box { size }`, `{ box(key: 4) { size } }`)
	ctx, s := newStore(1, 0)
	x := p.Execute(ctx, s)
	defer x.Close()
	expected := `[{"data":{"box":{"size":1}}},{"data":{"box":{"size":5}},"extensions":{"stale":true}},{"data":{"bump":{"count":1}}},` +
		`{"errors":[{"message":"The document has no operation.","extensions":{"code":"GRAPHQL_VALIDATION_FAILED"}}]},{"data":{"box":{"size":4}}}]`
	if got := x.Write(ctx, make([]byte, 1000), staleExtension); string(got.Body) != expected || p.Kind != ast.Mutation {
		t.Errorf("got %s from a %s", got.Body, p.Kind)
	}
	if diff := cmp.Diff([][]int{{1, 5}, {3}, {4}}, s.batches); diff != "" {
		t.Error(diff)
	}
}

func TestInvalidOperationsShareTheLimitsOfTheirBatch(t *testing.T) {
	for query, limits := range map[string]struct{ tokens, selections int }{
		`subscription { live { __typename } }`:          {tokens: 15},
		`{ box(key: 1) { size }`:                        {tokens: 25},
		`{ box(key: 1) { nonsense } }`:                  {tokens: 25},
		`{ box(key: 2) { nonsense } }`:                  {selections: 4},
		`{ box(key: 1) { a: size a: name } }`:           {selections: 6},
		`query($key: Int!) { box(key: $key) { size } }`: {tokens: 45},
		`query($key: Int!) { box(key: $key) { name } }`: {selections: 4},
	} {
		tight := highLimits
		if limits.tokens > 0 {
			tight.Tokens = limits.tokens
		} else {
			tight.Selections = limits.selections
		}
		_, two := planBatch(t, newFixtureEngine(tight), query, query)
		if _, three := planBatch(t, newFixtureEngine(tight), query, query, query); two != nil || three == nil {
			t.Errorf("%s: two gave %v, and three %v", query, two, three)
		}
	}
}

func TestBatchSharesLimits(t *testing.T) {
	const query = `{ a: box(key: 1) { size } }`
	for flag, tighten := range map[string]func(*Limits){
		"max-tokens":          func(l *Limits) { l.Tokens = 26 },
		"max-aliases":         func(l *Limits) { l.Aliases = 2 },
		"max-selections":      func(l *Limits) { l.Selections = 4 },
		"max-response-fields": func(l *Limits) { l.Fields = 4 },
		"max-response-size":   func(l *Limits) { l.Bytes = 60 },
	} {
		limits := highLimits
		tighten(&limits)
		for _, queries := range [][]string{{query, query}, {query, query, query}} {
			var got string
			if p, err := planBatch(t, newFixtureEngine(limits), queries...); err != nil {
				got = err.Message
			} else {
				ctx, s := newStore(1, 0)
				got = string(respond(ctx, p, s, 0).Body)
			}
			if strings.Contains(got, flag) != (len(queries) == 3) {
				t.Errorf("%d operations under a tight --%s got %s", len(queries), flag, got)
			}
		}
	}
	const mutation = `mutation { a: bump(key: 1) { count } b: bump(key: 1) { count } }`
	if _, err := planBatch(t, newFixtureEngine(highLimits), mutation, mutation, mutation); err == nil {
		t.Error("six mutation fields were accepted")
	}
}
