package engine

import (
	"strings"
	"testing"

	"github.com/vektah/gqlparser/v2/gqlerror"
)

func TestEmptySelectionSetsSelectNoField(t *testing.T) {
	for query, expected := range map[string]string{
		`{}`:                          `{}`,
		"query Q { # é\n}":            `{}`,
		`mutation {}`:                 `{}`,
		`{ box(key: 1) {} }`:          `{"box":{}}`,
		`{ _: box(key: 1) {,} ...{}}`: `{"_":{}}`,
		`{ box(key: 1) {} box(key: 1) { size ...F } } fragment F on Box {}`: `{"box":{"size":1}}`,
		`{ __schema {} __type(name: "Box") { ... {} name } }`:               `{"__schema":{},"__type":{"name":"Box"}}`,
	} {
		ctx, s := newStore(1, 1)
		if actual := string(respond(ctx, plan(t, newFixtureEngine(highLimits), query, nil), s, 0).Body); actual != `{"data":`+expected+`}` {
			t.Errorf("%s: got %s, expected the data %s", query, actual, expected)
		}
	}
}

func TestErrorLocationsAfterEmptySelectionSets(t *testing.T) {
	const firstLine, prefix = "{ ... {} # é\n", "... {} ... {} "
	for selection, faultyToken := range map[string]string{
		"box(key: 1) { size: }":                   "}",
		"box(key: 1) { ... {} size {} }":          "size",
		"box(key: 1)":                             "box",
		"box(key: true) {}":                       "true",
		"box(key: 1) { ...{} friend(key: 8) {} }": "friend",
	} {
		p, errs := tryPlan(newFixtureEngine(highLimits), firstLine+prefix+selection+" ... {} }", nil)
		if errs == nil {
			ctx, s := newStore(1, 1)
			errs = respond(ctx, p, s, 0).Errors
		}
		expected := gqlerror.Location{Line: 2, Column: len(prefix) + strings.Index(selection, faultyToken) + 1}
		if len(errs) != 1 || errs[0].Locations[0] != expected {
			t.Errorf("%s: got %s, expected one error at %v", selection, AppendErrors(nil, errs), expected)
		}
	}
}
