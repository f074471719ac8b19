schema: ../../graph/schema.graphql
operations: [operations.graphql]
generated: operations_gen.go
package: main
optional: pointer
bindings:
  DateTime: { type: time.Time }
