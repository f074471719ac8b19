package engine

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2"
	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph"
)

var highLimits = Limits{Tokens: 1 << 16, Depth: 20, Aliases: 1 << 16, Selections: 1 << 16, Fields: 1 << 30, Bytes: 1 << 30}

// normalizedResponse preserves the order of a response's fields, and sorts its errors.
type normalizedResponse struct {
	Data   string
	Errors []string
}

// Each fetch has a time of its own.
var fetchTimes = regexp.MustCompile(`"(fetchedAt|oldestFetchedAt)[AB]?":"[^"]*"`)

func normalizeResult(t *testing.T, data []byte, errs []Error) normalizedResponse {
	t.Helper()
	canonical, err := jsontext.AppendFormat(nil, data)
	if err != nil {
		t.Fatalf("%v in %s", err, data)
	}
	a := normalizedResponse{Data: fetchTimes.ReplaceAllString(string(canonical), `"fetchedAt":""`)}
	var tree any
	_ = json.Unmarshal(data, &tree)
	for _, err := range errs {
		if err.Extensions.Code == graph.CodeUpstreamInvalid && !pathExists(tree, err.Path) {
			continue // gqlgen finds a scalar's error only if the scalar is written.
		}
		if code := err.Extensions.Code; code == graph.CodeInternal || code == graph.CodeUpstreamInvalid {
			err.Locations = nil // gqlgen gives none for a null item, or a scalar that fails.
		}
		a.Errors = append(a.Errors, string(appendError(nil, err)))
	}
	slices.Sort(a.Errors)
	return a
}

func pathExists(tree any, path ast.Path) bool {
	for _, step := range path {
		switch parent := tree.(type) {
		case map[string]any:
			name, _ := step.(ast.PathName) // The fixture's partial errors have an index even on an object.
			tree = parent[string(name)]
		case []any:
			tree = parent[step.(ast.PathIndex)]
		default:
			return false
		}
	}
	return true
}

func plan(t testing.TB, e *Engine, query string, variables map[string]any) *Plan {
	t.Helper()
	p, errs := tryPlan(e, query, variables)
	if errs != nil {
		t.Fatalf("%s\n%s", AppendErrors(nil, errs), query)
	}
	return p
}

func tryPlan(e *Engine, query string, variables map[string]any) (*Plan, []Error) {
	return tryPlanInFormat(e, query, variables, SingleResponse)
}

func tryPlanInFormat(e *Engine, query string, variables map[string]any, format Format) (*Plan, []Error) {
	d, errs := e.Parse(context.Background(), query)
	if errs != nil {
		return nil, errs
	}
	return e.Plan(context.Background(), d, "", variables, format)
}

// respond writes first into a buffer of the given size, as the server does. The body is nil if there is no event.
func respond(ctx context.Context, p *Plan, loader Loader, bufferCapacity int) Response {
	x := p.Execute(ctx, loader)
	defer x.Close()
	if x.HasNoEvent() {
		return Response{}
	}
	r := x.Write(ctx, make([]byte, bufferCapacity), "")
	if r.Body == nil {
		r = x.Write(ctx, make([]byte, r.Size), "")
	}
	return r
}

func normalizeResponse(t *testing.T, r Response) normalizedResponse {
	t.Helper()
	if r.Size == 0 {
		return normalizedResponse{Data: "null"}
	}
	var body struct {
		Data   jsontext.Value `json:"data"`
		Errors jsontext.Value `json:"errors"`
	}
	if err := json.Unmarshal(r.Body, &body); err != nil {
		t.Fatalf("%v in %s", err, r.Body)
	}
	if expected := AppendErrors(nil, r.Errors); len(r.Errors)+len(body.Errors) > 0 && string(body.Errors) != string(expected) {
		t.Fatalf("the body's errors are %s, expected %s", body.Errors, expected)
	}
	return normalizeResult(t, body.Data, r.Errors)
}

