package mcp

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/formatter"
	"github.com/vektah/gqlparser/v2/parser"
)

// arguments are a call's arguments, or a GraphQL request's variables.
type arguments map[string]jsontext.Value

// tool is one of the server's tools.
type tool struct {
	description string
	inputSchema *jsonschema.Schema
	// sizeAdvice says how to get a smaller result.
	sizeAdvice string
	run        func(*call, arguments) (*result, error)
}

// getTools returns the tools by name.
var getTools = sync.OnceValue(func() map[string]*tool {
	tools := map[string]*tool{
		"get_schema": {
			description: "Returns the GraphQL schema, for writing a query for execute_query.",
			inputSchema: newObjectSchema(variable{name: "types", schema: &jsonschema.Schema{
				Type: "array", Items: &jsonschema.Schema{Type: "string"},
				Description: "The names of the types to return, such as Query. If omitted, the whole schema: about 10,000 tokens.",
			}}),
			sizeAdvice: "Pass `types`, starting with Query.",
			run:        (*call).getSchema,
		},
		"execute_query": {
			description: "Runs a GraphQL query, for what the other tools do not answer. Call get_schema first. " +
				"Pass `first` to every list that accepts it. Mutations and subscriptions are rejected.",
			inputSchema: newObjectSchema(
				variable{name: "query", isRequired: true, schema: &jsonschema.Schema{Type: "string", Description: "The GraphQL document."}},
				variable{name: "variables", schema: &jsonschema.Schema{Type: "object", Description: "The values of its variables."}},
				variable{name: "operationName", schema: &jsonschema.Schema{Type: "string", Description: "The operation to run, if the document has several."}}),
			sizeAdvice: "Select fewer fields, add a `filter`, or page the lists with `first` and `after`.",
			run:        (*call).executeQuery,
		},
	}
	for name, o := range getOperations() {
		if o.description != "" {
			tools[name] = newOperationTool(o)
		}
	}
	return tools
})

func newOperationTool(o *operation) *tool {
	return &tool{
		description: o.description,
		inputSchema: newObjectSchema(slices.DeleteFunc(slices.Clone(o.variables), func(v variable) bool { return v.name == reasonPageVariable })...),
		sizeAdvice:  "Lower `first` and get the next pages with `after`, or narrow the list with the other arguments.",
		run:         func(c *call, values arguments) (*result, error) { return c.runOperation(o, values) },
	}
}

func newObjectSchema(variables ...variable) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}, AdditionalProperties: &jsonschema.Schema{Not: &jsonschema.Schema{}}}
	for _, v := range variables {
		schema.Properties[v.name], schema.PropertyOrder = v.schema, append(schema.PropertyOrder, v.name)
		if v.isRequired {
			schema.Required = append(schema.Required, v.name)
		}
	}
	return schema
}

// parseArguments checks the arguments' names, and leaves their types to the graph. It omits null, "" and [], which models
// send for an argument that they do not use, and which as a filter would match nothing.
func (t *tool) parseArguments(text []byte) (arguments, error) {
	values := arguments{}
	if len(text) > 0 && string(text) != "null" {
		if err := json.Unmarshal(text, &values); err != nil {
			return nil, errors.New("the arguments must be one JSON object in UTF-8, with no repeated name")
		}
	}
	for name, value := range values {
		if t.inputSchema.Properties[name] == nil {
			return nil, fmt.Errorf("there is no argument %.80q; the arguments are %s", name, strings.Join(t.inputSchema.PropertyOrder, ", "))
		}
		if kind := value.Kind(); kind == 'n' || (kind == '"' || kind == '[') && len(bytes.TrimSpace(value[1:len(value)-1])) == 0 {
			delete(values, name)
		}
	}
	for _, name := range t.inputSchema.Required {
		if values[name] == nil {
			return nil, fmt.Errorf("the argument `%s` is required", name)
		}
	}
	return values, nil
}

