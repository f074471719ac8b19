package engine

import (
	"encoding/json/jsontext"
	"strconv"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"

	"switchboard/graph/binding"
)

// AppendErrors writes a JSON list.
func AppendErrors(out []byte, errs []Error) []byte { return appendList(out, errs, appendError) }

// appendError encodes e as its struct tags specify. With reflection, four errors cost a quarter of a small response's time.
func appendError(out []byte, e Error) []byte {
	out, _ = jsontext.AppendQuote(append(out, `{"message":`...), e.Message) // It also replaces invalid UTF-8.
	if len(e.Locations) > 0 {
		out = appendList(append(out, `,"locations":`...), e.Locations, func(out []byte, at gqlerror.Location) []byte {
			return append(appendNumber(appendNumber(out, `{"line":`, at.Line), `,"column":`, at.Column), '}')
		})
	}
	if len(e.Path) > 0 {
		out = appendPath(append(out, `,"path":`...), e.Path)
	}
	x := &e.Extensions
	out = binding.AppendName(append(out, `,"extensions":{"code":`...), string(x.Code))
	if x.Provider != "" {
		out = binding.AppendName(append(out, `,"provider":`...), string(x.Provider))
	}
	if x.RequiredScope != "" {
		out = binding.AppendString(append(out, `,"requiredScope":`...), x.RequiredScope)
	}
	for i, number := range [...]int{x.RetryAfter, x.Limit, x.Total, x.Pending, x.Failed, x.SecondsLeft} {
		if number != 0 {
			out = appendNumber(out, extensionKeys[i], number)
		}
	}
	return append(out, "}}"...)
}

var extensionKeys = [...]string{`,"retryAfter":`, `,"limit":`, `,"total":`, `,"pending":`, `,"failed":`, `,"secondsLeft":`}

func appendPath(out []byte, path ast.Path) []byte {
	return appendList(out, path, func(out []byte, step ast.PathElement) []byte {
		if index, ok := step.(ast.PathIndex); ok {
			return appendNumber(out, "", int(index))
		}
		return binding.AppendName(out, string(step.(ast.PathName)))
	})
}

func appendNumber(out []byte, key string, number int) []byte {
	return strconv.AppendInt(append(out, key...), int64(number), 10)
}

func appendList[T any](out []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	out = append(out, '[')
	for i, item := range items {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendItem(out, item)
	}
	return append(out, ']')
}