// executeWithGqlgen runs gqlgen's executor on the same resolvers, one resolver at a time.
func executeWithGqlgen(t *testing.T, ctx context.Context, e *Engine, query string, given map[string]any, loader Loader) normalizedResponse {
	t.Helper()
	// gqlgen would leave deferred fields null.
	document, errs := gqlparser.LoadQueryWithRules(e.schema, removeDefer(query), nil)
	if errs != nil {
		t.Fatal(errs)
	}
	variables, err := coerceVariables(e.schema, document.Operations[0].VariableDefinitions, given)
	if err != nil {
		t.Fatal(err)
	}
	var resolverMutex sync.Mutex
	operation := &graphql.OperationContext{
		Doc: document, Operation: document.Operations[0], Variables: variables, RecoverFunc: graphql.DefaultRecover,
		RootResolverMiddleware: func(ctx context.Context, next graphql.RootResolver) graphql.Marshaler { return next(ctx) },
		ResolverMiddleware: func(ctx context.Context, next graphql.Resolver) (any, error) {
			resolverMutex.Lock()
			defer resolverMutex.Unlock()
			return resolveBlocking(ctx, next, loader)
		},
	}
	ctx = graphql.WithResponseContext(graphql.WithOperationContext(ctx, operation), graphql.DefaultErrorPresenter, graphql.DefaultRecover)
	data := []byte("null")
	respond := e.executable.Exec(ctx)
	responseCtx := graphql.WithFreshResponseContext(ctx) // Once a stream has started, gqlgen hides errors that are added to ctx.
	if _, failed := errors.AsType[failedField](graphql.GetErrors(ctx)); !failed {
		if response := respond(responseCtx); response != nil {
			data = response.Data
		}
	}
	// In an event, gqlgen neither carries a null up to the root nor starts a path there.
	event, _ := operation.Operation.SelectionSet[0].(*ast.Field)
	isEvent := operation.Operation.Operation == ast.Subscription
	if isEvent && string(data) == `{"`+event.Alias+`":null}` {
		data = []byte("null")
	}
	var presented []Error
	for _, err := range slices.Concat(graphql.GetErrors(ctx), graphql.GetErrors(responseCtx)) {
		known, ok := errors.AsType[*graph.Error](err)
		if !ok {
			known = errInternal
		}
		if isEvent && err.Path[0] != ast.PathName(event.Alias) {
			err.Path = slices.Insert(err.Path, 0, ast.PathElement(ast.PathName(event.Alias)))
		}
		presented = append(presented, Error{Message: known.Message, Locations: err.Locations, Path: err.Path, Extensions: known.Extensions})
	}
	return normalizeResult(t, data, presented)
}

// failedField distinguishes a resolver's failure, after which a subscription has no stream, from errors beside its value.
type failedField struct{ error }

func (f failedField) Unwrap() error { return f.error }

func resolveBlocking(ctx context.Context, next graphql.Resolver, loader Loader) (any, error) {
	value, err := next(ctx)
	for ; errors.Is(err, graph.ErrPending); value, err = next(ctx) {
		ready := false
		for loader.Park(func() { ready = true }); !ready; {
			loader.Wait()
		}
	}
	partial, ok := errors.AsType[graph.Partial](err)
	if err != nil && !ok {
		return nil, failedField{err}
	}
	for _, part := range partial {
		at := ctx
		if part.Index != nil {
			at = graphql.WithFieldContext(ctx, &graphql.FieldContext{Index: part.Index, Field: graphql.GetFieldContext(ctx).Field})
		}
		graphql.AddError(at, graphql.AddFieldLocationToError(at, part.Err))
	}
	return value, nil
}

func countFields(data string) (n int) {
	decoder := jsontext.NewDecoder(strings.NewReader(data), jsontext.AllowDuplicateNames(true))
	for {
		if _, err := decoder.ReadToken(); err != nil {
			return n
		}
		if kind, length := decoder.StackIndex(decoder.StackDepth()); kind == '{' && length%2 == 1 {
			n++
		}
	}
}

func pickKind(g *generator) ast.Operation {
	return pick(g, ast.Query, ast.Query, ast.Query, ast.Mutation, ast.Subscription)
}
