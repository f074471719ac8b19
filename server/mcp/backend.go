package mcp

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
	"go.opentelemetry.io/otel/propagation"

	"switchboard/graph"
	"switchboard/server/pipeline"
)

// backend runs one GraphQL request for one caller, and passes the response to use. It executes nothing but a query.
// body is valid only during use. If isClean is true, body has neither errors nor stale data.
type backend func(ctx context.Context, request []byte, use func(body []byte, isClean bool) error) error

func newKindError(kind ast.Operation) *graph.Error {
	return graph.Errorf(graph.CodeOperationNotAllowed, "execute_query runs only queries, and this operation is a %s.", kind)
}

// Caller is whose requests a pipeline runs, and how they are logged.
type Caller struct {
	Transport   *pipeline.Transport
	Credentials pipeline.Credentials
	RequestID   string
	Carrier     propagation.TextMapCarrier // has the parent span, if any

	isRateCharged bool // see pipeline.Input.IsRateCharged
}

// runRequest is the backend of a gateway in this process.
func (c *Caller) runRequest(ctx context.Context, text []byte, use func(body []byte, isClean bool) error) error {
	var request pipeline.Request
	request.Begin(ctx, c.Transport, c.RequestID, c.Credentials, c.Carrier)
	defer request.End()
	var response *pipeline.Response
	err := request.Prepare(pipeline.Input{Text: text, IsRateCharged: c.isRateCharged})
	if err == nil && request.Kind() != ast.Query {
		err = pipeline.NewRequestError(pipeline.CauseInvalid, newKindError(request.Kind()))
	}
	if err == nil {
		response, err = request.Execute(nil)
	}
	if err != nil {
		response = request.Reject(err)
	}
	defer response.Release()
	return use(response.Body(), response.IsClean())
}

var errNotCached = errors.New("the response is not cached")

// newCacheBackend returns a backend that fails unless the response cache has a clean response, which is always a query's.
func newCacheBackend(envelope *pipeline.Request) backend {
	return func(_ context.Context, text []byte, use func(body []byte, isClean bool) error) error {
		response := envelope.GetCachedResponse(text)
		if response == nil {
			return errNotCached
		}
		defer response.Release()
		if !response.IsClean() {
			return errNotCached
		}
		return use(response.Body(), true)
	}
}

// PostFunc sends a GraphQL request to a gateway's /graphql, and returns the body of a GraphQL response.
type PostFunc func(ctx context.Context, request []byte) (body []byte, err error)

// runRequest is the backend of a gateway in another process. That gateway would run a mutation, so a document is sent
// only if it can be parsed here.
func (post PostFunc) runRequest(ctx context.Context, text []byte, use func(body []byte, isClean bool) error) error {
	var request struct {
		Query         string `json:"query"`
		OperationName string `json:"operationName"`
	}
	if json.Unmarshal(text, &request) != nil {
		return errors.New("`query` and `operationName` must be strings")
	}
	document, err := parser.ParseQuery(&ast.Source{Name: "query", Input: request.Query})
	if err != nil {
		return fmt.Errorf("%s: %w", graph.CodeParseFailed, err)
	}
	if selected := document.Operations.ForName(request.OperationName); selected != nil && selected.Operation != ast.Query {
		return use(pipeline.FormatErrors(pipeline.NewRequestError(pipeline.CauseInvalid, newKindError(selected.Operation)).Errors), false)
	}
	body, err := post(ctx, text)
	if err != nil {
		return err
	}
	return use(body, false)
}
