package main

import (
	"os"
	"strings"
	"testing"
)

func TestGenerateNamesEachUnsupportedSchemaElement(t *testing.T) {
	// gqlgen needs a directory within the module. Go's tools skip one whose name begins with an underscore.
	directory, err := os.MkdirTemp(".", "_schema")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(directory) })
	t.Chdir(directory)
	for name, text := range map[string]string{
		"gqlgen.yml": `{schema: [schema.graphql], exec: {filename: exec.go, package: g}, model: {filename: models.go, package: g}, skip_mod_tidy: true}`,
		"schema.graphql": `
			directive @refuse on FIELD_DEFINITION
			scalar Time
			type Query { thing: Thing }
			type Thing { slug: String @refuse, at: Time, part(n: Int): String }`,
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	err = generate()
	for _, expected := range []string{"@refuse", "Thing.at is a Time", "Thing.part must be a resolver"} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error that contains %s", err, expected)
		}
	}
}
