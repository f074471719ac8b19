package query

import (
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

// Operation is a request that is ready to send.
type Operation struct {
	request    request
	syntax     *ast.QueryDocument
	definition *ast.OperationDefinition // empty if the document is invalid, which the gateway then reports
}

type request struct {
	Query         string                     `json:"query"`
	OperationName string                     `json:"operationName,omitempty"`
	Variables     map[string]json.RawMessage `json:"variables,omitempty"`
}

// NewOperation builds a request. variablesJSON is a JSON object or "". assignments have the form NAME=VALUE, and override it.
func NewOperation(document, name, variablesJSON string, assignments []string) (*Operation, error) {
	if strings.TrimSpace(document) == "" {
		return nil, errors.New("the operation is empty")
	}
	if !utf8.ValidString(document + variablesJSON + strings.Join(assignments, "")) {
		return nil, errors.New("the operation or a variable is not UTF-8")
	}
	variables, err := parseVariables(variablesJSON)
	if err != nil {
		return nil, err
	}

	definition := &ast.OperationDefinition{}
	syntax, err := parser.ParseQuery(&ast.Source{Input: document})
	if err == nil && syntax.Operations.ForName(name) != nil {
		definition = syntax.Operations.ForName(name)
	}
	for _, assignment := range assignments {
		variable, value, hasValue := strings.Cut(assignment, "=")
		declared := definition.VariableDefinitions.ForName(variable)
		switch {
		case !hasValue:
			return nil, fmt.Errorf("--var: expected NAME=VALUE, but got %q", assignment)
		case declared != nil:
			variables[variable] = encodeVariable(declared.Type, value)
		case definition.Operation != "":
			return nil, fmt.Errorf("--var: the operation declares no $%s", variable)
		}
	}
	if err := checkVariableNames(variables, definition, syntax); err != nil {
		return nil, err
	}
	return &Operation{request{document, name, variables}, syntax, definition}, nil
}

func (o *Operation) encode() ([]byte, error) {
	return jsonv2.Marshal(o.request, jsonv2.Deterministic(true))
}

func parseVariables(text string) (map[string]json.RawMessage, error) {
	const expected = `--variables: expected one JSON object, such as {"first": 3}, or @FILE`
	variables := map[string]json.RawMessage{}
	if text == "" {
		return variables, nil
	}
	err := jsonv2.Unmarshal([]byte(text), &variables) // v2 rejects a duplicate name, of which v1 silently takes the last.
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, fmt.Errorf("%s: line %d: %w", expected, 1+strings.Count(text[:syntax.ByteOffset], "\n"), syntax.Err)
	}
	if err != nil || variables == nil {
		return nil, errors.New(expected)
	}
	return variables, nil
}

// checkVariableNames rejects a probable misspelling, which the gateway would ignore: a name that no operation of
// the document declares, while a variable of the selected operation has no value.
func checkVariableNames(variables map[string]json.RawMessage, selected *ast.OperationDefinition, document *ast.QueryDocument) error {
	unsetIndex := slices.IndexFunc(selected.VariableDefinitions, func(v *ast.VariableDefinition) bool { return variables[v.Variable] == nil })
	if unsetIndex < 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if !slices.ContainsFunc(document.Operations, func(o *ast.OperationDefinition) bool { return o.VariableDefinitions.ForName(name) != nil }) {
			return fmt.Errorf("--variables: the document declares no variable %q, and $%s has no value", name, selected.VariableDefinitions[unsetIndex].Variable)
		}
	}
	return nil
}

// encodeVariable encodes value by its declared type, so that search=404 and search=null stay strings.
// An enum value becomes a string because it is not valid JSON.
func encodeVariable(declared *ast.Type, value string) json.RawMessage {
	isText := declared.Name() == "String" || declared.Name() == "ID"
	isList := declared.Elem != nil && strings.HasPrefix(strings.TrimSpace(value), "[")
	if (!isText || isList) && json.Valid([]byte(value)) {
		return json.RawMessage(value)
	}
	quoted, _ := json.Marshal(value)
	return quoted
}
