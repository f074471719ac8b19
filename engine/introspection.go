package engine

import (
	"context"
	"sync/atomic"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph/binding"
)

// maxIntrospectionFields is several times the standard introspection query. It is a limit
// of its own because gqlgen's executor is slow enough for Limits.Fields to allow seconds.
const maxIntrospectionFields = 15_000

// planIntrospection leaves a `__schema` or `__type` field to gqlgen's executor. To the plan, its value is a scalar.
func (p *planner) planIntrospection(field *ast.Field) binding.Field {
	p.checkConditions(field.SelectionSet, map[string]bool{})
	operation := &ast.OperationDefinition{Operation: ast.Query, SelectionSet: ast.SelectionSet{field}}
	executable, document, variables := p.executable, p.document, p.variables
	resolve := func(ctx context.Context, _ any) (any, error) {
		var fields atomic.Int64
		ctx = graphql.WithOperationContext(ctx, &graphql.OperationContext{
			Doc: document, Operation: operation, Variables: variables, RecoverFunc: graphql.DefaultRecover,
			RootResolverMiddleware: func(ctx context.Context, next graphql.RootResolver) graphql.Marshaler { return next(ctx) },
			ResolverMiddleware: func(ctx context.Context, next graphql.Resolver) (any, error) {
				if fields.Add(1) > maxIntrospectionFields {
					return graphql.Null, nil // The response will be discarded, so it needs no error.
				}
				return correctIntrospection(ctx, next)
			},
		})
		ctx = graphql.WithResponseContext(ctx, graphql.DefaultErrorPresenter, graphql.DefaultRecover)
		data := executable.Exec(ctx)(ctx).Data
		if errs := graphql.GetErrors(ctx); len(errs) > 0 {
			return nil, errs
		}
		return &introspected{json: data[len(`{"":`)+len(field.Alias) : len(data)-1], fields: int(fields.Load())}, nil
	}
	return binding.Field{
		Resolver: func(map[string]any) (binding.Resolve, error) { return resolve, nil },
		Append:   func(out []byte, value any) ([]byte, error) { return append(out, value.(*introspected).json...), nil },
	}
}

// checkConditions rejects a null variable in @skip or @include, as planning does elsewhere. gqlgen would panic on it.
func (p *planner) checkConditions(selections ast.SelectionSet, visited map[string]bool) {
	for _, selection := range selections {
		switch s := selection.(type) {
		case *ast.Field:
			if p.isIncluded(s.Directives) {
				p.checkConditions(s.SelectionSet, visited)
			}
		case *ast.InlineFragment:
			if p.isIncluded(s.Directives) {
				p.checkConditions(s.SelectionSet, visited)
			}
		case *ast.FragmentSpread:
			if p.isIncluded(s.Directives) && !visited[s.Name] {
				visited[s.Name] = true
				p.checkConditions(s.Definition.SelectionSet, visited)
			}
		}
	}
}

// introspected is the value of an introspection field.
type introspected struct {
	json   []byte
	fields int
}

// chargeIntrospection counts over the whole response, since aliases can repeat such a field.
func (x *Execution) chargeIntrospection(value *introspected) {
	if x.introspected += value.fields; x.introspected > maxIntrospectionFields {
		abortTooCostly(maxIntrospectionFields, "introspection fields in one response", "")
	}
}
