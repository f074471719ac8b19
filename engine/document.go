package engine

import (
	"context"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"
	"github.com/vektah/gqlparser/v2/parser"

	"switchboard/graph"
)

// bytesPerToken estimates the syntax tree's memory for each token.
const bytesPerToken = 200

// Document is a valid GraphQL document within the limits. It is immutable.
type Document struct {
	Text string
	Size int // estimated bytes of memory

	syntax *ast.QueryDocument
	// Counts against the limits, which the operations of a batch share.
	tokens, selections int
	aliases            map[*ast.OperationDefinition]int
}

// Parse checks query against the limits, parses it and validates it. The Document retains query, so that should not be a
// substring of a larger string.
func (e *Engine) Parse(ctx context.Context, query string) (_ *Document, errs []Error) {
	defer RecoverInto(ctx, &errs)
	tokens, emptySetEnds, err := checkTokens(&ast.Source{Input: query}, &e.limits)
	padded, inserted := insertPlaceholders(query, emptySetEnds)
	var syntax *ast.QueryDocument
	if err == nil {
		syntax, err = parser.ParseQuery(&ast.Source{Input: padded})
	}
	d := &Document{Text: query, Size: 500 + len(query) + tokens*bytesPerToken, syntax: syntax, tokens: tokens}
	var fieldPositions []*ast.Position
	if err != nil {
		errs = newDocumentErrors(graph.CodeParseFailed, gqlerror.WrapIfUnwrapped(err))
	} else {
		fieldPositions = inserted.removeFrom(syntax)
		errs = newDocumentErrors(graph.CodeValidationFailed, validate(e.schema, &e.limits, d)...)
	}
	if inserted != nil {
		d.Size += len(padded)
		inserted.restoreColumns(errs, fieldPositions)
	}
	if errs != nil {
		d.attachCost(errs)
		return nil, errs
	}
	return d, nil
}

// attachCost stores the document's counts in the first error, so that a batch is charged for invalid operations too.
func (d *Document) attachCost(errs []Error) {
	if errs != nil {
		errs[0].cost = &cost{tokens: d.tokens, selections: d.selections}
	}
}
