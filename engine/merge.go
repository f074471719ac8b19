package engine

import (
	"slices"
	"strings"
	"unique"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/validator/core"
)

// gqlgen executes introspection. It collects fields in quadratic time, and writes __typename without
// calling the middleware that counts fields. The standard introspection query has about 250 selections, and no alias.
const (
	maxIntrospectionSelections = 2000
	maxIntrospectionAliases    = 100
)

// mergeValidator implements the specification's Field Selection Merging. It collects all fields at one response path and
// compares each with the first, whereas the specification compares every pair. It is the only traversal that expands
// fragments, so it also enforces the limits on depth, aliases and selections.
type mergeValidator struct {
	*validation
	arguments map[*ast.Field]unique.Handle[string]

	selections, introspectionSelections int // in the document
	aliases, introspectionAliases       int // in the operation
}

// checkMerging requires a document that passes all other rules. It stores the alias and selection counts in document.
func checkMerging(v *validation, document *Document) {
	document.aliases = map[*ast.OperationDefinition]int{}
	m := mergeValidator{validation: v, arguments: map[*ast.Field]unique.Handle[string]{}}
	for _, operation := range document.syntax.Operations {
		m.aliases, m.introspectionAliases = 0, 0
		m.checkSubselections([]*ast.Field{{SelectionSet: operation.SelectionSet}}, 1, false)
		document.aliases[operation], document.selections = m.aliases, m.selections
	}
}

// checkSubselections checks the merged selections of fields that share a response key.
// Exclusive parents never apply to the same object, so their fields need only agree in shape.
func (m *mergeValidator) checkSubselections(parents []*ast.Field, depth int, exclusive bool) {
	if parents[0].SelectionSet == nil {
		return
	}
	for _, fields := range m.collect(parents) {
		m.checkLimit(depth, m.limits.Depth, "levels of fields", "max-depth")
		if first := fields[0]; first.Alias != first.Name {
			m.aliases++
			m.checkLimit(m.aliases, m.limits.Aliases, "aliases in an operation", "max-aliases")
			if first.Name == "__schema" || first.Name == "_service" || isIntrospection(first.ObjectDefinition) {
				m.introspectionAliases++
				m.checkLimit(m.introspectionAliases, maxIntrospectionAliases, "aliases in introspection", "")
			}
		}
		m.requireAll(fields, haveSameShape, "they return conflicting types")
		groups := groupByParentType(fields)
		if exclusive || len(groups) > 1 {
			m.checkSubselections(fields, depth+1, true)
		}
		for _, group := range groups {
			if !exclusive {
				m.requireAll(group, m.areSameCall, "they are different fields, or have differing arguments")
				m.checkSubselections(group, depth+1, false)
			}
		}
	}
}

// collect groups the parents' fields by response key, in order. A fragment counts once, however often it is spread.
func (m *mergeValidator) collect(parents []*ast.Field) (byKey [][]*ast.Field) {
	index, visited := map[string]int{}, map[*ast.FragmentDefinition]bool{}
	var visit func(ast.SelectionSet)
	visit = func(selections ast.SelectionSet) {
		m.selections += len(selections)
		m.checkSelectionCount(m.selections)
		for _, selection := range selections {
			switch selection := selection.(type) {
			case *ast.Field:
				i, ok := index[selection.Alias]
				if !ok {
					i, index[selection.Alias], byKey = len(byKey), len(byKey), append(byKey, nil)
				}
				byKey[i] = append(byKey[i], selection)
			case *ast.InlineFragment:
				visit(selection.SelectionSet)
			case *ast.FragmentSpread:
				if !visited[selection.Definition] {
					visited[selection.Definition] = true
					visit(selection.Definition.SelectionSet)
				}
			}
		}
	}
	before := m.selections
	for _, parent := range parents {
		visit(parent.SelectionSet)
	}
	if len(byKey) > 0 && isIntrospection(byKey[0][0].ObjectDefinition) {
		m.introspectionSelections += m.selections - before
		m.checkLimit(m.introspectionSelections, maxIntrospectionSelections, "selections in introspection", "")
	}
	return byKey
}

// isIntrospection includes federation's _Service, since aliases could multiply its SDL with no credential.
func isIntrospection(typeDefinition *ast.Definition) bool {
	return strings.HasPrefix(typeDefinition.Name, "__") || typeDefinition.Name == "_Service"
}

// groupByParentType returns the groups of fields that can apply to one object. A field of an interface is in every group.
func groupByParentType(fields []*ast.Field) (groups [][]*ast.Field) {
	var abstract []*ast.Field
	for _, field := range fields {
		i := slices.IndexFunc(groups, func(group []*ast.Field) bool { return group[0].ObjectDefinition == field.ObjectDefinition })
		switch {
		case field.ObjectDefinition.IsAbstractType():
			abstract = append(abstract, field)
		case i < 0:
			groups = append(groups, []*ast.Field{field})
		default:
			groups[i] = append(groups[i], field)
		}
	}
	if groups == nil {
		return [][]*ast.Field{abstract}
	}
	for i := range groups {
		groups[i] = append(groups[i], abstract...)
	}
	return groups
}

func (m *mergeValidator) requireAll(fields []*ast.Field, agree func(a, b *ast.Field) bool, otherwise string) {
	for _, field := range fields[1:] {
		if !agree(fields[0], field) {
			m.addError(core.Message("Fields %q conflict because %s. Use different aliases to fetch both.", field.Alias, otherwise),
				core.At(fields[0].Position), core.At(field.Position))
			panic(stopValidation{})
		}
	}
}

func haveSameShape(a, b *ast.Field) bool {
	x, y := getFieldType(a), getFieldType(b)
	for x.NonNull == y.NonNull && x.Elem != nil && y.Elem != nil {
		x, y = x.Elem, y.Elem
	}
	return x.NonNull == y.NonNull && x.Elem == y.Elem && (x.NamedType == y.NamedType || a.SelectionSet != nil && b.SelectionSet != nil)
}

var typenameType = ast.NonNullNamedType("String", nil)

func getFieldType(field *ast.Field) *ast.Type {
	if field.Name == "__typename" {
		return typenameType // gqlparser has it as nullable.
	}
	return field.Definition.Type
}

func (m *mergeValidator) areSameCall(a, b *ast.Field) bool {
	return a.Name == b.Name && (a.Arguments == nil && b.Arguments == nil || m.getArgumentsText(a) == m.getArgumentsText(b))
}

// getArgumentsText memoizes the text of a field's arguments, which can be long and can be reached through many spreads.
func (m *mergeValidator) getArgumentsText(field *ast.Field) unique.Handle[string] {
	if _, ok := m.arguments[field]; !ok {
		var text strings.Builder
		for _, argument := range field.Arguments {
			text.WriteString(argument.Name + ":" + argument.Value.String() + ",")
		}
		m.arguments[field] = unique.Make(text.String())
	}
	return m.arguments[field]
}
