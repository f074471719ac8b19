package engine

import (
	"cmp"
	"slices"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"
)

// placeholders are the locations, in document order, of the fields that insertPlaceholders adds.
//
// The specification allows an empty selection set, but gqlparser's parser does not. So `{}` is parsed as `{_}`,
// and the field is then removed. That leaves a SelectionSet that is empty but not nil; nil means that there were no braces.
type placeholders []gqlerror.Location

// insertPlaceholders returns query with a one-character field before each of closingBraces.
func insertPlaceholders(query string, closingBraces []ast.Position) (string, placeholders) {
	if len(closingBraces) == 0 {
		return query, nil
	}
	var padded strings.Builder
	var inserted placeholders
	runes, copiedCount, columnShift := []rune(query), 0, 0 // Position.Start counts runes.
	for i, brace := range closingBraces {
		if i > 0 && closingBraces[i-1].Line != brace.Line {
			columnShift = 0
		}
		padded.WriteString(string(runes[copiedCount:brace.Start]) + "_")
		inserted = append(inserted, gqlerror.Location{Line: brace.Line, Column: brace.Column + columnShift})
		copiedCount, columnShift = brace.Start, columnShift+1
	}
	return padded.String() + string(runes[copiedCount:]), inserted
}

// removeFrom deletes the placeholders from document, and returns the positions of its other fields, for restoreColumns.
func (p placeholders) removeFrom(document *ast.QueryDocument) (fieldPositions []*ast.Position) {
	if p == nil {
		return nil
	}
	var visit func(*ast.SelectionSet)
	visit = func(selections *ast.SelectionSet) {
		for _, selection := range *selections {
			switch s := selection.(type) {
			case *ast.Field:
				if _, isPlaceholder := p.findIndex(s.Position.Line, s.Position.Column); isPlaceholder {
					*selections = ast.SelectionSet{}
					return
				}
				fieldPositions = append(fieldPositions, s.Position)
				visit(&s.SelectionSet)
			case *ast.InlineFragment:
				visit(&s.SelectionSet)
			}
		}
	}
	for _, operation := range document.Operations {
		visit(&operation.SelectionSet)
	}
	for _, fragment := range document.Fragments {
		visit(&fragment.SelectionSet)
	}
	return fieldPositions
}

// restoreColumns converts the columns of errs and fieldPositions to those of the text without placeholders.
func (p placeholders) restoreColumns(errs []Error, fieldPositions []*ast.Position) {
	for _, err := range errs {
		for i, location := range err.Locations {
			err.Locations[i].Column -= p.countBefore(location.Line, location.Column)
		}
	}
	for _, position := range fieldPositions {
		position.Column -= p.countBefore(position.Line, position.Column)
	}
}

// countBefore returns the number of placeholders on line that precede column.
func (p placeholders) countBefore(line, column int) int {
	start, _ := p.findIndex(line, 0)
	end, _ := p.findIndex(line, column)
	return end - start
}

func (p placeholders) findIndex(line, column int) (index int, found bool) {
	return slices.BinarySearchFunc(p, gqlerror.Location{Line: line, Column: column}, func(a, b gqlerror.Location) int {
		return cmp.Or(a.Line-b.Line, a.Column-b.Column)
	})
}
