package engine

import (
	"context"
	"slices"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph"
	"switchboard/graph/binding"
)

const (
	// bytesPerField estimates the memory of one planned field.
	bytesPerField = 250
	// A mutation's fields run serially, and the response retains everything that each has read.
	maxMutationFields = 4
)

// Plan is one operation with its variables, ready to execute for any caller. It is immutable.
//
// It is a tree in the shape of the response, with all data-independent work done: fragments are expanded, arguments are Go
// values, and keys are encoded as JSON.
type Plan struct {
	Name string
	Kind ast.Operation
	Size int // estimated bytes of memory
	// Defers is true if a @defer applies, so that the response may have several parts. It is false for SingleResponse.
	Defers bool
	Format Format

	limits    *Limits
	encodings *encodingCache
	root      *value
	types     []string // of the objects that the response may hold
	cost      cost
	batch     []batchEntry // set instead of root
}

// value is the plan for the values at one path of the response. One of scalar, item and objects is set.
type value struct {
	nullable            bool
	hasResolvers        bool // anywhere beneath
	excessArgumentBytes int  // bytes of the resolver's arguments beyond ordinaryArgumentBytes

	scalar  binding.Append
	item    *value
	list    binding.List
	objects []*object // one for each type that the value may have

	selection *selectionDigest // set for a list whose segments are cached

	usages  []*deferUsage // the @defers that deliver it; none if it is in the first part
	isGroup bool          // see planGroup

	// For errors, which need a path and a location.
	parent *value
	node   *ast.Field
	depth  int // how many lists enclose the value
}

// object is the selection on one object type.
type object struct {
	binding.Object
	typeName    string
	fields      []field
	closing     binding.Literal
	count       int     // of the fields in the response
	callCount   int     // of the fields that have a resolver, except for groups
	partVariant *object // the variant for an incremental response; nil if it is the same
}

var emptyObject, endOfObject = binding.NewLiteral("{}"), binding.NewLiteral("}")

// field is either a run of leaves, or one field whose value comes from get or resolve.
type field struct {
	leaves []binding.Leaf

	key     binding.Literal // the JSON before the value
	get     func(object any) any
	resolve binding.Resolve
	value   *value
}

// Plan picks one of a document's operations, checks its variables, and plans it. format determines the effect of @defer.
func (e *Engine) Plan(ctx context.Context, d *Document, operationName string, variables map[string]any, format Format) (plan *Plan, errs []Error) {
	defer func() { d.attachCost(errs) }()
	defer RecoverInto(ctx, &errs)
	operation := d.syntax.Operations.ForName(operationName)
	switch {
	case operation != nil:
	case operationName != "":
		Abort(graph.Errorf(graph.CodeValidationFailed, "The document has no operation named %.60q.", operationName))
	default:
		Abort(graph.Errorf(graph.CodeValidationFailed,
			"The document has %d operations. Send one, or choose one with `operationName`.", len(d.syntax.Operations)))
	}
	variables, err := coerceVariables(e.schema, operation.VariableDefinitions, variables)
	if err != nil {
		Abort(graph.Errorf(graph.CodeBadUserInput, "The variable %v.", err))
	}

	p := planner{Engine: e, document: d.syntax, variables: variables, kind: operation.Operation, format: format, carriedUsages: map[*ast.InlineFragment]*deferUsage{}}
	rootType := map[ast.Operation]*ast.Definition{ast.Query: e.schema.Query, ast.Mutation: e.schema.Mutation, ast.Subscription: e.schema.Subscription}
	root := &value{nullable: true}
	p.planValue(root, ast.NamedType(rootType[operation.Operation].Name, nil), binding.Field{}, operation.SelectionSet)
	switch count := root.objects[0].count; {
	case operation.Operation == ast.Subscription && count != 1:
		Abort(graph.Errorf(graph.CodeValidationFailed, "A subscription must select exactly one field."))
	case operation.Operation == ast.Mutation && count > maxMutationFields:
		abortTooCostly(maxMutationFields, "fields in a mutation", "")
	}
	if e.encodings != nil {
		e.encodings.markCacheableLists(root)
	}
	return &Plan{
		Name: operation.Name, Kind: operation.Operation, limits: &e.limits, encodings: e.encodings, root: root, types: p.types, Defers: p.groups > 0, Format: format,
		Size: d.Size + 2*(p.argumentBytes+estimateSize(variables)) + (p.fields+2*p.groups+len(p.carriedUsages)+p.usages)*bytesPerField,
		cost: cost{tokens: d.tokens, selections: d.selections, aliases: d.aliases[operation], argumentBytes: p.argumentBytes},
	}, nil
}

// Selects reports whether the response may contain an object of typeName, so that resolvers can skip unselected work.
func (p *Plan) Selects(typeName string) bool { return slices.Contains(p.types, typeName) }

