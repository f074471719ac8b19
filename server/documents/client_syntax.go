package documents

import (
	"slices"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/formatter"
	"github.com/vektah/gqlparser/v2/lexer"
	"github.com/vektah/gqlparser/v2/parser"

	"switchboard/graph"
)

// clientDirectives are those that Apollo Client removes before it sends an operation. urql's begin with an underscore.
var clientDirectives = []string{"connection", "export", "nonreactive", "unmask"}

// removeClientSyntax returns document as a client would send it: without client directives, without @client selections, and without
// the variables and fragments that only those used. A selection set that is left empty selects __typename.
// GraphQL Code Generator does only part of this. A client-only subscription is dropped, since it cannot select __typename, so the result may be empty.
func removeClientSyntax(document string) (string, error) {
	syntax, err := parser.ParseQuery(&ast.Source{Input: fillSelectionSets(document)})
	if err != nil {
		return "", err
	}
	schema := graph.NewExecutableSchema(graph.Config{}).Schema()
	rootTypes := map[ast.Operation]*ast.Definition{ast.Query: schema.Query, ast.Mutation: schema.Mutation, ast.Subscription: schema.Subscription}
	var result ast.QueryDocument
	for _, operation := range syntax.Operations {
		f := clientSyntaxFilter{schema: schema, fragments: syntax.Fragments, usedVariables: map[string]bool{}, usedFragments: map[string]bool{}}
		operation.Directives = f.filterDirectives(operation.Directives)
		operation.SelectionSet = f.filterSelections(operation.SelectionSet, rootTypes[operation.Operation])
		operation.VariableDefinitions = slices.DeleteFunc(operation.VariableDefinitions, func(v *ast.VariableDefinition) bool { return !f.usedVariables[v.Variable] })
		if operation.Operation != ast.Subscription || slices.ContainsFunc(operation.SelectionSet, isServerSelection) {
			result.Operations = append(result.Operations, operation)
			for _, fragment := range syntax.Fragments {
				if f.usedFragments[fragment.Name] && !slices.Contains(result.Fragments, fragment) {
					result.Fragments = append(result.Fragments, fragment)
				}
			}
		}
	}
	if len(syntax.Operations) == 0 {
		return document, nil // Validation reports it.
	}
	var text strings.Builder
	formatter.NewFormatter(&text).FormatQueryDocument(&result)
	return text.String(), nil
}

func isServerSelection(selection ast.Selection) bool {
	field, isField := selection.(*ast.Field)
	return !isField || field.Name != typename
}

// clientSyntaxFilter edits one operation and the fragments that it reaches, and records what they still use.
type clientSyntaxFilter struct {
	schema                       *ast.Schema
	fragments                    ast.FragmentDefinitionList
	usedVariables, usedFragments map[string]bool
}

// filterSelections takes a nil parentType for a type that the schema lacks, which validation then reports.
func (f *clientSyntaxFilter) filterSelections(selections ast.SelectionSet, parentType *ast.Definition) (remaining ast.SelectionSet) {
	for _, selection := range selections {
		switch s := selection.(type) {
		case *ast.Field:
			if s.Directives.ForName("client") != nil {
				continue
			}
			f.recordVariables(s.Arguments)
			s.Directives = f.filterDirectives(s.Directives)
			if fieldType := f.getFieldType(parentType, s.Name); s.SelectionSet != nil || fieldType != nil && fieldType.IsCompositeType() {
				s.SelectionSet = f.filterSelections(s.SelectionSet, fieldType)
			}
		case *ast.InlineFragment:
			if s.Directives.ForName("client") != nil {
				continue
			}
			fragmentType := parentType
			if s.TypeCondition != "" {
				fragmentType = f.schema.Types[s.TypeCondition]
			}
			s.Directives, s.SelectionSet = f.filterDirectives(s.Directives), f.filterSelections(s.SelectionSet, fragmentType)
		case *ast.FragmentSpread:
			if s.Directives.ForName("client") != nil {
				continue
			}
			s.Directives = f.filterDirectives(s.Directives)
			if fragment := f.fragments.ForName(s.Name); fragment != nil && !f.usedFragments[s.Name] {
				f.usedFragments[s.Name] = true
				fragment.Directives = f.filterDirectives(fragment.Directives)
				fragment.SelectionSet = f.filterSelections(fragment.SelectionSet, f.schema.Types[fragment.TypeCondition])
			}
		}
		remaining = append(remaining, selection)
	}
	if remaining == nil {
		return ast.SelectionSet{&ast.Field{Alias: typename, Name: typename}}
	}
	return remaining
}

