// Package binding gives the engine access to Go models and resolvers without reflection.
// graph/generate generates a Schema for a GraphQL schema, and the engine executes any such Schema.
//
// Values are passed as `any`, in representations that need no allocation: nil for null, and otherwise a
// pointer to the struct, slice or scalar. A Schema is immutable, and the package has no locks.
package binding

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/ast"
)

// Schema holds the bindings of every object type in a GraphQL schema, by type name.
type Schema struct {
	Syntax  *ast.Schema
	Objects map[string]Object
	// Executable returns gqlgen's executor, whose introspection describes the given schema.
	Executable func(*ast.Schema) graphql.ExecutableSchema
}

// Object holds the bindings of one object type.
type Object struct {
	// Is reports whether a value of an interface or union has this type.
	Is func(value any) bool
	// AppendLeaves serializes several fields in one call. That is most of the work in a large response.
	AppendLeaves func(out []byte, object any, leaves []Leaf) []byte
	Fields       map[string]Field
}

// Leaf is a selected field that is stored in the model and cannot fail, such as a string or an enum.
type Leaf struct {
	Key    Literal // the JSON to write before the value
	Number int     // from Field.Leaf; for 0, only the key is written
}

// Field is the binding of one field. Exactly one of Leaf, Get and Resolver is set.
type Field struct {
	Leaf int
	Get  func(object any) any
	// Resolver converts arguments to Go values once, and returns a Resolve that reuses them on every call.
	Resolver func(arguments map[string]any) (Resolve, error)

	// Lists has one entry for each list in the field's type, outermost first.
	Lists []List
	// Append is set if the type within those lists is a scalar or an enum.
	Append Append
}

// Resolve calls a resolver.
type Resolve func(ctx context.Context, object any) (any, error)

// Append writes a scalar as JSON.
type Append func(out []byte, value any) ([]byte, error)

// List holds the accessors of a slice type.
type List struct {
	Len func(list any) int
	At  func(list any, index int) any
}

// Is implements Object.Is for the model T.
func Is[T any](value any) bool {
	object, _ := value.(*T)
	return object != nil
}

// Len implements List.Len for []T.
func Len[T any](list any) int { return len(*list.(*[]T)) }

// Nullable converts pointer to `any`. A nil pointer becomes a nil interface value.
func Nullable[T any](pointer *T) any {
	if pointer == nil {
		return nil
	}
	return pointer
}

// NullableList converts a nil slice to null, as gqlgen does where the schema allows it.
func NullableList[T any](list *[]T) any {
	if *list == nil {
		return nil
	}
	return list
}

// OmitFederation returns the schema that introspection shows: a copy of original without the types and Query fields whose
// names begin with a single underscore. Routers know those by name, and they would break client code generators.
func OmitFederation(original *ast.Schema) *ast.Schema {
	isFederationName := func(name string) bool { return strings.HasPrefix(name, "_") && !strings.HasPrefix(name, "__") }
	schema, query := *original, *original.Query
	query.Fields = slices.DeleteFunc(slices.Clone(query.Fields), func(field *ast.FieldDefinition) bool { return isFederationName(field.Name) })
	schema.Query, schema.Types = &query, maps.Clone(original.Types)
	schema.Types[query.Name] = &query
	maps.DeleteFunc(schema.Types, func(name string, _ *ast.Definition) bool { return isFederationName(name) })
	return &schema
}
