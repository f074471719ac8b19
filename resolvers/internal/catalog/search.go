package catalog

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"switchboard/graph"
)

const maxSearchLength = 256

// Search is a normalized `search` argument. The empty Search matches every text.
type Search string

// ParseSearch validates argument, which may be nil.
func ParseSearch(argument *string) (Search, error) {
	if argument == nil {
		return "", nil
	}
	text := strings.TrimSpace(*argument)
	if length := utf8.RuneCountInString(text); length > maxSearchLength {
		return "", graph.Errorf(graph.CodeBadUserInput, "`search` has %d characters, but may have at most %d.", length, maxSearchLength)
	}
	return Search(strings.Clone(normalizeForSearch(text))), nil // A List caches the filterKey, which must not retain the request's body.
}

// Matches reports whether text contains s.
func (s Search) Matches(text string) bool {
	return strings.Contains(normalizeForSearch(text), string(s))
}

// foldCase removes differences in case and Unicode normalization form, for sorting names and comparing ids.
// Unlike normalizeForSearch, it preserves accents. The positions of stored cursors depend on its output.
func foldCase(text string) string {
	if utf8.RuneCountInString(text) == len(text) { // ASCII needs no Unicode tables.
		return strings.ToLower(text)
	}
	return norm.NFC.String(cases.Fold().String(text))
}

// newSearchText normalizes and joins the searchable fields of a node.
// The separator cannot occur in UTF-8, so a search never matches across two fields.
func newSearchText(texts ...string) string {
	for i, text := range texts {
		texts[i] = normalizeForSearch(text)
	}
	return strings.Join(texts, "\xff")
}

// normalizeForSearch removes differences in case, accents, width and Unicode normalization form.
func normalizeForSearch(text string) string {
	if utf8.RuneCountInString(text) == len(text) { // ASCII needs no Unicode tables.
		return strings.ToLower(text)
	}
	stripped := strings.Map(func(r rune) rune {
		if isIgnorable(r) {
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r)) // Converting to upper case first maps ı to i and ς to σ.
	}, norm.NFKD.String(text))
	// Recompose, so that a search cannot match part of a character: 하 in 한, or カ in ガ.
	return norm.NFC.String(baseLetterReplacer.Replace(stripped))
}

// isIgnorable reports whether r is an accent or another optional mark, such as a Hebrew or Arabic vowel point.
// The marks of Indic and South-East Asian scripts are not ignorable, since they encode vowels and tones.
func isIgnorable(r rune) bool {
	const (
		voiced, semiVoiced = '\u3099', '\u309A' // Japanese ハ, バ and パ are three syllables.
		tatweel            = '\u0640'           // elongates an Arabic word without changing it
		nuktaClass         = 7                  // the combining class of the dot in ज़, which is often omitted
	)
	switch {
	case r < utf8.RuneSelf, r == voiced, r == semiVoiced:
		return false
	case unicode.IsMark(r):
		return unicode.In(r, unicode.Inherited, unicode.Cyrillic, unicode.Hebrew, unicode.Arabic, unicode.Syriac) ||
			norm.NFD.PropertiesString(string(r)).CCC() == nuktaClass
	}
	return r == tatweel || unicode.Is(unicode.Cf, r) // Cf has invisible characters, such as the soft hyphen and joiners.
}

// baseLetterReplacer replaces the lower-case letters that NFKD does not decompose: letters with a stroke or a hook, and ligatures.
var baseLetterReplacer = func() *strings.Replacer {
	var pairs []string
	for base, letters := range map[string]string{
		"a": "ⱥ", "b": "ƀɓ", "c": "ȼƈꞓ", "d": "đðɗɖ", "e": "ɇ", "f": "ƒꞙ", "g": "ǥɠ", "h": "ħɦ", "i": "ɨ", "j": "ɉ", "k": "ƙꝁ",
		"l": "łƚ", "n": "ɲ", "o": "øɵ", "p": "ƥᵽ", "q": "ꝗ", "r": "ɍ", "t": "ŧƭʈ", "u": "ʉ", "v": "ʋ", "y": "ƴɏ", "z": "ƶ",
		"ae": "æ", "oe": "œ", "ss": "ß", "th": "þ",
		"г": "ґғ", "ж": "җ", "з": "ҙ", "к": "қҝҟ", "н": "ң", "с": "ҫ", "х": "ҳ", "ч": "ҷҹ", "ү": "ұ",
	} {
		for _, letter := range letters {
			pairs = append(pairs, string(letter), base)
		}
	}
	return strings.NewReplacer(pairs...)
}()
