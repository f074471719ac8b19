package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"switchboard/cmd/gateway/export"
	"switchboard/cmd/gateway/query"
	"switchboard/internal/bom"
	"switchboard/internal/provider"
	"switchboard/server"
	"switchboard/server/mcp"
	"switchboard/server/pipeline"
	"switchboard/telemetry"
)

const (
	keyVariable = "SWITCHBOARD_KEY"

	exitResponseErrors = 1
	exitNoResponse     = 2
)

// targetFlags are shared by the commands that query a gateway. Like those commands' own flags, they read no
// environment variables, so that credentials are never sent to an unrelated GATEWAY_URL.
type targetFlags struct {
	URL *string `name:"url" env:"-" placeholder:"URL" help:"URL of a running gateway. Without it, one runs in this process."`

	gatewayFlags `group:"Without --url"`
}

// clientFlags are the flags of query and export.
type clientFlags struct {
	Wait time.Duration `env:"-" default:"2m" zero:"" help:"Timeout for a survey that makes no progress, or a disconnected subscription. 0 disables retries."`

	targetFlags
}

var clientHelp = "Credentials are read from " + credentialVariables + ". With --url, a gateway key or OIDC token in " + keyVariable + " is sent instead, if there is one.\n\n" +
	"The grouped flags configure the in-process gateway, which runs without --url."

type queryCommand struct {
	Operation     string   `arg:"" optional:"" help:"The operation's text. Without it or --file, standard input is read."`
	File          string   `short:"f" env:"-" placeholder:"FILE" help:"File that contains the operation."`
	OperationName string   `env:"-" placeholder:"NAME" help:"Name of the operation to run, if the document has several."`
	Variables     *string  `env:"-" placeholder:"JSON" help:"The variables as a JSON object, or @FILE."`
	Var           []string `env:"-" sep:"none" placeholder:"NAME=VALUE" help:"One variable: text for a String, ID or enum, and otherwise JSON. Repeatable."`
	FailOnStale   bool     `env:"-" help:"Exit with status 1 if the response has stale data."`

	clientFlags
}

func (*queryCommand) Help() string {
	return clientHelp + "\n\nThe exit status is 0 for a response without errors, 1 for a response with errors, and 2 if there is no response."
}

// getClientExitCode returns exitNoResponse unless err is about the gateway's data. That includes an invalid command line.
func getClientExitCode(err error) int {
	if _, isResponseError := errors.AsType[*query.ResponseError](err); isResponseError || errors.Is(err, query.ErrStale) || errors.Is(err, export.ErrIncomplete) {
		return exitResponseErrors
	}
	return exitNoResponse
}

func (c *queryCommand) Run(ctx context.Context, tasks *taskGroup) error {
	operation, err := c.readOperation()
	if err != nil {
		return err
	}
	return c.runWithClient(ctx, tasks, func(client *query.Client) error {
		client.FailOnStale = c.FailOnStale
		return client.Run(ctx, operation)
	})
}

// runWithClient calls run with a client of the gateway at --url, or of one that it starts in this process.
func (c *clientFlags) runWithClient(ctx context.Context, tasks *taskGroup, run func(*query.Client) error) error {
	return c.runWithTarget(ctx, tasks, func(client *query.Client, gateway *server.Server) error {
		client.IdleTimeout, client.Out, client.Indent, client.Progress, client.Log = c.Wait, os.Stdout, isTerminal(os.Stdout), io.Discard, os.Stderr
		if isTerminal(os.Stderr) {
			client.Progress = os.Stderr
		}
		if gateway != nil {
			// The in-process gateway stores no credential, so other local users gain no access through its port.
			local, err := tasks.listen("query", "127.0.0.1:0", gateway, listenOptions{})
			if err != nil {
				return err
			}
			client.URL = local.url + "/graphql"
		}
		return run(client)
	})
}

