// Package bom decodes text that may start with a byte order mark, as Windows editors, PowerShell and .NET servers write it.
// The BOM is removed, and UTF-16 becomes UTF-8. All other bytes are unchanged, so callers can still reject invalid UTF-8.
package bom

import (
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func newDecoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// NewReader decodes source as a stream.
func NewReader(source io.Reader) io.Reader { return transform.NewReader(source, newDecoder()) }

// Decode returns the decoded text. The result may share memory with text.
func Decode(text []byte) []byte {
	if len(text) == 0 || text[0] < utf8.RuneSelf { // No BOM starts with ASCII. This saves a copy of every request body.
		return text
	}
	decoded, _, _ := transform.Bytes(newDecoder(), text) // The decoder has no error for complete input.
	return decoded
}
