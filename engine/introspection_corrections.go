package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/99designs/gqlgen/graphql"
	"github.com/99designs/gqlgen/graphql/introspection"
	"github.com/vektah/gqlparser/v2/ast"
)

// newServedSchema copies a schema, and corrects gqlparser's prelude in the copy.
func newServedSchema(parsed *ast.Schema) *ast.Schema {
	schema := *parsed
	schema.Types, schema.Directives = maps.Clone(parsed.Types), maps.Clone(parsed.Directives)

	// The graph deprecates no directive, and clients such as Python's gql crash on this location.
	const draft = "DIRECTIVE_DEFINITION"
	deprecated, locations := *parsed.Directives["deprecated"], *parsed.Types["__DirectiveLocation"]
	deprecated.Locations = slices.DeleteFunc(slices.Clone(deprecated.Locations), func(l ast.DirectiveLocation) bool { return l == draft })
	locations.EnumValues = slices.DeleteFunc(slices.Clone(locations.EnumValues), func(v *ast.EnumValueDefinition) bool { return v.Name == draft })
	deprecated.Arguments = copyAsNonNull(deprecated.Arguments)
	schema.Directives[deprecated.Name], schema.Types[locations.Name] = &deprecated, &locations

	// The only argument in these types is includeDeprecated, which the specification declares as `Boolean! = false`.
	for _, name := range []string{"__Type", "__Field", "__Directive"} {
		definition := *parsed.Types[name]
		definition.Fields = slices.Clone(definition.Fields)
		for i, field := range definition.Fields {
			definition.Fields[i] = new(*field)
			definition.Fields[i].Arguments = copyAsNonNull(field.Arguments)
		}
		schema.Types[name] = &definition
	}

	// A built-in scalar is listed only if something uses it. Introspection itself uses String and Boolean.
	unused := map[string]bool{"Int": true, "Float": true, "ID": true}
	use := func(arguments ast.ArgumentDefinitionList) {
		for _, argument := range arguments {
			delete(unused, argument.Type.Name())
		}
	}
	for _, definition := range schema.Types {
		for _, field := range definition.Fields {
			delete(unused, field.Type.Name())
			use(field.Arguments)
		}
	}
	for _, directive := range schema.Directives {
		use(directive.Arguments)
	}
	maps.DeleteFunc(schema.Types, func(name string, _ *ast.Definition) bool { return unused[name] })
	return &schema
}

func copyAsNonNull(arguments ast.ArgumentDefinitionList) (copies ast.ArgumentDefinitionList) {
	for _, argument := range arguments {
		nonNull := *argument
		nonNull.Type = ast.NonNullNamedType(argument.Type.Name(), argument.Type.Position)
		copies = append(copies, &nonNull)
	}
	return copies
}

// kindsWith lists, for fields of __Type, the kinds of type for which they are not null.
var kindsWith = map[string][]string{
	"fields":        {"OBJECT", "INTERFACE"},
	"interfaces":    {"OBJECT", "INTERFACE"},
	"possibleTypes": {"INTERFACE", "UNION"},
	"enumValues":    {"ENUM"},
	"inputFields":   {"INPUT_OBJECT"},
	"isOneOf":       {"INPUT_OBJECT"},
}

// correctIntrospection is a graphql.FieldMiddleware for where gqlgen's introspection departs from the specification.
func correctIntrospection(ctx context.Context, next graphql.Resolver) (any, error) {
	result, err := next(ctx)
	field := graphql.GetFieldContext(ctx)
	if field.Parent == nil {
		return result, err
	}
	switch parent := field.Parent.Result.(type) {
	case *introspection.Type:
		if kinds, ok := kindsWith[field.Field.Name]; ok && !slices.Contains(kinds, parent.Kind()) {
			return nil, err
		}
		if types, ok := result.([]introspection.Type); ok && field.Field.Name == "possibleTypes" {
			return slices.DeleteFunc(types, func(t introspection.Type) bool { return t.Kind() != "OBJECT" }), err
		}
	case interface{ IsDeprecated() bool }:
		if field.Field.Name == "deprecationReason" && parent.IsDeprecated() && result == (*string)(nil) {
			return new("No longer supported"), err
		}
	}
	return result, err
}
