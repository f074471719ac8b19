package binding

import (
	"encoding/binary"
	"encoding/json/jsontext"
	"errors"
	"math"
	"slices"
	"strconv"
)

// Literal is JSON that is known at planning time, such as an object key.
type Literal struct {
	Text   string
	prefix [16]byte // the first bytes of Text, padded with zeros
}

// NewLiteral returns the Literal for text.
func NewLiteral(text string) Literal {
	l := Literal{Text: text}
	copy(l.prefix[:], text)
	return l
}

// Append appends l.Text to out. If the text fits in l.prefix, it copies all 16 bytes, and the next append overwrites the
// padding. A fixed-size copy is one instruction instead of a function call, and a response consists mostly of short keys.
func (l *Literal) Append(out []byte) []byte {
	spareCapacity := out[len(out):cap(out)]
	if len(l.Text) > len(l.prefix) || len(spareCapacity) < len(l.prefix) {
		return append(out, l.Text...)
	}
	*(*[len(l.prefix)]byte)(spareCapacity) = l.prefix
	return out[:len(out)+len(l.Text)]
}

// AppendString appends text as a JSON string. text must be valid UTF-8, as decoded provider responses are. Almost no text
// needs escaping, so it is copied and checked in one pass, which is several times faster than jsontext.AppendQuote.
func AppendString(out []byte, text string) []byte {
	const wordSize = 8
	end := len(out) + len(text) + 2
	quoted := slices.Grow(out, len(text)+2)[:end]
	quoted[len(out)], quoted[end-1] = '"', '"'
	destination, escapeBits := quoted[len(out)+1:end-1], uint64(0)
	if last := len(text) - wordSize; last >= 0 {
		for i := 0; i < last; i += wordSize {
			escapeBits |= copyWord(destination[i:], text[i:])
		}
		escapeBits |= copyWord(destination[last:], text[last:]) // This word may overlap the previous one.
	} else {
		for i := range destination {
			destination[i] = text[i]
			if text[i] < ' ' || text[i] == '"' || text[i] == '\\' {
				escapeBits = 1
			}
		}
	}
	if escapeBits != 0 {
		quoted, _ = jsontext.AppendQuote(out, text)
	}
	return quoted
}

// copyWord copies eight bytes, and returns a nonzero value if any of them needs escaping.
// Subtracting n from every byte of a word sets a previously clear high bit only if some byte is less than n.
func copyWord(destination []byte, text string) uint64 {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	word := binary.LittleEndian.Uint64([]byte(text[:8]))
	binary.LittleEndian.PutUint64(destination, word)
	return ((word - ones*' ') | (word ^ ones*'"' - ones) | (word ^ ones*'\\' - ones)) &^ word & highBits
}

// AppendName appends text as a JSON string without escaping it. Use it only for GraphQL names, such as enum values.
func AppendName(out []byte, text string) []byte {
	return append(append(append(out, '"'), text...), '"')
}

// AppendFloat appends number. It returns an error for infinities and NaN, which JSON cannot represent.
func AppendFloat(out []byte, number float64) ([]byte, error) {
	if math.IsInf(number, 0) || math.IsNaN(number) {
		return out, errors.New("a Float is infinite or not a number")
	}
	return strconv.AppendFloat(out, number, 'g', -1, 64), nil
}