type planner struct {
	*Engine
	document      *ast.QueryDocument
	variables     map[string]any
	kind          ast.Operation
	format        Format
	carriedUsages map[*ast.InlineFragment]*deferUsage // see addSelections
	types         []string

	fields, selections, argumentBytes, usages, groups int
}

func (p *planner) planValue(v *value, valueType *ast.Type, bound binding.Field, selections ast.SelectionSet) {
	v.nullable = !valueType.NonNull
	switch {
	case valueType.Elem != nil:
		v.list, bound.Lists = bound.Lists[0], bound.Lists[1:]
		v.item = &value{parent: v, node: v.node, depth: v.depth + 1, usages: v.usages}
		p.planValue(v.item, valueType.Elem, bound, selections)
	case bound.Append != nil:
		v.scalar = bound.Append
	default:
		for _, possible := range p.schema.GetPossibleTypes(p.schema.Types[valueType.NamedType]) {
			if possible.Kind == ast.Object {
				v.objects = append(v.objects, p.planObject(v, possible, selections))
			}
		}
	}
}

func (p *planner) planObject(parent *value, typeDefinition *ast.Definition, selections ast.SelectionSet) *object {
	collected, deferred := p.collectFields(parent, typeDefinition, selections)
	o := &object{Object: p.objects[typeDefinition.Name], typeName: typeDefinition.Name, count: len(collected), closing: emptyObject}
	p.fields += len(collected)
	if !slices.Contains(p.types, typeDefinition.Name) {
		p.types = append(p.types, typeDefinition.Name)
	}
	separator := "{"
	for _, selected := range collected {
		key, bound := separator+`"`+selected.Alias+`":`, o.Fields[selected.Name]
		separator, o.closing = ",", endOfObject
		into, usages := o, selected.getFilteredUsages()
		if !slices.Equal(usages, parent.usages) {
			into = p.planGroup(parent, o, usages)
		}
		switch {
		case selected.Name == "__typename":
			into.addLeaf(binding.Leaf{Key: binding.NewLiteral(key + `"` + typeDefinition.Name + `"`)})
		case bound.Leaf != 0:
			into.addLeaf(binding.Leaf{Key: binding.NewLiteral(key), Number: bound.Leaf})
		default:
			v := &value{parent: parent, node: &selected.Field, depth: parent.depth, usages: usages}
			into.fields = append(into.fields, p.planField(v, key, typeDefinition.Fields.ForName(selected.Name), bound))
			if bound.Resolver != nil {
				into.callCount++
			}
		}
	}
	for _, usage := range deferred {
		if p.format == Defer20220824 && !usage.hasFields { // The client waits for the label even if the fragment is empty.
			p.planGroup(parent, o, []*deferUsage{usage})
		}
	}
	o.planParts()
	return o
}

func (p *planner) planField(v *value, key string, definition *ast.FieldDefinition, bound binding.Field) field {
	f, selected := field{key: binding.NewLiteral(key), get: bound.Get, value: v}, v.node
	arguments := p.coerceAndChargeArguments(definition.Arguments, selected.Arguments)
	if strings.HasPrefix(selected.Name, "__") {
		bound = p.planIntrospection(selected)
		definition = &ast.FieldDefinition{Type: ast.NamedType("", nil)}
	}
	if bound.Resolver != nil {
		var err error
		if f.resolve, err = bound.Resolver(arguments); err != nil {
			Abort(graph.Errorf(graph.CodeBadUserInput, "The arguments of `%s` cannot be read: %.200v.", selected.Name, err))
		}
		v.parent.markResolver()
		v.excessArgumentBytes = max(0, estimateSize(arguments)-ordinaryArgumentBytes)
	}
	p.planValue(f.value, definition.Type, bound, selected.SelectionSet)
	return f
}

// markResolver sets hasResolvers on v and its ancestors.
func (v *value) markResolver() {
	for ; v != nil; v = v.parent {
		v.hasResolvers = true
	}
}

// addLeaf appends leaf to the last run of leaves, or starts a new run if that one has the same field. The response size is
// checked only between runs, so aliases of one long string must not form one huge run.
func (o *object) addLeaf(leaf binding.Leaf) {
	repeated := func(other binding.Leaf) bool { return other.Number == leaf.Number }
	if last := len(o.fields) - 1; last < 0 || o.fields[last].leaves == nil || slices.ContainsFunc(o.fields[last].leaves, repeated) {
		o.fields = append(o.fields, field{})
	}
	run := &o.fields[len(o.fields)-1]
	run.leaves = append(run.leaves, leaf)
}

// selectObject returns the selection for the concrete type of data.
func (v *value) selectObject(data any) *object {
	if len(v.objects) == 1 {
		return v.objects[0]
	}
	for _, o := range v.objects {
		if o.Is(data) {
			return o
		}
	}
	panic("a resolver's value is not a pointer to one of its field's types")
}
