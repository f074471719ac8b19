package engine

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph"
)

// Batch makes one plan of several operations, whose response is a JSON array of theirs.
// They share each round of reads, and every limit.
type Batch struct {
	plan           *Plan
	mutationFields int
}

// batchEntry is one operation of a batch: its plan, or the errors that prevented planning.
type batchEntry struct {
	plan   *Plan
	errors []Error
}

// cost is an operation's counts against the limits of a request.
type cost struct{ tokens, selections, aliases, argumentBytes int }

// NewBatch makes an empty batch.
func (e *Engine) NewBatch() *Batch {
	return &Batch{plan: &Plan{Kind: ast.Query, limits: &e.limits, encodings: e.encodings, batch: []batchEntry{}}}
}

var errBatchedSubscription = graph.Errorf(graph.CodeBadRequest, "A subscription cannot be part of a batch. Send it by itself.")

// Add fails if the operation takes the batch past a limit. A subscription is answered with an error.
func (b *Batch) Add(p *Plan) *graph.Error {
	if p.Kind == ast.Subscription {
		errs := ErrorsOf(errBatchedSubscription)
		errs[0].cost = new(p.cost)
		return b.AddErrors(errs)
	}
	all := b.plan
	all.batch, all.types, all.Size = append(all.batch, batchEntry{plan: p}), append(all.types, p.types...), all.Size+p.Size
	if p.Name != "" {
		all.Name = strings.TrimPrefix(all.Name+","+p.Name, ",")
	}
	if p.Kind == ast.Mutation {
		all.Kind = ast.Mutation
		b.mutationFields += p.root.objects[0].count
	}
	return b.charge(p.cost)
}

func (b *Batch) charge(c cost) *graph.Error {
	all, limits := b.plan, b.plan.limits
	all.cost.tokens += c.tokens
	all.cost.selections += c.selections
	all.cost.aliases += c.aliases
	all.cost.argumentBytes += c.argumentBytes
	switch {
	case all.cost.tokens > limits.Tokens:
		return graph.NewTooCostlyError(limits.Tokens, "tokens in a batch's documents", "max-tokens")
	case all.cost.selections > limits.Selections:
		return graph.NewTooCostlyError(limits.Selections, "selections in a batch's documents, with their fragments expanded", "max-selections")
	case all.cost.aliases > limits.Aliases:
		return graph.NewTooCostlyError(limits.Aliases, "aliases in a batch", "max-aliases")
	case all.cost.argumentBytes > maxArgumentBytes:
		return graph.NewTooCostlyError(maxArgumentBytes, "bytes of arguments in a batch, counted at each use", "")
	case b.mutationFields > maxMutationFields:
		return graph.NewTooCostlyError(maxMutationFields, "fields in a batch's mutations", "")
	}
	return nil
}

// AddErrors adds an operation that cannot be executed. It fails as Add does.
func (b *Batch) AddErrors(errs []Error) *graph.Error {
	b.plan.batch = append(b.plan.batch, batchEntry{errors: errs})
	b.plan.Size += len(errs) * 2 * maxMessageLength
	if errs[0].cost == nil {
		return nil
	}
	return b.charge(*errs[0].cost)
}

// Plan has the operations' names, joined by commas, and is a mutation if any of them is. Nothing may be added afterwards.
func (b *Batch) Plan() *Plan { return b.plan }

// startBatch runs queries concurrently. A mutation runs after all earlier operations and before all later ones.
func (x *Execution) startBatch() {
	for _, operation := range x.plan.batch {
		if operation.plan == nil {
			continue
		}
		if operation.plan.Kind == ast.Mutation {
			x.finishRounds()
		}
		x.startOperation(operation.plan, x.addRoot(operation.plan))
		if operation.plan.Kind == ast.Mutation {
			x.finishRounds()
		}
	}
	x.finishRounds()
	x.readyAt = time.Now().UnixMicro()
}

// writeBatch gives the extensions only to the operations whose own data is stale.
func (x *Execution) writeBatch(w *writer, out []byte, ifStale string) (_ []byte, hasData bool) {
	out, roots := append(out, '['), x.roots
	for i, operation := range x.plan.batch {
		if i > 0 {
			out = append(out, ',')
		}
		if operation.plan == nil {
			w.errors = append(w.errors, operation.errors...)
			out = AppendErrors(append(out, `{"errors":`...), operation.errors)
		} else {
			var ok bool
			out, ok = w.writeGroup(append(out, '{'), roots[0], roots[0].getExtensions(ifStale, x.readyAt))
			roots, hasData = roots[1:], hasData || ok
		}
		out = w.checkCapacity(append(out, '}'))
	}
	return append(out, ']'), hasData
}

// RepeatInArray returns a JSON array of count copies of body, for clients that require one response per operation.
func RepeatInArray(body []byte, count int) []byte {
	return slices.Concat([]byte("["), bytes.Join(slices.Repeat([][]byte{body}, count), []byte(",")), []byte("]"))
}
