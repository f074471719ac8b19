package engine

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/vektah/gqlparser/v2"
	"github.com/vektah/gqlparser/v2/ast"
)

// inputSchema has input types that the graph lacks, which no end-to-end test can reach.
var inputSchema = gqlparser.MustLoadSchema(&ast.Source{Input: `
	scalar Any
	enum Size { SMALL LARGE }
	input Box { width: Float!, size: Size! = SMALL, tags: [ID!] = 7, inner: Box }
	input Choice @oneOf { id: ID, name: String }
	type Query { f(int: Int, float: Float, id: ID, grid: [[Int]], ids: [ID!], box: Box, choice: Choice, any: Any): Int, paged(first: Int! = 5): Int }
`})

// coerceFirstField gives the coerced arguments of the first field as JSON, or else the stage that failed and its error.
func coerceFirstField(t *testing.T, query, variables string) string {
	d, errs := (&Engine{schema: inputSchema, limits: highLimits}).Parse(t.Context(), query)
	if errs != nil {
		return "document: " + errs[0].Message
	}
	var given map[string]any
	decoder := json.NewDecoder(strings.NewReader("{" + variables + "}"))
	decoder.UseNumber()
	if err := decoder.Decode(&given); err != nil {
		t.Fatal(err)
	}
	coerced, err := coerceVariables(inputSchema, d.syntax.Operations[0].VariableDefinitions, given)
	if err != nil {
		return "variables: " + err.Error()
	}
	field := d.syntax.Operations[0].SelectionSet[0].(*ast.Field)
	if coerced, err = coerceArguments(inputSchema, field.Definition.Arguments, field.Arguments, coerced); err != nil {
		return "arguments: " + err.Error()
	}
	text, _ := json.Marshal(coerced)
	return string(text)
}

func TestLiteralsAndVariablesAreCoercedAlike(t *testing.T) {
	for _, c := range []struct{ argument, literal, json, expected string }{
		{"int", `-2147483648`, `-2147483648`, `-2147483648`},
		{"int", `2147483648`, `2147483648`, " must be an integer that fits 32 bits"},
		{"int", `1.0`, `1.5`, " must be an integer"},
		{"int", `{}`, `{}`, " must be an integer"},
		{"int", `[1]`, `[1]`, " must be an integer"},
		{"float", `2`, `2`, `2`},
		{"float", `1.5e2`, `150.0`, `150`},
		{"float", `1e999`, `1e999`, " must be a finite number"},
		{"float", `"1"`, `"1"`, " must be a finite number"},
		{"id", `12345678901234567890123`, `12345678901234567890123`, `"12345678901234567890123"`},
		{"id", `70`, `7e1`, `"70"`},
		{"id", `7.0`, `7.5`, " must be a string"},
		{"id", `SMALL`, `true`, " must be a string"},
		{"grid", `1`, `1`, `[[1]]`},
		{"grid", `[1, null, [2, null]]`, `[1, null, [2, null]]`, `[[1],null,[2,null]]`},
		{"grid", `[[[1]]]`, `[[[1]]]`, "[0][0] must be an integer"},
		{"ids", `[]`, `[]`, `[]`},
		{"ids", `null`, `null`, `null`},
		{"ids", `[1, null]`, `[1, null]`, "[1] is null"},
		{"box", `{width: 1}`, `{"width": 1}`, `{"size":"SMALL","tags":["7"],"width":1}`},
		{"box", `{width: 1, size: LARGE, tags: null}`, `{"width": 1, "size": "large", "tags": null}`, `{"size":"LARGE","tags":null,"width":1}`},
		{"box", `{width: 1, inner: {}}`, `{"width": 1, "inner": {}}`, ".inner.width is missing"},
		{"box", `{width: 1, size: null}`, `{"width": 1, "size": null}`, ".size is null"},
		{"box", `{width: 1, size: "SMALL"}`, `{"width": 1, "size": 0}`, ".size must be one of SMALL, LARGE"},
		{"box", `{width: 1, size: small}`, `{"width": 1, "size": {}}`, ".size must be one of SMALL, LARGE"},
		{"box", `{width: 1, depth: 1}`, `{"width": 1, "depth": 1}`, ` has the field "depth"`},
		{"choice", `{id: 1}`, `{"id": 1}`, `{"id":"1"}`},
		{"choice", `{}`, `{}`, " must have exactly one field"},
		{"choice", `{id: null}`, `{"id": null}`, " must have exactly one field"},
		{"choice", `{id: 1, name: null}`, `{"id": 1, "name": null}`, " must have exactly one field"},
		{"any", `{a: [1.50, B, null, {c: true}]}`, `{"a": [1.50, "B", null, {"c": true}]}`, `{"a":[1.50,"B",null,{"c":true}]}`},
	} {
		of := inputSchema.Query.Fields.ForName("f").Arguments.ForName(c.argument).Type.String()
		use := ") { f(" + c.argument + ": $v) }"
		for errorPrefix, got := range map[string]string{
			"document: The argument " + c.argument: coerceFirstField(t, "{ f("+c.argument+": "+c.literal+") }", ""),
			"document: The default of $v":          coerceFirstField(t, "query($v: "+of+" = "+c.literal+use, ""),
			"variables: $v":                        coerceFirstField(t, "query($v: "+of+use, `"v": `+c.json),
		} {
			if got != `{"`+c.argument+`":`+c.expected+"}" && !strings.HasPrefix(got, errorPrefix+c.expected) {
				t.Errorf("%s as %s or %s: got %s, expected %s", of, c.literal, c.json, got, c.expected)
			}
		}
	}
}

