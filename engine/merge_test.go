package engine

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/vektah/gqlparser/v2"
	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
	"github.com/vektah/gqlparser/v2/validator"
)

// petSchema has what the graph lacks: objects beneath the fields of an interface and of both its types.
var petSchema = gqlparser.MustLoadSchema(&ast.Source{Input: `
	interface Pet { name: String, nick(short: Boolean): String, age: Int, friend: Pet, rival: Pet }
	type Cat implements Pet { name: String, nick(short: Boolean): String, age: Int, friend: Pet, rival: Pet }
	type Dog implements Pet { name: String, nick(short: Boolean): String, age: Int, friend: Pet, rival: Pet }
	type Query { pet: Pet }
`})

func TestMergingAgreesWithComparingEveryPair(t *testing.T) {
	valid := 0
	const seeds = 3000
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 0))
		oneOf := func(scope ...string) string { return scope[random.IntN(len(scope))] }
		var fragments []string
		var selection func(depth int) string
		selection = func(depth int) string {
			field := oneOf("a: name", "a: name", "a: nick", "a: nick(short: true)", "a: age", "name")
			if depth > 0 && random.IntN(4) > 0 {
				field = oneOf("b: friend", "b: friend", "b: rival") + " { " + selection(depth-1) + " }"
			}
			field = "... on " + oneOf("Pet", "Cat", "Dog") + " { " + field + " }"
			if random.IntN(3) > 0 {
				return field
			}
			fragments = append(fragments, fmt.Sprintf("fragment F%d on Pet { %s }", len(fragments), field))
			return fmt.Sprintf("...F%d", len(fragments)-1)
		}
		query := "{ pet { " + selection(2) + " " + selection(2) + " " + selection(2) + " } }"
		query += strings.Join(fragments, " ")

		parsed, err := parser.ParseQuery(&ast.Source{Input: query})
		if err != nil {
			t.Fatal(err)
		}
		expected := validator.ValidateWithRules(petSchema, parsed, nil)
		if _, got := (&Engine{schema: petSchema, limits: highLimits}).Parse(t.Context(), query); (got == nil) != (expected == nil) {
			t.Fatalf("seed %d: %s\ngot: %v\ngqlparser: %v", seed, query, got, expected)
		}
		if expected == nil {
			valid++
		}
	}
	if valid < seeds/5 || valid > seeds*4/5 {
		t.Errorf("%d of %d are valid: the generator no longer covers both outcomes", valid, seeds)
	}
}
