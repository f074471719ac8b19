package main

import (
	"context"
	"os"

	"switchboard/cmd/gateway/query"
	"switchboard/internal/provider"
	"switchboard/server"
	"switchboard/server/mcp"
)

type mcpCommand struct {
	Manifest bool `env:"-" help:"Print the tools' operations as a manifest of stored documents, and exit."`

	targetFlags
}

func (*mcpCommand) Help() string { return clientHelp }

func (c *mcpCommand) Run(ctx context.Context, tasks *taskGroup) error {
	if c.Manifest {
		_, err := os.Stdout.Write(mcp.FormatManifest())
		return err
	}
	return c.runWithTarget(ctx, tasks, func(client *query.Client, gateway *server.Server) error {
		stdio := mcp.Stdio{Input: os.Stdin, Output: os.Stdout, Version: version, MaxMessageBytes: int(c.MaxBodySize), MaxBatchMessages: c.MaxBatch}
		if gateway != nil {
			stdio.Local = &mcp.Caller{
				Transport:   gateway.NewTransport("mcp", false),
				Credentials: provider.Map(func(p provider.Descriptor) string { return client.Header.Get(p.Header) }),
			}
			return stdio.Run(ctx)
		}
		stdio.Remote = func(ctx context.Context, request []byte) ([]byte, error) {
			response, err := client.Send(ctx, request)
			if err != nil {
				return nil, err
			}
			return response.Body, nil
		}
		return stdio.Run(ctx)
	})
}
