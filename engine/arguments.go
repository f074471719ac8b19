package engine

import (
	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph"
)

const (
	// A variable or a fragment's argument is copied for each field that uses it, so each use counts.
	maxArgumentBytes = 1 << 20
	bytesPerValue    = 16
	// A resolver reads its arguments again for each object of a list, so the bytes beyond ordinaryArgumentBytes count for
	// each call.
	ordinaryArgumentBytes = 256
	maxArgumentBytesRead  = 16 << 20
)

// coerceAndChargeArguments coerces a field's or a directive's arguments, and charges for them.
func (p *planner) coerceAndChargeArguments(definitions ast.ArgumentDefinitionList, given ast.ArgumentList) map[string]any {
	if len(definitions) == 0 {
		return nil
	}
	values, err := coerceArguments(p.schema, definitions, given, p.variables)
	if err != nil {
		Abort(graph.Errorf(graph.CodeBadUserInput, "The argument %v.", err))
	}
	if given != nil {
		p.argumentBytes += estimateSize(values)
	}
	if p.argumentBytes > maxArgumentBytes {
		abortTooCostly(maxArgumentBytes, "bytes of arguments, counted at each use", "")
	}
	return values
}

// chargeArguments counts the long arguments of one resolver call against maxArgumentBytesRead.
func (x *Execution) chargeArguments(valuePlan *value) {
	if x.argumentBytes += valuePlan.excessArgumentBytes; x.argumentBytes > maxArgumentBytesRead {
		abortTooCostly(maxArgumentBytesRead, "bytes of long arguments, counted for each object that has their field", "")
	}
}

func estimateSize(value any) int {
	size := bytesPerValue
	switch value := value.(type) {
	case string:
		size += len(value)
	case []any:
		for _, item := range value {
			size += estimateSize(item)
		}
	case map[string]any:
		for _, field := range value {
			size += estimateSize(field)
		}
	}
	return size
}
