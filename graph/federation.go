package graph

import (
	"slices"
	"strings"
	"sync"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/formatter"
	"github.com/vektah/gqlparser/v2/parser"
)

// EntityKeys maps each member of the union _Entity to the field by which other subgraphs refer to it.
var EntityKeys = map[string]string{
	"Organization":       "id",
	"Service":            "id",
	"Reason":             "id",
	"ServiceConnection":  "key",
	"TurnZeroConnection": "key",
}

// Subgraph is the model of _Service.
type Subgraph struct{ SDL string }

// Version 2.4 is the first with subscriptions.
const federationLink = `extend schema @link(url: "https://specs.apollo.dev/federation/v2.4", import: ["@key", "@shareable"])` + "\n\n"

// SubgraphSDL returns the schema with the directives that composition requires.
var SubgraphSDL = sync.OnceValue(func() string {
	document, err := parser.ParseSchema(&ast.Source{Input: SDL})
	if err != nil {
		panic(err) // Unreachable: gqlgen parsed the same text.
	}
	for _, definition := range document.Definitions {
		if field, ok := EntityKeys[definition.Name]; ok {
			fields := &ast.Argument{Name: "fields", Value: &ast.Value{Kind: ast.StringValue, Raw: field}}
			definition.Directives = append(definition.Directives, &ast.Directive{Name: "key", Arguments: ast.ArgumentList{fields}})
		}
	}
	// Other subgraphs with paged lists also define PageInfo, and composition requires @shareable on each definition.
	pageInfo := document.Definitions.ForName("PageInfo")
	pageInfo.Directives = append(pageInfo.Directives, &ast.Directive{Name: "shareable"})
	// In a supergraph, the router implements @defer.
	document.Directives = slices.DeleteFunc(document.Directives, func(d *ast.DirectiveDefinition) bool { return d.Name == "defer" })

	var text strings.Builder
	formatter.NewFormatter(&text, formatter.WithIndent("  ")).FormatSchemaDocument(document)
	return federationLink + text.String()
})
