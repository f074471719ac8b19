package main

import (
	_ "embed"
	"errors"
	"fmt"
	"go/types"
	"path/filepath"
	"text/template"

	"github.com/99designs/gqlgen/codegen"
	"github.com/99designs/gqlgen/codegen/config"
	"github.com/99designs/gqlgen/codegen/templates"
	"github.com/vektah/gqlparser/v2/ast"
)

//go:embed bindings.gotpl
var bindingsTemplate string

// bindingsPlugin is the gqlgen plugin that writes a binding.Schema.
type bindingsPlugin struct{}

func (bindingsPlugin) Name() string { return "bindings" }

func getBindingsPath(cfg *config.Config) string {
	return filepath.Join(filepath.Dir(cfg.Exec.Filename), "bindings_gen.go")
}

func (bindingsPlugin) GenerateCode(data *codegen.Data) error {
	enableFederationResolvers(data)
	if err := checkSupported(data); err != nil {
		return err
	}
	enableRootEventResolvers(data)
	return templates.Render(templates.Options{
		PackageName:     data.Config.Exec.Package,
		Filename:        getBindingsPath(data.Config),
		Template:        bindingsTemplate,
		Data:            data,
		GeneratedHeader: true,
		Packages:        data.Config.Packages,
		Funcs:           template.FuncMap{"isLeaf": isLeaf, "emitValue": emitValue, "getItemTypes": getItemTypes, "emitAppendScalar": emitAppendScalar},
	})
}

// enableRootEventResolvers makes gqlgen's executor, which is generated next, call the resolver of a subscription field
// of type Query. By default gqlgen assumes that a field of a root type needs no resolver, and generates code that does not compile.
func enableRootEventResolvers(data *codegen.Data) {
	if data.SubscriptionRoot == nil {
		return
	}
	for _, field := range data.SubscriptionRoot.Fields {
		event := *field.TypeReference
		event.IsRoot, field.TypeReference = false, &event
	}
}

// enableFederationResolvers gives _service and _entities ordinary resolvers, in place of gqlgen's federation plugin.
// That plugin resolves entities on its own goroutines, which cannot participate in the engine's rounds.
func enableFederationResolvers(data *codegen.Data) {
	for _, field := range data.QueryRoot.Fields {
		if name, ok := map[string]string{"_service": "Subgraph", "_entities": "Entities"}[field.Name]; ok {
			field.IsResolver, field.GoFieldType, field.GoFieldName, field.NoErr = true, codegen.GoFieldVariable, name, false
		}
	}
}

func checkSupported(data *codegen.Data) error {
	var problems []error
	for name, directive := range data.AllDirectives {
		if !directive.SkipRuntime && !directive.Position.Src.BuiltIn {
			problems = append(problems, fmt.Errorf("@%s: the engine does not execute schema directives; implement it in a resolver", name))
		}
	}
	for _, object := range data.Objects {
		for _, field := range object.Fields {
			var problem string
			switch ref := field.TypeReference; {
			case object.IsReserved() || field.IsReserved(): // introspection
			case !field.IsResolver && (!field.IsVariable() || len(field.Args) > 0):
				problem = "must be a resolver, or a struct's field with no arguments"
			case field.IsBatch():
				problem = "cannot be a batch resolver; the engine batches by rounds"
			case ref.Definition.IsLeafType() && emitAppendScalar("", ref) == "" && !hasAppendJSON(ref.Target):
				problem = fmt.Sprintf("is a %s, whose Go type needs the method AppendJSON([]byte) ([]byte, error)", ref.Definition.Name)
			}
			if problem != "" {
				problems = append(problems, fmt.Errorf("%s.%s %s", object.Name, field.Name, problem))
			}
		}
	}
	return errors.Join(problems...)
}

func hasAppendJSON(t types.Type) bool {
	method, _, _ := types.LookupFieldOrMethod(t, true, nil, "AppendJSON")
	return method != nil || types.Identical(t, types.Typ[types.Float64])
}

// isLeaf reports whether writing the field can neither wait nor fail.
func isLeaf(field *codegen.Field) bool {
	ref := field.TypeReference
	return !field.IsResolver && ref.GQL.Elem == nil && emitAppendScalar("", ref) != "" && (!ref.IsPtr() || !ref.GQL.NonNull)
}

// emitAppendScalar returns a Go expression that appends value to out, or "" if serializing the type can fail.
func emitAppendScalar(value string, ref *config.TypeReference) string {
	basic, _ := ref.Target.Underlying().(*types.Basic)
	switch {
	case basic == nil || !ref.Definition.BuiltIn && ref.Definition.Kind != ast.Enum || ref.HasEnumValues():
		return ""
	case basic.Kind() == types.String && ref.Definition.Kind == ast.Enum:
		return "binding.AppendName(out, string(" + value + "))"
	case basic.Kind() == types.String:
		return "binding.AppendString(out, " + value + ")"
	case basic.Kind() == types.Bool:
		return "strconv.AppendBool(out, " + value + ")"
	case basic.Kind() == types.Int && ref.Definition.Name == "Int":
		return "strconv.AppendInt(out, int64(" + value + "), 10)"
	}
	return ""
}

// emitValue returns a Go expression that converts variable to the representation that package binding describes.
func emitValue(variable string, ref *config.TypeReference) string {
	switch {
	case ref.IsPtr():
		return "binding.Nullable(" + variable + ")"
	case ref.IsSlice() && !ref.GQL.NonNull:
		return "binding.NullableList(&" + variable + ")"
	case types.IsInterface(ref.GO):
		return variable
	}
	return "&" + variable
}

// getItemTypes returns the item type of each nested list in ref, outermost first.
func getItemTypes(ref *config.TypeReference) (itemTypes []*config.TypeReference) {
	for ref.IsSlice() {
		ref = ref.Elem()
		itemTypes = append(itemTypes, ref)
	}
	return itemTypes
}
