package binding

import (
	"encoding/json/jsontext"
	"strings"
	"testing"
)

func TestAppendStringMatchesAppendQuoteForEachCharacterAndIndex(t *testing.T) {
	for _, filler := range []string{"abcdefghijklmnopqrst", "éééééééééé", "!#[]!#[]!#[]!#[]!#[]"} {
		for character := range rune(0x100) {
			for length := range len([]rune(filler)) {
				for index := range length + 1 {
					text := string([]rune(filler)[:index]) + string(character) + string([]rune(filler)[index:length])
					if expected, _ := jsontext.AppendQuote(nil, text); string(AppendString(nil, text)) != string(expected) {
						t.Fatalf("got %s, expected %s", AppendString(nil, text), expected)
					}
				}
			}
		}
	}
}

func TestLiteralAppendDoesNotReallocateIfTheTextFits(t *testing.T) {
	for length := range 40 {
		text := strings.Repeat("k", length)
		literal := NewLiteral(text)
		for spareCapacity := range 60 {
			buffer := append(make([]byte, 0, 1+spareCapacity), '{')
			if actual := literal.Append(buffer); string(actual) != "{"+text || length <= spareCapacity && &actual[0] != &buffer[0] {
				t.Fatalf("length %d, spare capacity %d: got %q; expected the text, in the same buffer if it fits", length, spareCapacity, actual)
			}
		}
	}
}