func (f *clientSyntaxFilter) getFieldType(parentType *ast.Definition, name string) *ast.Definition {
	if parentType != nil {
		if field := parentType.Fields.ForName(name); field != nil {
			return f.schema.Types[field.Type.Name()]
		}
	}
	return nil
}

func (f *clientSyntaxFilter) filterDirectives(directives ast.DirectiveList) (remaining ast.DirectiveList) {
	for _, directive := range directives {
		if !slices.Contains(clientDirectives, directive.Name) && !strings.HasPrefix(directive.Name, "_") {
			f.recordVariables(directive.Arguments)
			remaining = append(remaining, directive)
		}
	}
	return remaining
}

func (f *clientSyntaxFilter) recordVariables(arguments ast.ArgumentList) {
	var visit func(*ast.Value)
	visit = func(value *ast.Value) {
		if value.Kind == ast.Variable {
			f.usedVariables[value.Raw] = true
		}
		for _, child := range value.Children {
			visit(child.Value)
		}
	}
	for _, argument := range arguments {
		visit(argument.Value)
	}
}

const typename = "__typename"

var definitionKeywords = []string{"query", "mutation", "subscription", "fragment"}

// fillSelectionSets selects __typename in each empty selection set, and in each operation or fragment that has no selection set.
// GraphQL Code Generator writes those where it has removed every field, as in `query Sidebar`.
func fillSelectionSets(document string) string {
	var filled strings.Builder
	runes, copiedCount := []rune(document), 0 // A token's Start counts runes.
	insertBefore := func(token lexer.Token, text string) {
		filled.WriteString(string(runes[copiedCount:token.Pos.Start]) + text)
		copiedCount = token.Pos.Start
	}

	var previous lexer.Token
	var braceDepth, parenthesisDepth int
	var needsSelectionSet, expectsName bool
	for tokens := lexer.New(&ast.Source{Input: document}); previous.Kind != lexer.EOF; {
		token, err := tokens.ReadToken()
		switch {
		case err != nil:
			return document
		case token.Kind == lexer.ParenL:
			parenthesisDepth++
		case token.Kind == lexer.ParenR:
			parenthesisDepth--
		case token.Kind == lexer.Comment, parenthesisDepth > 0 && token.Kind != lexer.EOF:
			continue
		}

		isName := token.Kind == lexer.Name
		startsDefinition := isName && braceDepth == 0 && !expectsName && slices.Contains(definitionKeywords, token.Value)
		startsNext := startsDefinition || token.Kind == lexer.Spread
		switch {
		case needsSelectionSet && (startsNext || token.Kind == lexer.BraceR || token.Kind == lexer.EOF):
			insertBefore(token, " { "+typename+" } ")
			needsSelectionSet = false
		case previous.Kind == lexer.BraceL && token.Kind == lexer.BraceR:
			insertBefore(token, typename)
		case token.Kind == lexer.BraceL, previous.Kind == lexer.Spread && isName && token.Value != "on":
			needsSelectionSet = false
		}
		switch token.Kind {
		case lexer.BraceL:
			braceDepth++
		case lexer.BraceR:
			braceDepth--
		}
		needsSelectionSet = needsSelectionSet || startsNext
		expectsName = startsDefinition || token.Kind == lexer.At || isName && token.Value == "on"
		previous = token
	}
	return filled.String() + string(runes[copiedCount:])
}
