package e2e

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/vektah/gqlparser/v2"
	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/internal/testutil/gatewaytest"
)

func TestSchemaCommandPrintsSDLThatToolsCanUse(t *testing.T) {
	t.Parallel()
	printed := gatewaytest.Run(t, nil, "schema")
	schema, err := gqlparser.LoadSchema(&ast.Source{Input: printed.Stdout})
	if err != nil || printed.ExitCode != 0 || printed.Stderr != "" {
		t.Fatalf("%v in %+v", err, printed)
	}
	for _, query := range []string{updatesQuery, gatewaytest.MustReadQuery(t, "dashboard"), gatewaytest.MustReadQuery(t, "matrix")} {
		if _, errs := gqlparser.LoadQueryWithRules(schema, query, nil); errs != nil {
			t.Error(errs)
		}
	}
	if schema.Subscription.Fields.ForName("connectionUpdates").Description == "" {
		t.Error("the descriptions are missing")
	}
	assertContains(t, printed.Stdout, "directive @defer")
	assertNotContains(t, "the plain schema", printed.Stdout, "_entities", "_Any", "@key")
}

func TestKeyCommandGeneratesANewKeyWithItsHash(t *testing.T) {
	t.Parallel()
	key, hash := generateGatewayKey(t)
	if expected := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(key))); hash != expected {
		t.Errorf("the hash is %s, expected %s", hash, expected)
	}
	if next, _ := generateGatewayKey(t); next == key {
		t.Error("two runs made the same key")
	}
}
