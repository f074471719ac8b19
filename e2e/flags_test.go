package e2e

import (
	"regexp"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func TestInvalidValueFailsStartupAndNamesTheFlag(t *testing.T) {
	t.Parallel()
	usedAddress := strings.TrimPrefix(gatewaytest.StartSimulator(t, simulator.Config{}).URL, "http://")
	for _, setting := range []string{
		"cache-ttl=soon", "cache-ttl=30", "cache-ttl=0s", "stale-if-error=-1m", "timeout=0s", "cache-size=lots", "cache-size=0",
		"upstream-concurrency=0", "upstream-rate=-1", "max-depth=0", "log-level=loud",
		"redis-timeout=1ns", "upstream-rate=1e-12", "upstream-rate=NaN", "stale-if-error=2562047h",
		"listen=127.0.0.1", "listen=" + usedAddress, "admin-listen=" + usedAddress,
		"reason-url=" + usedAddress, "turnzero-url=ftp://" + usedAddress, "redis-url=http://" + usedAddress,
		"reason-settings-path=/v3/plugins/{slug}", "cors-origin=no origin", "clients=" + t.TempDir() + "/missing.yaml",
	} {
		name, value, _ := strings.Cut(setting, "=")
		variable := "GATEWAY_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		for source, outcome := range map[string]gatewaytest.CommandResult{
			"--" + setting:         gatewaytest.Run(t, nil, "serve", "--"+setting),
			variable + "=" + value: gatewaytest.Run(t, []string{variable + "=" + value}),
		} {
			if outcome.ExitCode == 0 || !strings.Contains(outcome.Stderr, "--"+name) || strings.Contains(outcome.Stderr, "goroutine ") {
				t.Errorf("%s: expected a failure that names --%s, got %+v", source, name, outcome)
			}
		}
	}
}

func TestBlankVariablesAreUnset(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t).URL
	for _, blank := range []string{"", " \r"} {
		buildBlankVariables := func(command string) (env []string) {
			for _, name := range regexp.MustCompile(`GATEWAY_\w+`).FindAllString(gatewaytest.Run(t, nil, command, "--help").Stdout, -1) {
				env = append(env, name+"="+blank)
			}
			if len(env) == 0 {
				t.Fatalf("the help of %s names no variable", command)
			}
			return env
		}
		gateway := gatewaytest.StartWith(t, gatewaytest.Options{
			Providers: providers, Env: append(buildBlankVariables("serve"), "GATEWAY_MAX_DEPTH= 9\r"), Flags: []string{"--listen=127.0.0.1:0"},
		})
		gateway.Query(t, watcher, serverManagedQuery).RequireOK(t)
		check := gatewaytest.Run(t, append(buildBlankVariables("check"), "REASON_API_KEY="+watcher.Reason), "check", "--reason-url="+providers, "--turnzero-url="+providers)
		assertEqual(t, "check: "+check.Stderr, check.ExitCode, 0)
		// The simulator validates --listen last, and a blank flag is invalid, so this error shows that the blank variables
		// were accepted.
		assertContains(t, gatewaytest.Run(t, buildBlankVariables("simulate"), "simulate", "--listen=").Stderr, "--listen: expected an address")
	}
}

func TestMisspelledVariableGetsAWarning(t *testing.T) {
	t.Parallel()
	env := []string{"GATEWAY_CACHE_TLL=secret-value", "GATEWAY_CACHE_TTL=5s", "GATEWAY_PORT=tcp://127.0.0.1:8080", "GATEWAY_SERVICE_HOST=127.0.0.1"}
	stderr := gatewaytest.Run(t, env, "serve", "--listen=").Stderr
	assertContains(t, stderr, `"variable":"GATEWAY_CACHE_TLL","closest":"GATEWAY_CACHE_TTL"`)
	assertEqual(t, "warnings", strings.Count(stderr, `"level":"WARN"`), 1)
	assertNotContains(t, "the warning", stderr, "secret-value")

	assertContains(t, gatewaytest.Run(t, []string{"GATEWAY_CLIENTS=caf\xe9.yaml"}).Stderr, "GATEWAY_CLIENTS is not UTF-8")
}

func TestInvalidURLDoesNotPrintItsPassword(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{
		"--redis-url=redis://:hunter2@127.0.0.1:port", "--redis-url=redis://:/hunter2@127.0.0.1:1", "--redis-url=redis+cluster://me:12?hunter2@127.0.0.1:1",
		"--reason-url=http://user:hunter2@127.0.0.1:port", "--reason-url=http://user:12/hunter2@127.0.0.1:1",
	} {
		outcome := gatewaytest.Run(t, nil, flag)
		if outcome.ExitCode == 0 {
			t.Errorf("%s was accepted", flag)
		}
		assertNotContains(t, "the message", outcome.Stdout+outcome.Stderr, "hunter2")
	}
}

func TestCommandLineOverridesEnvironment(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartSimulator(t, simulator.DefaultConfig())
	gateway := gatewaytest.StartWith(t, gatewaytest.Options{
		Providers: providers.URL,
		Env:       []string{"GATEWAY_MAX_PLUGIN_SETTINGS=15", "GATEWAY_REASON_SETTINGS_PATH=/wrong/{slug}/{reasonId}"},
		Flags:     []string{"--reason-settings-path=/v3/organizations/{orgId}/plugins/{slug}/reasons/{reasonId}"},
	})
	gateway.Send(t, newSettingsMatrixRequest(1)).RequireOK(t)
	assertEqual(t, "codes for 20 settings", gateway.Send(t, newSettingsMatrixRequest(2)).Codes(), []string{"TOO_COSTLY"})
}

func TestProvidersHaveSeparateURLs(t *testing.T) {
	t.Parallel()
	reason, turnZero := gatewaytest.StartSimulator(t, simulator.DefaultConfig()), gatewaytest.StartSimulator(t, simulator.DefaultConfig())
	gateway := gatewaytest.StartWith(t, gatewaytest.Options{Providers: reason.URL + "/", TurnZeroURL: turnZero.URL})
	gateway.Query(t, supportTeam, `{ connections { totalCount } }`).RequireOK(t)
	assertNewCalls(t, reason, callCounts{simulator.Self: 1, simulator.Connections: 1})
	assertNewCalls(t, turnZero, callCounts{simulator.SignIns: 1})
}

func TestHelpAndVersion(t *testing.T) {
	t.Parallel()
	output := func(args ...string) string {
		outcome := gatewaytest.Run(t, nil, args...)
		if outcome.ExitCode != 0 || outcome.Stdout == "" {
			t.Errorf("gateway %v gave %+v", args, outcome)
		}
		return outcome.Stdout
	}
	output("--version")
	assertContains(t, output("--help"), "serve", "simulate", "check", "schema")
	assertContains(t, output("serve", "--help"), "--cache-ttl", "GATEWAY_CACHE_TTL", "127.0.0.1:8080")

	mistyped := gatewaytest.Run(t, nil, "--cache-tll=1s")
	assertContains(t, mistyped.Stderr, "--cache-tll")
}
