package mcp

import (
	"cmp"
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/formatter"
	"github.com/vektah/gqlparser/v2/parser"
	"github.com/vektah/gqlparser/v2/validator"

	"switchboard/graph"
)

//go:embed tools.graphql
var toolsDocument string

// operation is one operation of tools.graphql.
type operation struct {
	name, description string
	document          string // without descriptions and unused variables
	quotedDocument    []byte
	variables         []variable
}

// variable is a variable of an operation.
type variable struct {
	name               string
	schema             *jsonschema.Schema
	isRequired, isEnum bool
	isUsed             bool // If false, only the tool reads it.
}

// getOperations returns the operations of tools.graphql by name.
var getOperations = sync.OnceValue(func() map[string]*operation {
	document, err := parser.ParseQuery(&ast.Source{Name: "tools.graphql", Input: toolsDocument})
	if err != nil {
		panic(err)
	}
	schema := graph.NewExecutableSchema(graph.Config{}).Schema()
	var events validator.Events
	events.OnField(func(_ *validator.Walker, field *ast.Field) {
		for _, argument := range field.Arguments {
			inheritDescription(argument.Value, field.Definition.Arguments.ForName(argument.Name).Description)
		}
	})
	validator.Walk(schema, document, &events)
	operations := map[string]*operation{}
	for _, definition := range document.Operations {
		operations[definition.Name] = newOperation(schema, definition)
	}
	return operations
})

// inheritDescription gives each variable in value that has no description that of the argument or input field it is passed to.
func inheritDescription(value *ast.Value, description string) {
	if value.Kind == ast.Variable {
		value.VariableDefinition.Description = cmp.Or(value.VariableDefinition.Description, description)
	}
	for _, child := range value.Children {
		inheritDescription(child.Value, value.Definition.Fields.ForName(child.Name).Description)
	}
}

// newOperation modifies definition.
func newOperation(schema *ast.Schema, definition *ast.OperationDefinition) *operation {
	o := &operation{name: definition.Name, description: collapseSpaces(definition.Description)}
	for _, v := range definition.VariableDefinitions {
		named, inputSchema := schema.Types[v.Type.Name()], newTypeSchema(schema, v.Type)
		inputSchema.Description = collapseSpaces(v.Description + " " + describeValues(named))
		if v.DefaultValue != nil {
			value, _ := v.DefaultValue.Value(nil)
			inputSchema.Default, _ = json.Marshal(value)
		}
		o.variables = append(o.variables, variable{
			name: v.Variable, schema: inputSchema, isRequired: v.Type.NonNull && v.DefaultValue == nil, isEnum: named.Kind == ast.Enum, isUsed: v.Used,
		})
		v.Description = ""
	}
	definition.Description = ""
	definition.VariableDefinitions = slices.DeleteFunc(definition.VariableDefinitions, func(v *ast.VariableDefinition) bool { return !v.Used })
	var text strings.Builder
	formatter.NewFormatter(&text).FormatQueryDocument(&ast.QueryDocument{Operations: ast.OperationList{definition}})
	o.document = collapseSpaces(text.String())
	o.quotedDocument = quoteString(o.document)
	return o
}

func newTypeSchema(schema *ast.Schema, t *ast.Type) *jsonschema.Schema {
	if t.Elem != nil {
		return &jsonschema.Schema{Type: "array", Items: newTypeSchema(schema, t.Elem)}
	}
	result := &jsonschema.Schema{Type: cmp.Or(map[string]string{"Int": "integer", "Boolean": "boolean"}[t.NamedType], "string")}
	for _, value := range schema.Types[t.NamedType].EnumValues {
		result.Enum = append(result.Enum, value.Name)
	}
	return result
}

// describeValues returns the format of a custom scalar, or the meaning of each value of an enum.
func describeValues(definition *ast.Definition) (text string) {
	if definition.Kind == ast.Scalar && !definition.BuiltIn {
		return definition.Description
	}
	for _, value := range definition.EnumValues {
		text += " " + value.Name + ": " + value.Description
	}
	return text
}

// formatRequest returns the GraphQL request for o. Equal values give equal bytes, which is what the response cache compares.
func (o *operation) formatRequest(values arguments) []byte {
	text := append(make([]byte, 0, len(o.quotedDocument)+256), `{"query":`...)
	text = append(append(text, o.quotedDocument...), `,"variables":{`...)
	separator := `"`
	for _, v := range o.variables {
		if value := values[v.name]; value != nil && v.isUsed {
			text = append(append(append(append(text, separator...), v.name...), `":`...), value...)
			separator = `,"`
		}
	}
	return append(text, "}}"...)
}

// FormatManifest returns the tools' operations as a manifest in Relay's format, for a client that may run only stored documents.
func FormatManifest() []byte {
	manifest := map[string]string{}
	for name, o := range getOperations() {
		manifest["mcp_"+name] = o.document
	}
	text, _ := json.Marshal(manifest, json.Deterministic(true), jsontext.Multiline(true))
	return append(text, '\n')
}

func collapseSpaces(text string) string { return strings.Join(strings.Fields(text), " ") }
