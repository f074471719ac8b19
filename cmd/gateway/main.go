// Gateway is Switchboard's command: one GraphQL API over Reason and TurnZero.
//
// This package parses flags, wires the other packages together and runs their background work in one taskGroup.
// It has no locks.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"unicode/utf8"

	"github.com/alecthomas/kong"
)

// version may be set at build time, with -ldflags "-X main.version=...".
var version string

const description = `Switchboard: one GraphQL API over Reason and TurnZero.

Examples:
  gateway --demo
      Serve simulated data. Open http://127.0.0.1:8080 for the playground.
  gateway query --demo '{ connections { totalCount } }'
      Run one query on simulated data.
  gateway --listen 0.0.0.0:8080 --clients clients.yaml
      Serve the providers' data to the clients in a file.

Without a command, gateway runs serve, whose flags are listed below.`

type commands struct {
	Version kong.VersionFlag `env:"-" help:"Print the version."`

	Serve    serveCommand    `cmd:"" default:"withargs" help:"Run the gateway. This is the default command."`
	Query    queryCommand    `cmd:"" help:"Run one operation, and print its response as JSON."`
	Export   exportCommand   `cmd:"" help:"Write connections, settings, health or events as CSV or JSON Lines."`
	MCP      mcpCommand      `cmd:"" name:"mcp" help:"Serve an AI assistant over MCP, on standard input and output."`
	Simulate simulateCommand `cmd:"" help:"Run a simulator of both providers."`
	Check    checkCommand    `cmd:"" help:"Test Redis and each provider endpoint, and suggest fixes."`
	Webhook  webhookCommand  `cmd:"" help:"Test a webhook of the clients file."`
	Schema   schemaCommand   `cmd:"" help:"Print the GraphQL schema."`
	Key      keyCommand      `cmd:"" help:"Generate a gateway key and its hash for the clients file."`

	// expandAlias replaces these two commands with flags. They are declared so that the help lists them.
	Help struct {
		Command string `arg:"" optional:"" help:"Name of the command."`
	} `cmd:"" help:"Print this help, or that of a command."`
	VersionCommand struct{} `cmd:"" name:"version" help:"Print the version."`
}

func main() {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal terminates the process immediately.

	trimVariables()
	var all commands
	all.Serve.backendFlags, all.Query.backendFlags, all.Check.backendFlags = newBackendFlags(false), newBackendFlags(false), newBackendFlags(true)
	all.Export.backendFlags, all.MCP.backendFlags = newBackendFlags(false), newBackendFlags(false)
	parser := kong.Must(&all,
		kong.Name("gateway"),
		kong.Description(description),
		kong.Help(printHelp),
		kong.HelpOptions{Compact: true, FlagsLast: true, NoAppDescFormat: true},
		kong.DefaultEnvars(variablePrefix),
		kong.Vars{"version": "gateway " + version})
	err := runCommand(ctx, parser, os.Args[1:])
	if err != nil && len(os.Args) > 1 && (os.Args[1] == "query" || os.Args[1] == "export") {
		parser.Errorf("%s", err)
		os.Exit(getClientExitCode(err))
	}
	parser.FatalIfErrorf(err)
}

// printHelp adds the default command's flags to the top-level help. The process exits afterwards.
func printHelp(options kong.HelpOptions, ctx *kong.Context) error {
	if ctx.Selected() == nil {
		ctx.Model.Flags = append(ctx.Model.Flags, ctx.Model.DefaultCmd.Flags...)
	}
	return kong.DefaultHelpPrinter(options, ctx)
}

// expandAlias rewrites "help [COMMAND]" and "version" as flags, which kong handles even if a flag's variable is invalid.
func expandAlias(args []string) []string {
	switch {
	case len(args) > 0 && args[0] == "help":
		return slices.Concat(args[1:], []string{"--help"})
	case slices.Equal(args, []string{"version"}):
		return []string{"--version"}
	}
	return args
}

func runCommand(ctx context.Context, parser *kong.Kong, args []string) error {
	// kong would silently replace invalid bytes with U+FFFD.
	if index := slices.IndexFunc(args, func(arg string) bool { return !utf8.ValidString(arg) }); index >= 0 {
		return fmt.Errorf("argument %d is not UTF-8; check the encoding of the terminal or script", index+1)
	}
	if err := checkVariables(parser.Model); err != nil {
		return err
	}
	command, err := parser.Parse(expandAlias(args))
	if err != nil {
		return err
	}
	return runWithTasks(ctx, func(ctx context.Context, tasks *taskGroup) error {
		command.BindTo(ctx, (*context.Context)(nil))
		return command.Run(tasks)
	})
}