// runWithTarget calls run with a client that has the credentials. With --url, the client has that URL and gateway is nil.
// Otherwise gateway runs in this process, and has no listener.
func (c *targetFlags) runWithTarget(ctx context.Context, tasks *taskGroup, run func(client *query.Client, gateway *server.Server) error) (err error) {
	// Only the log of the in-process gateway has the cause of a connection failure.
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout, transport.DisableCompression = c.Timeout+time.Minute, c.URL == nil
	client := &query.Client{Transport: transport}
	if client.Header, err = c.buildCredentialHeader(); err != nil {
		return err
	}
	if c.URL != nil {
		if client.URL, err = c.parseEndpoint(); err != nil {
			return err
		}
		return run(client, nil)
	}

	gateway, err := c.openGateway(tasks, server.Options{Metrics: telemetry.NewMetrics(), Log: telemetry.NewLog(io.Discard, slog.LevelError)})
	if err != nil {
		return err
	}
	defer gateway.Redis.Close()
	if err := c.startAccounts(ctx, tasks, gateway); err != nil {
		return err
	}
	return run(client, gateway)
}

func (c *queryCommand) readOperation() (_ *query.Operation, err error) {
	document, variables := c.Operation, ""
	if c.Variables != nil {
		variables = *c.Variables
	}
	switch {
	case c.Operation != "" && c.File != "":
		err = errors.New("give the operation as an argument or with --file, not both")
	case variables == "@-" && cmp.Or(c.File, c.Operation, "-") == "-":
		err = errors.New("standard input can supply the operation or the variables, not both")
	case c.File != "":
		document, err = readText(c.File)
	case c.Operation == "" && isTerminal(os.Stdin):
		err = errors.New("give an operation: as an argument, with --file, or on standard input")
	case c.Operation == "" || c.Operation == "-":
		document, err = readText("-")
	}
	if path, inFile := strings.CutPrefix(variables, "@"); inFile && err == nil {
		variables, err = readText(path)
	}
	if err != nil {
		return nil, err
	}
	if c.Variables != nil && strings.TrimSpace(variables) == "" {
		return nil, fmt.Errorf("--variables %q is empty; write {} for no variables", *c.Variables)
	}
	return query.NewOperation(document, c.OperationName, variables, c.Var)
}

// readText reads the file at path, or standard input if path is "-".
func readText(path string) (_ string, err error) {
	var text []byte
	if path == "-" {
		text, err = io.ReadAll(os.Stdin)
	} else {
		text, err = os.ReadFile(path)
	}
	return string(bom.Decode(text)), err
}

// buildCredentialHeader reads the credentials from the environment. It returns nil with --demo, which needs none.
func (c *targetFlags) buildCredentialHeader() (http.Header, error) {
	variables := provider.Map(func(p provider.Descriptor) string { return p.EnvironmentVariable })
	switch {
	case c.Demo && c.URL != nil:
		return nil, errors.New("--demo and --url cannot be used together")
	case c.Demo:
		return nil, nil
	case c.URL != nil && strings.TrimSpace(os.Getenv(keyVariable)) != "":
		variables = provider.Array[string]{keyVariable} // in the first provider's header, Authorization
	}
	header := http.Header{}
	for i, variable := range variables {
		token, wellFormed := pipeline.ParseBearerToken(os.Getenv(variable))
		if !wellFormed {
			return nil, fmt.Errorf("%s must contain the credential alone: one word of ASCII", variable)
		}
		if token != "" {
			header.Set(provider.All[i].Header, "Bearer "+token)
		}
	}
	if len(header) == 0 && c.URL == nil {
		return nil, errors.New("no credential is set: set " + credentialVariables + ", or use --url or --demo")
	}
	return header, nil
}

func (c *targetFlags) parseEndpoint() (string, error) {
	address, err := url.Parse(strings.TrimSpace(*c.URL))
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" {
		return "", errors.New("--url: expected an http:// or https:// address, such as http://127.0.0.1:8080")
	}
	// Someone who configures an assistant may give the URL of /mcp.
	if prefix, isMCP := strings.CutSuffix(strings.TrimRight(address.Path, "/"), mcp.Path); isMCP || prefix == "" {
		address.Path = prefix + "/graphql"
	}
	return address.String(), nil
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