// parseStrings accepts a list of strings, or one string.
func parseStrings(name string, value jsontext.Value) (texts []string, _ error) {
	if value.Kind() == '"' {
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	var elements []*string
	if value != nil && json.Unmarshal(value, &elements) != nil || slices.Contains(elements, nil) {
		return nil, fmt.Errorf("`%s` must have only strings", name)
	}
	for _, element := range elements {
		texts = append(texts, *element)
	}
	return texts, nil
}

// uppercaseEnum returns value, a string or a list of strings, in upper case.
func uppercaseEnum(name string, value jsontext.Value) (jsontext.Value, error) {
	texts, err := parseStrings(name, value)
	if err != nil {
		return nil, err
	}
	for i, text := range texts {
		texts[i] = strings.ToUpper(text)
	}
	if value.Kind() == '"' {
		return quoteString(texts[0]), nil
	}
	return json.Marshal(texts)
}

// runOperation replaces the names in values with ids, and runs o.
func (c *call) runOperation(o *operation, values arguments) (*result, error) {
	if o.name == dependentsOperation {
		p, err := parsePage(o, values)
		if err != nil {
			return nil, err
		}
		c.dependentsPage = &p
	}
	for _, v := range o.variables {
		var err error
		switch value := values[v.name]; {
		case v.name == reasonPageVariable:
			values[v.name], err = c.selectReasonPage(o, values)
		case value == nil:
		case v.isEnum:
			values[v.name], err = uppercaseEnum(v.name, value)
		case lookups[v.name] != nil:
			values[v.name], err = c.resolveNames(v, value)
		}
		if err != nil {
			return nil, err
		}
	}
	r, err := c.runQuery(o.formatRequest(values))
	if err == nil && string(r.text) == `{"data":{"connection":null}}` { // A key is not looked up, so it may be unknown.
		return nil, newUnknownNameError(connectionLookup, strings.Trim(string(values["connection"]), `"`))
	}
	return r, err
}

func (c *call) executeQuery(values arguments) (*result, error) {
	var encodedVariables string // Models often send the object as a string.
	if value := values["variables"]; value.Kind() == '"' && json.Unmarshal(value, &encodedVariables) == nil {
		values["variables"] = jsontext.Value(encodedVariables)
	}
	request, err := json.Marshal(values, json.Deterministic(true))
	if err != nil {
		return nil, errors.New("`variables` must be one JSON object")
	}
	return c.runQuery(request)
}

// getSchema reads the schema with a query, so that it is that of the gateway at --url, and stored documents restrict it.
func (c *call) getSchema(values arguments) (*result, error) {
	typeNames, err := parseStrings("types", values["types"])
	if err != nil {
		return nil, err
	}
	var data struct {
		Service struct {
			SDL string `json:"sdl"`
		} `json:"_service"`
	}
	if _, err := c.fetchData("get_schema", nil, &data); err != nil {
		return nil, err
	}
	text := []byte(data.Service.SDL)
	if typeNames != nil {
		if slotErr := c.runWithCPUSlot(func() { text, err = selectTypes(data.Service.SDL, typeNames) }); slotErr != nil || err != nil {
			return nil, cmp.Or(slotErr, err)
		}
	}
	return &result{text: text}, c.checkSize(text, maxResultBytes)
}

func selectTypes(sdl string, typeNames []string) ([]byte, error) {
	document, err := parser.ParseSchema(&ast.Source{Input: sdl})
	if err != nil {
		return nil, err
	}
	var selected ast.SchemaDocument
	for _, name := range typeNames {
		index := slices.IndexFunc(document.Definitions, func(d *ast.Definition) bool { return strings.EqualFold(d.Name, strings.TrimSpace(name)) })
		if index < 0 {
			return nil, fmt.Errorf("the schema defines no type %.80q; start with Query, or omit `types`", name)
		}
		if !slices.Contains(selected.Definitions, document.Definitions[index]) {
			selected.Definitions = append(selected.Definitions, document.Definitions[index])
		}
	}
	var text bytes.Buffer
	formatter.NewFormatter(&text, formatter.WithIndent("  ")).FormatSchemaDocument(&selected)
	return text.Bytes(), nil
}
