package gatewaytest

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"switchboard/upstream/simulator"
)

// buildOnce writes the binary to the test binary's directory, which go test removes.
var buildOnce = sync.OnceValues(func() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if err := openSourceFiles(); err != nil {
		return "", err
	}
	return Build(filepath.Dir(self))
})

// GetBinary returns the path of the gateway, which it builds on first use.
func GetBinary(t testing.TB) string {
	t.Helper()
	binary, err := buildOnce()
	requireNoError(t, err)
	return binary
}

// Providers is a simulator that listens on loopback.
type Providers struct {
	*simulator.Simulator
	URL string
}

// StartSimulator serves a simulator until the test ends.
func StartSimulator(t testing.TB, config simulator.Config) *Providers {
	t.Helper()
	requireNoError(t, config.Validate())
	s := simulator.New(config)
	return &Providers{Simulator: s, URL: Serve(t, s)}
}

// Serve serves a handler on loopback until the test ends, and returns its URL.
func Serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections() // Close would wait for calls that hang.
		server.Close()
	})
	return server.URL
}

// Start runs a gateway, with both providers at one URL, until the test ends.
func Start(t testing.TB, providers string, flags ...string) *Gateway {
	t.Helper()
	return StartWith(t, Options{Providers: providers, Flags: flags})
}

// StartWith runs a gateway until the test ends, and fails the test if the gateway raced or panicked.
func StartWith(t testing.TB, options Options) *Gateway {
	t.Helper()
	process, err := Launch(GetBinary(t), options)
	requireNoError(t, err)
	t.Cleanup(func() {
		process.Kill()
		logs := process.Logs()
		if process.HasRaceReport() || strings.Contains("\n"+logs, "\npanic: ") {
			t.Errorf("the gateway raced or panicked:\n%s", logs)
		} else if t.Failed() {
			t.Logf("the end of the gateway's log:\n%s", process.LogTail())
		}
	})
	return &Gateway{process}
}

// CommandResult is a finished command's exit code and output.
type CommandResult struct {
	ExitCode       int
	Stdout, Stderr string
}

// NewCommand returns a command for the gateway binary that is killed after Timeout. Unless env or args set the provider
// URLs, they point to a server that returns 404.
func NewCommand(t testing.TB, env []string, args ...string) *exec.Cmd {
	t.Helper()
	binary, notFoundURL := GetBinary(t), Serve(t, http.NotFoundHandler())
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return newIsolatedCommand(ctx, binary, args, append([]string{"GATEWAY_REASON_URL=" + notFoundURL, "GATEWAY_TURNZERO_URL=" + notFoundURL}, env...))
}

// Run runs a NewCommand command to completion.
func Run(t testing.TB, env []string, args ...string) CommandResult {
	t.Helper()
	cmd := NewCommand(t, env, args...)
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		requireNoError(t, err)
	}
	if !cmd.ProcessState.Exited() || strings.Contains(stderr.String(), raceReport) {
		t.Fatalf("gateway %v raced or did not exit:\n%s", args, &stderr)
	}
	return CommandResult{ExitCode: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}