func TestVariablesInsideLiterals(t *testing.T) {
	const (
		inObject = `query($v: Size) { f(box: {width: 1, tags: [], size: $v}) }`
		inList   = `query($v: Int) { f(grid: [[1, $v]]) }`
		inCustom = `query($v: Int) { f(any: {a: $v, b: [$v]}) }`
		paged    = `query($v: Int) { paged(first: $v) }`
		inChoice = `query($v: ID!) { f(choice: {id: $v}) }`
	)
	for _, c := range []struct{ query, variables, expected string }{
		{inObject, ``, `{"box":{"size":"SMALL","tags":[],"width":1}}`},
		{inObject, `"v": "LARGE"`, `{"box":{"size":"LARGE","tags":[],"width":1}}`},
		{inObject, `"v": null`, `arguments: box.size has the type Size!, but $v is null`},
		{inList, ``, `{"grid":[[1,null]]}`},
		{inCustom, ``, `{"any":{"b":[null]}}`},
		{inCustom, `"v": null`, `{"any":{"a":null,"b":[null]}}`},
		{inCustom, `"v": 2`, `{"any":{"a":2,"b":[2]}}`},
		{paged, ``, `{"first":5}`},
		{paged, `"v": null`, `arguments: first has the type Int!, but $v is null`},
		{inChoice, `"v": 1`, `{"choice":{"id":"1"}}`},
		{`query($v: ID) { f(choice: {id: $v}) }`, `"v": 1`, `document: Variable "$v" is of type "ID" but must be non-nullable`},
		{`query($v: ID = 1) { f(ids: [$v]) }`, `"v": null`, `arguments: ids[0] has the type ID!, but $v is null`},
		{`query($v: Int) { f(int: $v) }`, ``, `{}`},
		{`query($v: Box) { f(box: $v) }`, `"v": ` + strings.Repeat(`{"width": 1, "inner": `, 17) + "null" + strings.Repeat("}", 17),
			"variables: $v" + strings.Repeat(".inner", 16) + " is more than 16 levels deep"},
	} {
		if got := coerceFirstField(t, c.query, c.variables); !strings.HasPrefix(got, c.expected) {
			t.Errorf("%s with {%s}: got %s, expected %s", c.query, c.variables, got, c.expected)
		}
	}
}
