package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
)

// coerceVariables is the specification's CoerceVariableValues. Numbers in given are json.Number.
// A variable with no value and no default is left out.
func coerceVariables(schema *ast.Schema, definitions ast.VariableDefinitionList, given map[string]any) (map[string]any, error) {
	variables := make(map[string]any, len(definitions))
	for _, definition := range definitions {
		if err := (coercion{schema: schema}).coerceMember(variables, given, definition.Variable, definition.Type, definition.DefaultValue); err != nil {
			return nil, fmt.Errorf("$%s%w", definition.Variable, err)
		}
	}
	return variables, nil
}

// coerceArguments is the specification's CoerceArgumentValues, for a field or directive of a valid document. It fails only
// if a null variable is used where the type is non-null. The result shares the variables' values.
func coerceArguments(schema *ast.Schema, definitions ast.ArgumentDefinitionList, arguments ast.ArgumentList, variables map[string]any) (map[string]any, error) {
	c, given, coerced := coercion{schema: schema, variables: variables}, map[string]any{}, map[string]any{}
	for _, argument := range arguments {
		c.addLiteral(given, argument.Name, argument.Value)
	}
	for _, definition := range definitions {
		if err := c.coerceMember(coerced, given, definition.Name, definition.Type, definition.DefaultValue); err != nil {
			return nil, fmt.Errorf("%s%w", definition.Name, err)
		}
	}
	return coerced, nil
}

// coercion turns a literal (*ast.Value) or decoded JSON into nil, bool, int64, float64, string, []any or
// map[string]any. A custom scalar stays decoded JSON. Each error continues the path of the value that holds this one.
type coercion struct {
	schema    *ast.Schema
	variables map[string]any
	// validating is true while the variables are unknown, so that each is assumed to be valid.
	validating bool
	depth      int
}

// addLiteral adds literal to given, unless it is a variable with no value, which counts as omitted.
func (c coercion) addLiteral(given map[string]any, name string, literal *ast.Value) {
	if _, ok := c.variables[literal.Raw]; ok || literal.Kind != ast.Variable || c.validating {
		given[name] = literal
	}
}

// coerceMember coerces one variable, argument or input field.
func (c coercion) coerceMember(coerced, given map[string]any, name string, valueType *ast.Type, defaultValue *ast.Value) (err error) {
	switch value, ok := given[name]; {
	case ok:
		coerced[name], err = c.coerceValue(valueType, value)
	case defaultValue != nil:
		coerced[name], err = c.coerceValue(valueType, defaultValue)
	case valueType.NonNull:
		err = fmt.Errorf(" is missing; send a value of type %s", valueType)
	}
	return err
}

func (c coercion) coerceValue(valueType *ast.Type, given any) (any, error) {
	value := given
	literal, _ := given.(*ast.Value)
	if literal != nil {
		value = c.unwrapLiteral(literal)
	}
	definition := c.schema.Types[valueType.NamedType]
	switch isVariable := literal != nil && literal.Kind == ast.Variable; {
	case isVariable && c.validating:
		return literal, nil
	case isVariable && value == nil && valueType.NonNull:
		return nil, fmt.Errorf(" has the type %s, but $%s is null; give it a value, or leave it out", valueType, literal.Raw)
	case value == nil && valueType.NonNull:
		return nil, fmt.Errorf(" is null, but its type is %s", valueType)
	case value == nil || isVariable:
		return value, nil
	case valueType.Elem != nil:
		if items, isList := value.([]any); isList {
			return c.coerceList(valueType.Elem, items)
		}
		return c.coerceList(valueType.Elem, []any{given})
	case definition.Kind == ast.InputObject:
		return c.coerceObject(definition, value)
	case definition.Kind == ast.Enum:
		return coerceEnum(definition, value, literal)
	case definition.OneOf("Int", "Float", "Boolean", "String", "ID"):
		return coerceScalar(definition.Name, value, literal)
	}
	return c.coerceCustomScalar(given), nil
}

// unwrapLiteral unwraps one level of a literal. The items of a list and the fields of an object stay literals.
func (c coercion) unwrapLiteral(literal *ast.Value) any {
	switch literal.Kind {
	case ast.Variable:
		return c.variables[literal.Raw]
	case ast.NullValue:
		return nil
	case ast.BooleanValue:
		return literal.Raw == "true"
	case ast.IntValue, ast.FloatValue:
		return json.Number(literal.Raw)
	case ast.ListValue:
		items := make([]any, len(literal.Children))
		for i, child := range literal.Children {
			items[i] = child.Value
		}
		return items
	case ast.ObjectValue:
		fields := map[string]any{}
		for _, child := range literal.Children {
			c.addLiteral(fields, child.Name, child.Value)
		}
		return fields
	}
	return literal.Raw
}

