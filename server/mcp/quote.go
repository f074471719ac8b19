package mcp

import (
	"encoding/binary"
	"encoding/json/jsontext"
	"math/bits"
	"slices"
	"unicode/utf8"
)

const (
	wordSize = 8
	// Multiplying a byte by eachByte repeats it in every byte of a word.
	eachByte = 0x0101010101010101
)

// findBytesBelow returns a word with the high bit of each byte of word that is less than limit, which is at most 0x80.
func findBytesBelow(word, limit uint64) uint64 {
	return ^(word&(0x7f*eachByte) + (0x80-limit)*eachByte | word) & (0x80 * eachByte)
}

// appendQuoted is jsontext.AppendQuote for text that is itself JSON, and so has a quote every few bytes.
// It reads a word at a time, because a loop over bytes costs more than the rest of a large call.
func appendQuoted(buffer, text []byte) []byte {
	output := append(slices.Grow(buffer, 2*len(text)+2*wordSize), '"')
	output, length := output[:cap(output)], len(output)
	rest, controlBytes := text, uint64(0)
	for ; len(rest) >= wordSize; rest = rest[wordSize:] {
		word := binary.LittleEndian.Uint64(rest)
		controlBytes |= findBytesBelow(word, ' ')
		binary.LittleEndian.PutUint64(output[length:], word)
		for found := findBytesBelow(word^'"'*eachByte, 1) | findBytesBelow(word^'\\'*eachByte, 1); found != 0; found &= found - 1 {
			index := bits.TrailingZeros64(found) / 8
			output[length+index] = '\\'
			length++
			binary.LittleEndian.PutUint64(output[length+index:], word>>(8*index))
		}
		length += wordSize
	}
	output = output[:length]
	for _, b := range rest {
		if b == '"' || b == '\\' {
			output = append(output, '\\')
		}
		output, controlBytes = append(output, b), controlBytes|findBytesBelow(uint64(b)*eachByte, ' ')
	}
	if controlBytes != 0 || !utf8.Valid(text) {
		buffer, _ = jsontext.AppendQuote(buffer, text) // It replaces invalid UTF-8, and also reports that as an error.
		return buffer
	}
	return append(output, '"')
}

// quoteString returns text as a JSON string, in which invalid UTF-8 is replaced.
func quoteString(text string) jsontext.Value {
	quoted, _ := jsontext.AppendQuote(nil, text)
	return quoted
}
