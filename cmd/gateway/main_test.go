package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

const runMainVariable = "RUN_GATEWAY_MAIN"

// TestMain lets runGateway execute the test binary as the gateway.
func TestMain(m *testing.M) {
	if os.Getenv(runMainVariable) != "" {
		main()
		return
	}
	m.Run()
}

func runGateway(t *testing.T, args ...string) (output string, err error) {
	command := exec.CommandContext(t.Context(), os.Args[0], args...)
	// The invalid variable must not prevent help or version output. It also stops any command that would start a server.
	command.Env = []string{runMainVariable + "=1", "GATEWAY_CACHE_TTL=invalid"}
	text, err := command.CombinedOutput()
	return string(text), err
}

func TestHelpAndVersionCommandsMatchTheirFlags(t *testing.T) {
	for _, c := range []struct {
		command, flag string
		expectedTexts []string
	}{
		{"help", "--help", []string{"gateway --demo\n", "simulate", "\nProviders\n  --reason-url", "\nCache\n", "--cache-ttl", "\nLimits\n"}},
		{"help serve", "serve --help", []string{"Usage: gateway serve", "--demo", "\nServer\n  --listen"}},
		{"help query", "query --help", []string{"Usage: gateway query", "--variables"}},
		{"version", "--version", []string{"gateway "}},
	} {
		output, commandErr := runGateway(t, strings.Fields(c.command)...)
		expected, flagErr := runGateway(t, strings.Fields(c.flag)...)
		if commandErr != nil || flagErr != nil || output != expected {
			t.Errorf("%s: got %q and error %v; %s: got %q and error %v", c.command, output, commandErr, c.flag, expected, flagErr)
		}
		for _, text := range c.expectedTexts {
			if !strings.Contains(output, text) {
				t.Errorf("%s: expected %q in\n%s", c.command, text, output)
			}
		}
	}
}

func TestHelpForAnUnknownCommandFails(t *testing.T) {
	if output, err := runGateway(t, "help", "qeury"); err == nil || !strings.Contains(output, "qeury") {
		t.Errorf("got %q and error %v, expected a failure that names the command", output, err)
	}
}
