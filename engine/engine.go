// Package engine turns a GraphQL document and its variables into the bytes of a response.
// It knows no transport, provider or particular field: graph/binding gives it the schema.
//
//	Parse     the document is measured, parsed and validated
//	Plan      one operation and its variables become a tree in the shape of the response
//	Execute   the resolvers are called, in rounds
//	Write     their values become JSON, errors and nulls included
//
// A resolver never blocks. If a read misses in memory, the resolver registers it with the Loader and returns
// graph.ErrPending. The reads of one round start as one batch, and each pending resolver is called again when its
// reads have completed. So cold, warm and failing requests take the same code path.
//
// With @defer, Start and Parts replace Execute and Write, and each part is written as soon as its resolvers have
// finished. A Batch combines several plans into one.
//
// Write divides a list of immutable models into segments, and copies the JSON of a segment that it has already encoded for the
// same selection. The resolvers still run: the cache is keyed by the identity of their values, and references them weakly.
//
// Documents and Plans are immutable, and are shared between requests. An Execution belongs to one goroutine.
// encodingCache.mu is the only lock.
package engine

import (
	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph/binding"
)

// Engine executes one schema.
type Engine struct {
	schema     *ast.Schema
	objects    map[string]binding.Object
	executable graphql.ExecutableSchema // for introspection
	limits     Limits
	encodings  *encodingCache // nil unless enabled
}

// New takes what a generated Bind returns.
func New(bindings binding.Schema, limits Limits) *Engine {
	schema := newServedSchema(bindings.Syntax)
	return &Engine{schema: schema, objects: bindings.Objects, executable: bindings.Executable(schema), limits: limits}
}
