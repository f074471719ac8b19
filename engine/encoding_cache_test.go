package engine

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"weak"

	"switchboard/engine/internal/fixture"
	"switchboard/graph/binding"
)

// listEngine is a fixture engine whose `things` returns items.
type listEngine struct {
	*Engine
	items        []fixture.Thing
	encodedCount int // Balls that the writer has encoded instead of copying
}

func newListEngine(cacheBytes int, items []fixture.Thing) *listEngine {
	e := &listEngine{Engine: New(fixture.Bind(fixtureRoot{}), highLimits), items: items}
	e.EnableEncodingCache(cacheBytes, []string{"Box", "Ball"})
	things := e.objects["Query"].Fields["things"]
	things.Resolver = func(map[string]any) (binding.Resolve, error) {
		return func(context.Context, any) (any, error) { return &e.items, nil }, nil
	}
	e.objects["Query"].Fields["things"] = things
	ball := e.objects["Ball"]
	appendLeaves := ball.AppendLeaves
	ball.AppendLeaves = func(out []byte, object any, leaves []binding.Leaf) []byte {
		e.encodedCount++
		return appendLeaves(out, object, leaves)
	}
	e.objects["Ball"] = ball
	return e
}

// checkNames executes a new plan that selects each item's name as alias. It returns how many items were encoded.
func (e *listEngine) checkNames(t *testing.T, alias string) (encodedCount int) {
	t.Helper()
	var objects []string
	for _, item := range e.items {
		objects = append(objects, fmt.Sprintf(`{%q:%q}`, alias, item.(*fixture.Ball).Name))
	}
	e.encodedCount = 0
	p := plan(t, e.Engine, `{ things(key: 0) { ... on Ball { `+alias+`: name } } }`, nil)
	if got, expected := string(respond(t.Context(), p, nil, 1<<18).Body), `{"data":{"things":[`+strings.Join(objects, ",")+`]}}`; got != expected {
		t.Fatalf("got %s, expected %s", got, expected)
	}
	return e.encodedCount
}

func newBalls(count int, prefix string) (balls []fixture.Thing) {
	for i := range count {
		balls = append(balls, &fixture.Ball{Name: fmt.Sprint(prefix, i)})
	}
	return balls
}

func TestSimilarListsShareEncodings(t *testing.T) {
	e := newListEngine(16<<20, newBalls(2000, "shared"))
	for range 5 {
		e.checkNames(t, "name")
	}
	e.items = append(newBalls(1, "inserted"), e.items...)
	e.items[1000] = &fixture.Ball{Name: "replaced"}
	if count := e.checkNames(t, "name"); count > 400 {
		t.Errorf("encoded %d of 2,001 items, of which 2 are new", count)
	}
}

func TestUnrepeatedSelectionsStoreNothing(t *testing.T) {
	e := newListEngine(1<<20, newBalls(100, "ball"))
	for i := range 100 {
		e.checkNames(t, fmt.Sprint("alias", i))
	}
	if size := e.EncodingCacheSize(); size != 0 {
		t.Errorf("the cache has %d bytes", size)
	}
}

func TestEncodingCacheEvictsToStayWithinItsSize(t *testing.T) {
	const maxBytes = 256 << 10
	e := newListEngine(maxBytes, newBalls(100, strings.Repeat("long", 25)))
	for i := range 50 {
		var count int
		for range 12 {
			count = e.checkNames(t, fmt.Sprint("alias", i))
		}
		if size := e.EncodingCacheSize(); size > maxBytes || count == len(e.items) {
			t.Fatalf("selection %d: the cache has %d bytes, and %d items were encoded again", i, size, count)
		}
	}
}

func TestEncodingsNeitherRetainNorOutliveTheirModels(t *testing.T) {
	e := newListEngine(1<<20, nil)
	for generation := range 20 { // Later generations reuse the addresses of earlier ones.
		e.items = newBalls(200, fmt.Sprint(generation, "-"))
		for range 3 {
			e.checkNames(t, "name")
		}
		model := weak.Make(e.items[100].(*fixture.Ball))
		e.items = nil
		if runtime.GC(); model.Value() != nil || e.EncodingCacheSize() == 0 {
			t.Fatalf("generation %d: the model is %v, and the cache has %d bytes", generation, model.Value(), e.EncodingCacheSize())
		}
	}
}
