// Package graph contains the GraphQL schema, the code generated from it, and the definitions that the resolvers and
// the engine share: scalars, errors and node keys.
//
// Run `go generate ./graph` after changing a .graphql file. An Error or a model must not be modified once it is
// shared. The hand-written code has no locks.
package graph

import _ "embed"

//go:generate go run ./generate

// SDL is the text of schema.graphql, which excludes the federation fields.
//
//go:embed schema.graphql
var SDL string

// Cursors returns the cursor of a page's node, given its index. Page models hold one for their `edges` resolver.
type Cursors func(index int) string

// Counter counts the items of a list across all its pages. A page model holds one if its `totalCount` needs a read.
type Counter func() (int, error)

// StatusesByUrgency lists every ConnectionStatus, from the most urgent to the least.
var StatusesByUrgency = []ConnectionStatus{ConnectionStatusNeedsAttention, ConnectionStatusNotConnected, ConnectionStatusUnknown, ConnectionStatusConnected}
