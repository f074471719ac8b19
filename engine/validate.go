package engine

import (
	"maps"
	"slices"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"
	"github.com/vektah/gqlparser/v2/validator/core"
	"github.com/vektah/gqlparser/v2/validator/rules"

	"switchboard/graph"
)

const (
	maxValidationErrors = 20
	// gqlparser searches an operation's variables one by one, at each use. This allows 2,000 that are used once.
	maxVariableSearch = 4_000_000
)

// libraryRules are gqlparser's validation rules, except the four that this package replaces.
var libraryRules = func() (selected []core.RuleFunc) {
	all := rules.NewDefaultRules().GetInner()
	delete(all, rules.NoFragmentCyclesRule.Name)             // quadratic in fragments
	delete(all, rules.OverlappingFieldsCanBeMergedRule.Name) // quadratic in fields
	delete(all, rules.ValuesOfCorrectTypeRule.Name)          // takes {} for a scalar, and any integer for an Int
	delete(all, rules.ScalarLeafsRule.Name)                  // takes an empty selection set for a missing one
	for _, name := range slices.Sorted(maps.Keys(all)) {
		selected = append(selected, all[name])
	}
	return selected
}()

// validation checks one document in linear time.
type validation struct {
	core.Events
	schema *ast.Schema
	limits *Limits
	errs   gqlerror.List

	maxSelectionCount int // the highest count of any traversal
}

// stopValidation is the value of a panic, which is the only way out of gqlparser's walk.
type stopValidation struct{}

// validate also links the document to the schema: it sets the Definition of each field, spread and directive.
func validate(schema *ast.Schema, limits *Limits, document *Document) (errs gqlerror.List) {
	if len(document.syntax.Operations) == 0 {
		return gqlerror.List{gqlerror.Errorf("The document has no operation.")}
	}
	v := &validation{schema: schema, limits: limits}
	defer func() {
		if cause := recover(); cause != nil && cause != (stopValidation{}) {
			panic(cause)
		}
		if errs = v.errs; errs != nil {
			document.selections = v.maxSelectionCount
		}
	}()
	for _, rule := range libraryRules {
		rule(&v.Events, v.addError)
	}
	v.checkSelections()
	v.checkLeaves()
	v.checkValues()
	v.walk(document.syntax)
	if v.errs == nil {
		checkMerging(v, document)
	}
	return v.errs
}

// walk visits each fragment once for each operation that reaches it. gqlparser would go on to start
// again from every fragment, which is quadratic, so their selections are hidden for that part.
func (v *validation) walk(document *ast.QueryDocument) {
	hidden := map[*ast.FragmentDefinition]ast.SelectionSet{}
	v.OnOperation(func(_ *core.Walker, operation *ast.OperationDefinition) {
		if operation == document.Operations[len(document.Operations)-1] {
			for _, fragment := range document.Fragments {
				hidden[fragment], fragment.SelectionSet = fragment.SelectionSet, nil
			}
		}
	})
	core.Walk(v.schema, document, &v.Events)
	for fragment, selections := range hidden {
		fragment.SelectionSet = selections
	}
}

// checkSelections counts selections and detects fragment cycles. The walk is post-order, so a spread is inside its own
// fragment if that fragment's last selection has not been visited yet.
func (v *validation) checkSelections() {
	count, reported := 0, map[ast.Selection]bool{}
	report := func(selection ast.Selection) {
		count++
		v.checkSelectionCount(count)
		reported[selection] = true
	}
	v.OnField(func(_ *core.Walker, field *ast.Field) { report(field) })
	v.OnInlineFragment(func(_ *core.Walker, fragment *ast.InlineFragment) { report(fragment) })
	v.OnFragmentSpread(func(_ *core.Walker, spread *ast.FragmentSpread) {
		if fragment := spread.Definition; fragment != nil && len(fragment.SelectionSet) > 0 && !reported[fragment.SelectionSet[len(fragment.SelectionSet)-1]] {
			v.errorf(spread.Position, "Cannot spread fragment %q within itself.", spread.Name)
		}
		report(spread)
	})
	v.OnFragment(func(_ *core.Walker, fragment *ast.FragmentDefinition) {
		if fragment.VariableDefinition != nil {
			v.errorf(fragment.Position, "Fragment %q cannot declare variables. Declare them on the operation.", fragment.Name)
		}
	})
}

