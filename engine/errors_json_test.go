package engine

import (
	"encoding/json"
	"math/rand"
	"reflect"
	"testing"
	"testing/quick"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"

	"switchboard/graph"
)

// The extensions are filled by reflection, so a new field that appendError omits fails this test.
func TestErrorEncodingMatchesStructTags(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for i := range 200 {
		made, _ := quick.Value(reflect.TypeFor[graph.Extensions](), random)
		message, _ := quick.Value(reflect.TypeFor[string](), random)
		full := Error{
			Message: message.String() + "\"\n\xff", Extensions: made.Interface().(graph.Extensions),
			Locations: []gqlerror.Location{{Line: 1, Column: 2}, {Line: 30, Column: 4}}[:i%3],
			Path:      ast.Path{ast.PathName("a"), ast.PathIndex(0), ast.PathIndex(12), ast.PathName("b_2")}[:i%5],
		}
		full.Extensions.Code, full.Extensions.Provider = graph.CodeForbidden, graph.ProviderReason
		errs := []Error{full, {Extensions: graph.Extensions{Code: graph.CodeInternal}}, full}[:i%4]

		var got, expected any
		tagged, _ := json.Marshal(errs)
		if json.Unmarshal(AppendErrors(nil, errs), &got) != nil || json.Unmarshal(tagged, &expected) != nil || !reflect.DeepEqual(got, expected) {
			t.Fatalf("got  %s\nexpected %s", AppendErrors(nil, errs), tagged)
		}
	}
}
