package engine

import "switchboard/graph"

// incomplete is the single INCOMPLETE error of a field, shared by all objects that have that field in one result.
type incomplete struct {
	index   int                   // in the writer's errors
	counted map[*graph.Error]bool // Objects that show the same survey give the same error.
}

// mergeIncomplete adds err to the field's earlier one. If there is none, the caller must add err as the writer's next error.
func (w *writer) mergeIncomplete(field *value, err *graph.Error) (merged bool) {
	first := w.incomplete[field]
	if first == nil {
		if w.incomplete == nil {
			w.incomplete = map[*value]*incomplete{}
		}
		w.incomplete[field] = &incomplete{len(w.errors), map[*graph.Error]bool{err: true}}
		return false
	}
	if !first.counted[err] {
		first.counted[err] = true
		shown := &w.errors[first.index]
		sum := graph.NewIncompleteError(shown.Extensions.Add(err.Progress))
		shown.Message, shown.Extensions = sum.Message, sum.Extensions
	}
	return true
}