// checkLeaves is the specification's Leaf Field Selections.
func (v *validation) checkLeaves() {
	v.OnField(func(_ *core.Walker, field *ast.Field) {
		if field.Definition == nil {
			return // Another rule reports it.
		}
		switch typeDefinition := v.schema.Types[field.Definition.Type.Name()]; {
		case typeDefinition.IsLeafType() && field.SelectionSet != nil:
			v.errorf(field.Position, "Field %q must not have a selection since type %q has no subfields.", field.Name, typeDefinition.Name)
		case !typeDefinition.IsLeafType() && field.SelectionSet == nil:
			v.errorf(field.Position, `Field %q of type %q must have a selection of subfields. Did you mean "%[1]s { ... }"?`, field.Name, field.Definition.Type)
		}
	})
}

// checkValues coerces each literal, and sorts arguments and input fields so that equal values have equal text.
func (v *validation) checkValues() {
	check := func(what string, literal *ast.Value) {
		if literal == nil || literal.Definition == nil || !literal.Definition.IsInputType() {
			return // Another rule reports it.
		}
		if _, err := (coercion{schema: v.schema, validating: true}).coerceValue(literal.ExpectedType, literal); err != nil {
			v.errorf(literal.Position, "The %s%v.", what, err)
		}
	}
	checkArguments := func(arguments ast.ArgumentList) {
		slices.SortFunc(arguments, func(a, b *ast.Argument) int { return strings.Compare(a.Name, b.Name) })
		for _, argument := range arguments {
			check("argument "+argument.Name, argument.Value)
		}
	}
	v.OnField(func(_ *core.Walker, field *ast.Field) { checkArguments(field.Arguments) })
	v.OnDirective(func(_ *core.Walker, directive *ast.Directive) { checkArguments(directive.Arguments) })
	v.OnOperation(func(_ *core.Walker, operation *ast.OperationDefinition) {
		for _, variable := range operation.VariableDefinitions {
			check("default of $"+variable.Variable, variable.DefaultValue)
		}
	})
	count, searched := 0, 0
	v.OnValue(func(walker *core.Walker, value *ast.Value) {
		count++
		v.checkLimit(count, v.limits.Tokens, "argument values in a document, with a fragment's counted for each operation", "max-tokens")
		if value.Kind == ast.Variable && walker.CurrentOperation != nil {
			searched += len(walker.CurrentOperation.VariableDefinitions)
			v.checkLimit(searched, maxVariableSearch, "for the number of variables times the number of their uses", "")
		}
		if value.Kind == ast.ObjectValue {
			slices.SortFunc(value.Children, func(a, b *ast.ChildValue) int { return strings.Compare(a.Name, b.Name) })
		}
		if value.Kind == ast.IntValue && len(value.Raw) > 18 && value.Definition == v.schema.Types["ID"] {
			value.Kind = ast.StringValue // gqlgen's executor panics on an integer past 64 bits, which 19 digits can be.
		}
	})
}

func (v *validation) errorf(at *ast.Position, format string, args ...any) {
	v.addError(core.Message(format, args...), core.At(at))
}

func (v *validation) addError(options ...core.ErrorOption) {
	err := &gqlerror.Error{}
	for _, option := range options {
		option(err)
	}
	if v.errs = append(v.errs, err); len(v.errs) == maxValidationErrors {
		panic(stopValidation{})
	}
}

func (v *validation) checkSelectionCount(count int) {
	v.maxSelectionCount = max(v.maxSelectionCount, count)
	v.checkLimit(count, v.limits.Selections, "selections in a document, with its fragments expanded", "max-selections")
}

func (v *validation) checkLimit(count, limit int, unit, flag string) {
	if count > limit {
		v.errs = gqlerror.List{gqlerror.Wrap(graph.NewTooCostlyError(limit, unit, flag))}
		panic(stopValidation{})
	}
}
