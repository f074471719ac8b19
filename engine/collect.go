package engine

import (
	"slices"

	"github.com/vektah/gqlparser/v2/ast"
)

const (
	// A selection on an interface is planned again for each possible type.
	plansPerSelection = 8
	// Validation counts a fragment once per response path, but it is planned again for each @defer that spreads it.
	deferralsPerSelection = 2
)

// collectedField is the fields with one response key, merged into a copy of the first.
type collectedField struct {
	ast.Field
	usages []*deferUsage // the @defers that enclose any of them
	eager  bool          // at least one of the fields is not deferred
}

// collectFields is the specification's CollectFields, for one type of the value at. It also returns the @defers on that value.
//
// In Defer20220824, fields merge only within one @defer, and are sorted so that each @defer's are adjacent.
func (p *planner) collectFields(at *value, typeDefinition *ast.Definition, selections ast.SelectionSet) (fields []*collectedField, usages []*deferUsage) {
	type scopedName struct {
		name  string
		usage *deferUsage
	}
	byKey, visited := map[scopedName]*collectedField{}, map[scopedName]bool{}
	enterFragment := func(directives ast.DirectiveList, enclosing *deferUsage) *deferUsage {
		usage := p.getInnermostUsage(directives, at, enclosing)
		if usage != enclosing {
			usages = append(usages, usage)
		}
		return usage
	}
	var collect func(ast.SelectionSet, *deferUsage)
	collect = func(selections ast.SelectionSet, usage *deferUsage) {
		if p.selections += len(selections); p.selections > plansPerSelection*p.limits.Selections ||
			p.usages+len(p.carriedUsages) > deferralsPerSelection*p.limits.Selections {
			abortTooCostly(p.limits.Selections, "selections in a document, with its fragments expanded", "max-selections")
		}
		for _, selection := range selections {
			switch s := selection.(type) {
			case *ast.Field:
				if !p.isIncluded(s.Directives) {
					continue
				}
				key := scopedName{name: s.Alias}
				if p.format == Defer20220824 {
					key.usage = usage
				}
				merged := byKey[key]
				if merged == nil {
					merged = &collectedField{Field: *s}
					merged.SelectionSet = nil
					byKey[key], fields = merged, append(fields, merged)
				}
				p.addSelections(merged, s.SelectionSet, usage)
			case *ast.InlineFragment:
				if carried := p.carriedUsages[s]; carried != nil {
					collect(s.SelectionSet, carried)
				} else if p.isIncluded(s.Directives) && p.doesFragmentTypeApply(s.TypeCondition, typeDefinition) {
					collect(s.SelectionSet, enterFragment(s.Directives, usage))
				}
			case *ast.FragmentSpread:
				if !p.isIncluded(s.Directives) || !p.doesFragmentTypeApply(s.Definition.TypeCondition, typeDefinition) {
					continue
				}
				if v := (scopedName{s.Name, enterFragment(s.Directives, usage)}); !visited[v] {
					visited[v] = true
					collect(s.Definition.SelectionSet, v.usage)
				}
			}
		}
	}
	collect(selections, nil)
	if p.format == Defer20220824 {
		slices.SortStableFunc(fields, func(a, b *collectedField) int { return a.getUsageNumber() - b.getUsageNumber() })
	}
	return fields, usages
}

// getUsageNumber returns the number of the field's first @defer, or 0 if it has none.
func (f *collectedField) getUsageNumber() int {
	if len(f.usages) == 0 {
		return 0
	}
	return f.usages[0].number
}

// addSelections appends one field's selections to into. Deferred selections are wrapped in an inline fragment, which
// planner.carriedUsages maps to usage, so that the next level inherits the @defer.
func (p *planner) addSelections(into *collectedField, selections ast.SelectionSet, usage *deferUsage) {
	if usage == nil {
		into.eager, into.SelectionSet = true, append(into.SelectionSet, selections...)
		return
	}
	into.usages, usage.hasFields = append(into.usages, usage), true
	if selections != nil {
		carrier := &ast.InlineFragment{SelectionSet: selections}
		p.carriedUsages[carrier], into.SelectionSet = usage, append(into.SelectionSet, carrier)
	}
}

// doesFragmentTypeApply is the specification's DoesFragmentTypeApply.
func (p *planner) doesFragmentTypeApply(condition string, to *ast.Definition) bool {
	return condition == "" || slices.Contains(p.schema.PossibleTypes[condition], to)
}

// isIncluded evaluates @skip and @include. It coerces every directive's arguments, so that an invalid one is rejected in any
// order.
func (p *planner) isIncluded(directives ast.DirectiveList) bool {
	include := true
	for _, directive := range directives {
		condition := p.coerceAndChargeArguments(directive.Definition.Arguments, directive.Arguments)["if"]
		if directive.Name == "skip" && condition == true || directive.Name == "include" && condition == false {
			include = false
		}
	}
	return include
}
