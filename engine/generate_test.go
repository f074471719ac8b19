package engine

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
)

// generator writes random valid operations from the schema alone.
type generator struct {
	*rand.Rand
	schema    *ast.Schema
	arguments map[string][]string // literals by "field.argument"
	defers    int                 // how many more of twelve selections are deferred fragments

	fragments []string
	variables map[string]any
	declared  []string
}

func pick[T any](g *generator, scope ...T) T { return scope[g.IntN(len(scope))] }

func (g *generator) generateOperation(kind ast.Operation) (query string, variables map[string]any) {
	g.fragments, g.declared, g.variables = nil, nil, map[string]any{}
	var body string
	switch kind {
	case ast.Query:
		body = g.generateSelections(g.schema.Query, 0)
	case ast.Mutation:
		body = " { " + g.generateField(g.schema.Mutation, 0) + " " + g.generateField(g.schema.Mutation, 0) + " }"
	case ast.Subscription:
		field := pick(g, g.schema.Subscription.Fields...)
		body = " { " + g.generateCall(field) + g.generateSelections(g.schema.Types[field.Type.Name()], 1) + " }"
	}
	head := string(kind) + " Generated"
	if len(g.declared) > 0 {
		head += "(" + strings.Join(g.declared, ", ") + ")"
	}
	return head + body + "\n" + strings.Join(g.fragments, "\n"), g.variables
}

func (g *generator) generateSelections(of *ast.Definition, depth int) string {
	var out []string
	for range 1 + g.IntN(4) {
		switch roll := g.IntN(12); {
		case roll == 0 || of.Kind == ast.Union && (roll%2 == 0 || depth >= 6):
			out = append(out, pick(g, "", "typeName: ")+"__typename"+g.generateCondition())
		case roll == 1 && depth < 6:
			on := g.generateOverlapping(of)
			out = append(out, "... on "+on.Name+g.generateCondition()+pick(g, "", " @defer")+g.generateSelections(on, depth+1))
		case roll > 11-g.defers && depth < 6:
			out = append(out, "..."+g.generateDeferredFragment()+g.generateSelections(of, depth+1))
		case roll == 2 && depth < 6 || of.Kind == ast.Union:
			on := g.generateOverlapping(of)
			body := g.generateSelections(on, depth+1)
			name := fmt.Sprintf("F%d", len(g.fragments))
			g.fragments = append(g.fragments, "fragment "+name+" on "+on.Name+body)
			out = append(out, "..."+name+g.generateCondition()+g.generateDeferredFragment(), pick(g, "", "..."+name))
		default:
			out = append(out, g.generateField(of, depth))
		}
	}
	return " { " + strings.Join(out, " ") + " }"
}

func (g *generator) generateDeferredFragment() string {
	if g.defers == 0 {
		return ""
	}
	return pick(g, " @defer", " @defer", " @defer(if: false)", fmt.Sprintf(` @defer(label: "\"%d")`, g.Uint32()))
}

func (g *generator) generateOverlapping(of *ast.Definition) *ast.Definition {
	choices := append([]*ast.Definition{of}, g.schema.GetImplements(of)...)
	return pick(g, append(choices, g.schema.GetPossibleTypes(of)...)...)
}

func (g *generator) generateField(of *ast.Definition, depth int) string {
	field := pick(g, of.Fields...)
	if other := pick(g, of.Fields...); depth < 4 && !g.schema.Types[other.Type.Name()].IsLeafType() {
		field = other // Prefer deep selections.
	}
	result := g.schema.Types[field.Type.Name()]
	switch {
	case field.Name == "__type":
		return `__type(name: "Provider") { name enumValues { name } }`
	case field.Name == "__schema" || depth >= 7 && !result.IsLeafType():
		return "__typename"
	}

	text := g.generateCall(field) + g.generateCondition()
	if !result.IsLeafType() {
		text += g.generateSelections(result, depth+1)
	}
	return text
}

func (g *generator) generateCall(field *ast.FieldDefinition) string {
	var args []string
	for _, arg := range field.Arguments {
		if arg.Type.NonNull || g.IntN(2) == 0 {
			args = append(args, arg.Name+": "+g.generateValue(field, arg))
		}
	}
	// A few aliases recur, so that fields merge; those with arguments must differ.
	text := pick(g, "", "", field.Name+"A: ", field.Name+"B: ") + field.Name
	if !field.Type.NonNull && (field.Name == "name" || field.Name == "slug") { // Under Node, other types have these as non-null.
		text = field.Name + "OrNull: " + field.Name
	}
	if len(args) > 0 && g.defers > 0 { // Equal calls merge too, so that deferred fragments overlap.
		call := fmt.Sprintf("%s(%s)", field.Name, strings.Join(args, ", "))
		text = fmt.Sprintf("a%d: %s", crc32.ChecksumIEEE([]byte(call)), call)
	} else if len(args) > 0 {
		text = fmt.Sprintf("a%d: %s(%s)", g.Uint32(), field.Name, strings.Join(args, ", "))
	}
	return text
}

func (g *generator) generateValue(field *ast.FieldDefinition, arg *ast.ArgumentDefinition) string {
	name := field.Name + "." + arg.Name
	if len(g.arguments[name]) == 0 {
		panic("the test has no sample values for the argument " + name)
	}
	literal := pick(g, g.arguments[name]...)
	if g.IntN(3) > 0 || g.defers > 0 {
		return literal
	}
	return g.declare(arg.Type.String() + " = " + literal)
}

func (g *generator) generateCondition() string {
	if g.IntN(5) > 0 {
		return ""
	}
	variable := g.declare("Boolean!")
	g.variables[variable[1:]] = g.IntN(2) == 0
	return " " + pick(g, "@skip", "@include") + "(if: " + variable + ")"
}

func (g *generator) declare(definition string) string {
	name := fmt.Sprintf("$v%d", len(g.declared))
	g.declared = append(g.declared, name+": "+definition)
	return name
}
