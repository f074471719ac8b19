package main

import (
	"fmt"

	"switchboard/graph"
	"switchboard/server/clients"
)

type schemaCommand struct {
	Federation bool `help:"Print the schema as an Apollo Federation 2 subgraph, for composition."`
}

func (c schemaCommand) Run() error {
	text := graph.SDL
	if c.Federation {
		text = graph.SubgraphSDL()
	}
	_, err := fmt.Print(text)
	return err
}

type keyCommand struct{}

func (keyCommand) Run() error {
	key, hash := clients.NewKey()
	_, err := fmt.Printf("# For the service, to send as `Authorization: Bearer <key>`. It is not stored, so copy it now.\nkey: %s\n\n# For the service's entry in the clients file.\nkey_hash: %s\n", key, hash)
	return err
}
