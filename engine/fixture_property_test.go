package engine

import (
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"switchboard/engine/internal/fixture"
	"switchboard/graph"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // The fixture fails on purpose.
	os.Exit(m.Run())
}

func newFixtureEngine(limits Limits) *Engine {
	e := New(fixture.Bind(fixtureRoot{}), limits)
	e.EnableEncodingCache(128<<10, []string{"Box", "Ball"}) // The property tests fill it.
	return e
}

func newFixtureGenerator(seed uint64, e *Engine) *generator {
	keys := strings.Fields("0 1 2 3 4 10 11 12 13 14 20 21 22 23 24 5 6 7 8 9")
	arguments := map[string][]string{
		"echo.range": {`{low: 1}`, `{low: -0.5e3, high: null, color: GREEN}`, `{low: 0, tags: "one", inner: {low: 2.5, tags: []}}`},
		"echo.scale": {"2", "0.1", "null"},
		"echo.ids":   {`[1, "b"]`, `7`, `[]`, `null`},
	}
	for field := range strings.FieldsSeq("box requiredBox things grid bump boxes friend contents requiredSize") {
		arguments[field+".key"] = keys
	}
	return &generator{Rand: rand.New(rand.NewPCG(seed, 0)), schema: e.schema, arguments: arguments}
}

func TestFixtureAgreesWithGqlgen(t *testing.T) {
	e := newFixtureEngine(highLimits)
	var clean, partial, null int
	for seed := range uint64(1500) {
		g := newFixtureGenerator(seed, e)
		query, variables := g.generateOperation(pickKind(g))
		p := plan(t, e, query, variables)
		ctx, s := newStore(seed, 0.5)
		expected := executeWithGqlgen(t, ctx, e, query, variables, s)
		for _, warmth := range []float64{0, 0.5, 1, 0, 1} { // The later executions copy cached encodings.
			ctx, s := newStore(seed, warmth)
			if diff := cmp.Diff(expected, normalizeResponse(t, respond(ctx, p, s, pick(g, 0, 100, 1<<16)))); diff != "" {
				t.Fatalf("seed %d, warmth %v (-gqlgen +engine):\n%s\n%s\n%v", seed, warmth, diff, query, variables)
			}
		}
		switch {
		case expected.Data == "null":
			null++
		case len(expected.Errors) > 0:
			partial++
		default:
			clean++
		}
	}
	if e.EncodingCacheSize() == 0 {
		t.Error("no encoding was cached")
	}
	if min(clean, partial, null) < 50 {
		t.Errorf("%d clean, %d partial and %d null responses: the generator no longer covers each", clean, partial, null)
	}
}

// A response passes a limit equal to its size and fails a lower one, whichever reads are cached.
func TestLimitsAreExactWhetherColdOrWarm(t *testing.T) {
	e := newFixtureEngine(highLimits)
	exact := 0
	for seed := range uint64(400) {
		g := newFixtureGenerator(seed, e)
		query, variables := g.generateOperation(pickKind(g))
		run := func(fields, bytes int, warmth float64) Response {
			p := plan(t, e, query, variables)
			p.limits = &Limits{Fields: fields, Bytes: bytes}
			ctx, s := newStore(seed, warmth)
			return respond(ctx, p, s, pick(g, 0, 100, 1<<16))
		}
		whole := run(highLimits.Fields, highLimits.Bytes, 1)
		fields, bytes := countFields(normalizeResponse(t, whole).Data), len(whole.Body)
		for _, less := range [][2]int{{0, 0}, {1, 0}, {0, 1}, {g.IntN(fields + 1), 0}} {
			warm, cold := run(fields-less[0], bytes-less[1], 1), run(fields-less[0], bytes-less[1], 0)
			rejected := len(warm.Errors) == 1 && warm.Errors[0].Extensions.Code == graph.CodeTooCostly
			if rejected != (len(cold.Errors) == 1 && cold.Errors[0].Extensions.Code == graph.CodeTooCostly) || !rejected && string(cold.Body) != string(whole.Body) {
				t.Fatalf("seed %d: warm %s, cold %s", seed, warm.Body, cold.Body)
			}
			// Bytes discarded by null propagation count too, and introspection has its own limit.
			if len(whole.Errors) == 0 && fields > 0 && !strings.Contains(query, "__type(") {
				if exact++; rejected != (less != [2]int{}) {
					t.Fatalf("seed %d: with limits %v below %s, got %s", seed, less, whole.Body, warm.Body)
				}
			}
		}
	}
	if exact < 200 {
		t.Errorf("only %d clean responses", exact)
	}
}
