package engine

import (
	"testing"

	"github.com/vektah/gqlparser/v2"
	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph"
)

// e2e/web compares the graph's own introspection with graphql-js. This schema has what the graph does not.
func TestIntrospectionFollowsTheSpecification(t *testing.T) {
	bindings := graph.Bind(nil)
	bindings.Syntax = gqlparser.MustLoadSchema(&ast.Source{Input: `
		interface Node { size: Size }
		interface Named implements Node { size: Size }
		enum Size { SMALL, HUGE @deprecated }
		input Choice @oneOf { weight: Float @deprecated(reason: "Gone.") }
		union Any = Query
		type Query implements Named & Node { size: Size }
	`})
	e := New(bindings, highLimits)

	for _, c := range []struct{ name, fields, expected string }{
		{"Node", "possibleTypes { name } interfaces { name } isOneOf", `{"possibleTypes":[{"name":"Query"}],"interfaces":[],"isOneOf":null}`},
		{"Any", "possibleTypes { name } fields { name } interfaces { name }", `{"possibleTypes":[{"name":"Query"}],"fields":null,"interfaces":null}`},
		{"Size", "enumValues(includeDeprecated: true) { deprecationReason }", `{"enumValues":[{"deprecationReason":null},{"deprecationReason":"No longer supported"}]}`},
		{"Choice", "a: isOneOf b: enumValues { name } inputFields(includeDeprecated: true) { deprecationReason }", `{"a":true,"b":null,"inputFields":[{"deprecationReason":"Gone."}]}`},
		{"Float", "inputFields { name } possibleTypes { name }", `{"inputFields":null,"possibleTypes":null}`},
		{"Int", "name", `null`},
	} {
		p := plan(t, e, `{ __type(name: "`+c.name+`") { ... @defer { `+c.fields+` } } }`, nil)
		if got := string(respond(t.Context(), p, nil, 0).Body); got != `{"data":{"__type":`+c.expected+"}}" {
			t.Errorf("%s: got %s, expected %s", c.name, got, c.expected)
		}
	}
}

func TestNullConditionInIntrospectionIsRefusedAsElsewhere(t *testing.T) {
	e := newFixtureEngine(highLimits)
	for _, selections := range []string{
		`{ __typename @skip(if: $v) }`,
		`{ __schema { types @include(if: $v) { name } } }`,
		`{ __schema { types { name @skip(if: true) @include(if: $v) } } }`,
		`{ __type(name: "Query") { ... @skip(if: $v) { name } } }`,
		`{ __type(name: "Query") { ...F @skip(if: $v) } } fragment F on __Type { name }`,
		`{ __type(name: "Query") { ...F } } fragment F on __Type { fields { name @skip(if: $v) } }`,
	} {
		query := "query($v: Boolean = true) " + selections
		if _, errs := tryPlan(e, query, map[string]any{"v": nil}); len(errs) != 1 || errs[0].Extensions.Code != graph.CodeBadUserInput {
			t.Errorf("%s: got %s, expected BAD_USER_INPUT", selections, AppendErrors(nil, errs))
		}
		if r := respond(t.Context(), plan(t, e, query, nil), nil, 0); r.Errors != nil {
			t.Errorf("%s, with the default: %s", selections, r.Body)
		}
	}
}