// coerceCustomScalar unwraps every level of a literal.
func (c coercion) coerceCustomScalar(given any) any {
	literal, ok := given.(*ast.Value)
	if !ok {
		return given
	}
	value := c.unwrapLiteral(literal)
	for i, child := range literal.Children {
		if items, isList := value.([]any); isList {
			items[i] = c.coerceCustomScalar(child.Value)
		} else if fields, _ := value.(map[string]any); fields[child.Name] != nil {
			fields[child.Name] = c.coerceCustomScalar(child.Value)
		}
	}
	return value
}

func (c coercion) coerceList(valueType *ast.Type, items []any) (_ any, err error) {
	coerced := make([]any, len(items))
	for i, item := range items {
		if coerced[i], err = c.coerceValue(valueType, item); err != nil {
			return nil, fmt.Errorf("[%d]%w", i, err)
		}
	}
	return coerced, nil
}

func (c coercion) coerceObject(definition *ast.Definition, value any) (any, error) {
	given, ok := value.(map[string]any)
	if !ok {
		return nil, fmt.Errorf(" must be an object of type %s", definition.Name)
	}
	if c.depth++; c.depth > maxValueDepth {
		return nil, fmt.Errorf(" is more than %d levels deep", maxValueDepth)
	}
	for name := range given {
		if definition.Fields.ForName(name) == nil {
			return nil, fmt.Errorf(" has the field %.60q, which %s does not", name, definition.Name)
		}
	}
	coerced, oneOf := map[string]any{}, definition.Directives.ForName("oneOf") != nil
	for _, field := range definition.Fields {
		if err := c.coerceMember(coerced, given, field.Name, field.Type, field.DefaultValue); err != nil {
			return nil, fmt.Errorf(".%s%w", field.Name, err)
		}
	}
	if oneOf && (len(coerced) != 1 || slices.Collect(maps.Values(coerced))[0] == nil) {
		return nil, errors.New(" must have exactly one field, which is not null")
	}
	return coerced, nil
}

// coerceEnum ignores letter case and surrounding spaces in a variable, since people type these into forms.
func coerceEnum(definition *ast.Definition, value any, literal *ast.Value) (any, error) {
	text, _ := value.(string)
	if definition.EnumValues.ForName(text) != nil && (literal == nil || literal.Kind == ast.EnumValue) {
		return text, nil
	}
	var names []string
	for _, known := range definition.EnumValues {
		if literal == nil && strings.EqualFold(strings.TrimSpace(text), known.Name) {
			return known.Name, nil
		}
		names = append(names, known.Name)
	}
	if literal != nil && literal.Kind == ast.StringValue {
		return nil, fmt.Errorf(" must be one of %s, without quotes", strings.Join(names, ", "))
	}
	return nil, fmt.Errorf(" must be one of %s", strings.Join(names, ", "))
}

func coerceScalar(name string, value any, literal *ast.Value) (any, error) {
	digits, _ := value.(json.Number)
	number, err := digits.Float64()
	// JSON has one number type, so 2.0 is an integer there. As a literal it is a Float.
	isInteger := err == nil && number == math.Trunc(number) && (literal == nil || literal.Kind == ast.IntValue)
	text, isText := value.(string)
	_, isBool := value.(bool)
	switch {
	case name == "Int" && isInteger && number >= math.MinInt32 && number <= math.MaxInt32:
		return int64(number), nil
	case name == "Int":
		return nil, errors.New(" must be an integer that fits 32 bits")
	case name == "Float" && err == nil:
		return number, nil
	case name == "Float":
		return nil, errors.New(" must be a finite number")
	case name == "Boolean" && isBool:
		return value, nil
	case name == "Boolean":
		return nil, errors.New(" must be true or false")
	case name == "ID" && isInteger && !strings.ContainsAny(string(digits), ".eE"):
		return string(digits), nil // A float64 would round a long one.
	case name == "ID" && isInteger:
		return strconv.FormatFloat(number, 'f', 0, 64), nil
	case !isText || literal != nil && literal.Kind == ast.EnumValue:
		return nil, errors.New(" must be a string")
	case len(text) > maxStringLength:
		return nil, fmt.Errorf(" is longer than %d bytes", maxStringLength)
	}
	return text, nil
}
