package engine

import (
	"context"
	"slices"

	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph/binding"
)

// maxDeferDepth bounds the nesting of @defer. A deeper fragment is delivered with its parent, as the specification allows.
const maxDeferDepth = 16

// deferUsage is one @defer at one path of the plan.
type deferUsage struct {
	number     int // orders sets of usages, so that equal ones compare equal
	label      *string
	parent     *deferUsage // the @defer that must be delivered before it
	depth      int         // the number of enclosing @defers
	pathLength int
	hasFields  bool
}

// getInnermostUsage gives the innermost @defer around the selections of a fragment that has these directives.
func (p *planner) getInnermostUsage(directives ast.DirectiveList, at *value, enclosing *deferUsage) *deferUsage {
	directive := directives.ForName("defer")
	// A subscription event is never split, and a mutation's root fields must run serially.
	if directive == nil || p.format == SingleResponse || p.kind == ast.Subscription || p.kind == ast.Mutation && at.parent == nil {
		return enclosing
	}
	arguments := p.coerceAndChargeArguments(directive.Definition.Arguments, directive.Arguments)
	if arguments["if"] == false || enclosing != nil && enclosing.depth == maxDeferDepth {
		return enclosing
	}
	p.usages++
	usage := &deferUsage{number: p.usages, parent: enclosing}
	if enclosing != nil {
		usage.depth = enclosing.depth + 1
	}
	if p.format == Defer20220824 {
		// A fragment depends only on the one that delivers its object, so it is sent even if a @defer around it on that object fails.
		usage.parent = nil
		if len(at.usages) > 0 {
			usage.parent = at.usages[0]
		}
	}
	if label, ok := arguments["label"].(string); ok {
		usage.label = &label
	}
	for ; at.parent != nil; at = at.parent {
		usage.pathLength++
	}
	return usage
}

// getFilteredUsages is the specification's GetFilteredDeferUsageSet. A field is sent once, with the first of these @defers
// to be ready. One that lies within another of them cannot be the first, and is left out.
func (f *collectedField) getFilteredUsages() []*deferUsage {
	if f.eager {
		return nil
	}
	byNumber := func(a, b *deferUsage) int { return a.number - b.number }
	slices.SortFunc(f.usages, byNumber)
	all := slices.Compact(f.usages)
	return slices.DeleteFunc(slices.Clone(all), func(usage *deferUsage) bool {
		for enclosing := usage.parent; enclosing != nil; enclosing = enclosing.parent {
			if _, found := slices.BinarySearchFunc(all, enclosing, byNumber); found {
				return true
			}
		}
		return false
	})
}

// planGroup returns the group to which o's next field is added, for a field that is delivered later than o.
//
// Adjacent fields with the same @defers form a group. The rest of the engine sees a group as a field with no key, whose
// resolver returns o's data and whose value has no braces. So a single response is executed and written as if nothing were
// deferred, and a part omits a group by skipping one call.
func (p *planner) planGroup(parent *value, o *object, usages []*deferUsage) *object {
	if last := len(o.fields) - 1; last < 0 || !o.fields[last].isGroup() || !slices.Equal(o.fields[last].value.usages, usages) {
		v := &value{isGroup: true, usages: usages, parent: parent, objects: []*object{{Object: o.Object}}}
		v.markResolver()
		o.fields = append(o.fields, field{resolve: resolveToParent, value: v})
		p.groups++
	}
	return o.fields[len(o.fields)-1].value.objects[0]
}

func resolveToParent(_ context.Context, object any) (any, error) { return object, nil }

func (f field) isGroup() bool { return f.value != nil && f.value.isGroup }

// planParts prepares an object that has groups, and each group, to be written separately.
func (o *object) planParts() {
	for _, f := range o.fields {
		if f.isGroup() {
			f.value.objects[0].planPartVariant()
			if o.partVariant == nil {
				o.planPartVariant()
			}
		}
	}
}

// planPartVariant sets o.partVariant to a copy in which the first field outside a group writes the opening brace.
func (o *object) planPartVariant() {
	o.partVariant = &object{Object: o.Object, fields: slices.Clone(o.fields), closing: emptyObject}
	i := slices.IndexFunc(o.fields, func(f field) bool { return !f.isGroup() })
	if i < 0 {
		return
	}
	first := &o.partVariant.fields[i]
	key := &first.key
	if first.leaves != nil {
		first.leaves = slices.Clone(first.leaves)
		key = &first.leaves[0].Key
	}
	*key, o.partVariant.closing = binding.NewLiteral("{"+key.Text[1:]), endOfObject
}
