// Generate runs gqlgen on the nearest gqlgen.yml, and writes the engine's bindings in the same directory as its output.
// It fails with an error that names each part of the schema that the engine does not support.
package main

import (
	"fmt"
	"os"

	"github.com/99designs/gqlgen/api"
	"github.com/99designs/gqlgen/codegen/config"
)

func main() {
	if err := generate(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func generate() error {
	cfg, err := config.LoadConfigFromDefaultLocations()
	if err != nil {
		return err
	}
	_ = os.Remove(getBindingsPath(cfg)) // The previous file may no longer compile.
	return api.Generate(cfg, api.AddPlugin(bindingsPlugin{}))
}
