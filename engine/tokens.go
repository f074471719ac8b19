package engine

import (
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"
	"github.com/vektah/gqlparser/v2/lexer"

	"switchboard/graph"
)

// These limits are far above any real document, so they have no flags.
const (
	maxNameLength   = 128
	maxStringLength = 4096
	maxValueDepth   = 16
)

// checkTokens counts a document's tokens, so that one past a limit is rejected before its tree takes any memory.
// emptySetEnds has the closing brace of each empty selection set.
func checkTokens(source *ast.Source, limits *Limits) (tokens int, emptySetEnds []ast.Position, _ error) {
	lex := lexer.New(source)
	// gqlparser turns half of a surrogate pair into U+FFFD, which a search would then fail to find.
	containsReplacementChar := sync.OnceValue(func() bool {
		return strings.ContainsRune(source.Input, utf8.RuneError) || strings.Contains(strings.ToLower(source.Input), `\ufffd`)
	})
	// Outside parentheses, braces are selections, whose depth has a limit of its own.
	parentheses, valueDepth := 0, 0
	for previous := (lexer.Token{}); ; {
		token, err := lex.ReadToken()
		if err != nil {
			return 0, nil, newLexicalError(source, token, err)
		}
		switch token.Kind {
		case lexer.EOF:
			return tokens, emptySetEnds, nil
		case lexer.ParenL:
			parentheses++
		case lexer.ParenR:
			parentheses--
		case lexer.BracketL, lexer.BraceL:
			valueDepth += min(parentheses, 1)
		case lexer.BracketR, lexer.BraceR:
			valueDepth -= min(parentheses, 1)
			if parentheses == 0 && previous.Kind == lexer.BraceL && token.Kind == lexer.BraceR {
				emptySetEnds = append(emptySetEnds, token.Pos)
			}
		case lexer.Name, lexer.Int, lexer.Float:
			if len(token.Value) > maxNameLength {
				return 0, nil, graph.NewTooCostlyError(maxNameLength, "characters in a name or number", "")
			}
		case lexer.String, lexer.BlockString:
			if len(token.Value) > maxStringLength {
				return 0, nil, graph.NewTooCostlyError(maxStringLength, "bytes in a string", "")
			}
			if strings.ContainsRune(token.Value, utf8.RuneError) && !containsReplacementChar() {
				return 0, nil, gqlerror.ErrorPosf(&token.Pos, `The string has half of a surrogate pair (\uD800 to \uDFFF), which is no character.`)
			}
		}
		switch tokens++; {
		case tokens > limits.Tokens:
			return 0, nil, graph.NewTooCostlyError(limits.Tokens, "tokens in a document", "max-tokens")
		case valueDepth > maxValueDepth:
			return 0, nil, graph.NewTooCostlyError(maxValueDepth, "levels in an argument", "")
		case isInvalidSequence(previous, token):
			return 0, nil, gqlerror.ErrorPosf(&token.Pos, "Unexpected %s", token)
		case token.Kind != lexer.Comment:
			previous = token
		}
	}
}

// newLexicalError preserves the lexer's message, which the parser would reduce to "Unexpected <Invalid>". The lexer reports
// only a character's first byte, which is wrong for a pasted curly quote or no-break space.
func newLexicalError(source *ast.Source, at lexer.Token, err error) error {
	index := 0
	for _, character := range source.Input {
		if index == at.Pos.Start && character >= utf8.RuneSelf {
			return gqlerror.ErrorPosf(&at.Pos, "The character %#U is allowed only in a string or a comment.", character)
		}
		index++
	}
	return err
}

// isInvalidSequence detects the syntax errors that gqlparser accepts: `1st` as two tokens, and `... "on" Query`.
func isInvalidSequence(previous, token lexer.Token) bool {
	if previous.Kind == lexer.Int || previous.Kind == lexer.Float {
		return token.Kind == lexer.Name && token.Pos.Start == previous.Pos.End
	}
	return previous.Kind == lexer.Spread && (token.Kind == lexer.String || token.Kind == lexer.BlockString)
}
