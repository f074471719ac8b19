package e2e

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

var checkResult = regexp.MustCompile(`  (ok|FAILED|skipped)  `)

// runCheck returns the table's results as one letter each, in this order: Redis, Reason's six checks, TurnZero.
func runCheck(t *testing.T, providers string, caller gatewaytest.Credentials, flags ...string) (results string, outcome gatewaytest.CommandResult) {
	t.Helper()
	outcome = gatewaytest.Run(t, []string{"REASON_API_KEY=" + caller.Reason, "TURNZERO_TOKEN=" + caller.TurnZero},
		append([]string{"check", "--reason-url=" + providers, "--turnzero-url=" + providers}, flags...)...)
	for _, match := range checkResult.FindAllStringSubmatch(outcome.Stdout, -1) {
		results += map[string]string{"ok": "+", "FAILED": "F", "skipped": "."}[match[1]]
	}
	for _, secret := range []string{caller.Reason, caller.TurnZero} {
		if secret != "" && strings.Contains(outcome.Stdout+outcome.Stderr, strings.TrimSpace(secret)) {
			t.Errorf("the output contains a credential: %+v", outcome)
		}
	}
	return results, outcome
}

func TestCheckMakesEachCallOnce(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	results, outcome := runCheck(t, providers.URL, watcher, longRedisTimeoutFlags(redistest.Start(t).URL())...)
	if results != "++++++++" || outcome.ExitCode != 0 || outcome.Stderr != "" || !strings.Contains(outcome.Stdout, "3 services, 3 connections") {
		t.Errorf("got %+v", outcome)
	}
	if calls := providers.Calls(simulator.Match{}); calls != 8 {
		t.Errorf("got %d provider calls, expected 8: one of each, and settings for the other two services", calls)
	}
}

func TestCheckExplainsHowToFixFailures(t *testing.T) {
	t.Parallel()
	const invalidTime = `{"contract_version":1,"connections":[{"id":"a","client_id":"b","signed_in_at":1,"renewed_at":null,"expires_at":2}]}`
	noSessions := newBearerCredentials(simulator.NoSessionsScopePrefix + "a")
	for name, c := range map[string]struct {
		caller                   gatewaytest.Credentials
		flag                     string
		corrupt                  simulator.Resource
		fault                    simulator.Fault
		results, expectedMessage string
	}{
		"one provider":      {caller: gatewaytest.Credentials{TurnZero: " " + watcher.TurnZero + "\r\n"}, results: ".......+", expectedMessage: "REASON_API_KEY is not set"},
		"no credential":     {results: "........", expectedMessage: "no provider was checked"},
		"wrong key":         {caller: newBearerCredentials("not-a-key"), results: ".F......", expectedMessage: "Set REASON_API_KEY to a current credential"},
		"with Bearer":       {caller: newBearerCredentials("Bearer " + watcher.Reason), results: ".++++++.", expectedMessage: "2 Reasons"},
		"two words":         {caller: newBearerCredentials("key: " + watcher.Reason), results: ".F.......", expectedMessage: "the credential alone"},
		"gateway key":       {caller: newBearerCredentials("swb_key_0123"), results: ".F.......", expectedMessage: "contains a gateway key"},
		"no workspace":      {caller: newBearerCredentials(simulator.NoWorkspacePrefix + "a"), results: ".F......", expectedMessage: "no workspace"},
		"no mcp:read":       {caller: newBearerCredentials(simulator.NoMCPScopePrefix + "a"), results: ".+F++...", expectedMessage: "the scope mcp:read"},
		"no sessions:read":  {caller: noSessions, results: ".++F....", expectedMessage: "the scope sessions:read"},
		"a Reason by flag":  {caller: noSessions, flag: "--reason-id=" + simulator.ReasonID(1), results: ".++FF++.", expectedMessage: `plugin "linear"`},
		"wrong path":        {caller: watcher, flag: "--reason-settings-path=/v3/{slug}/{reasonId}", results: ".++++F.+", expectedMessage: "--reason-settings-path"},
		"unknown plugin":    {caller: watcher, flag: "--plugin=unheard-of", results: ".++++F.+", expectedMessage: `404 for plugin "unheard-of"`},
		"another shape":     {caller: watcher, corrupt: simulator.Reasons, fault: simulator.Fault{Body: `{"items":{}}`}, results: ".++F...+", expectedMessage: "invalid response: items"},
		"other settings":    {caller: watcher, corrupt: simulator.Settings, fault: simulator.Fault{Body: `{}`}, results: ".++++F.+", expectedMessage: "--reason-settings-path"},
		"another timestamp": {caller: watcher, corrupt: simulator.SignIns, fault: simulator.Fault{Body: invalidTime}, results: ".++++++F", expectedMessage: "time with a zone"},
		"an outage":         {caller: watcher, corrupt: simulator.SignIns, fault: simulator.Fault{Kind: simulator.ServerError}, results: ".++++++F", expectedMessage: "--turnzero-url"},
		"throttled": {
			caller: watcher, corrupt: simulator.Connections, results: ".+F....+", expectedMessage: "Retry in",
			fault: simulator.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3600"}}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			providers := startSmallSimulator(t)
			if c.corrupt != "" {
				providers.SetFault(simulator.Match{Resource: c.corrupt}, c.fault)
			}
			results, outcome := runCheck(t, providers.URL, c.caller, strings.Fields(c.flag)...)
			shouldPass := strings.Contains(c.results, "+") && !strings.Contains(c.results, "F")
			if results != c.results || (outcome.ExitCode == 0) != shouldPass || !strings.Contains(outcome.Stdout+outcome.Stderr, c.expectedMessage) {
				t.Errorf("expected %s and %q, got %s and %+v", c.results, c.expectedMessage, results, outcome)
			}
			if calls, tried := providers.Calls(simulator.Match{}), len(strings.ReplaceAll(results, ".", "")); calls > tried+2 { // The settings of three services may be tried.
				t.Errorf("%d provider calls for %d checks", calls, tried)
			}
			if strings.Contains(c.caller.Reason, "swb_key_") && providers.Calls(simulator.Match{}) > 0 {
				t.Error("the gateway key went to the provider")
			}
		})
	}
}

func TestCheckCountsTheServicesThatArePlugins(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		nonPlugins                     int
		flag, results, expectedMessage string
		calls                          int
	}{
		{0, "", ".++++++.", "5 of 5 tried are plugins\n", 5},
		{2, "", ".++++++.", `4 of 5 tried are plugins; not "personal-mcp"`, 5},
		{40, "", ".++++F..", "Name a plugin that exists with --plugin", 5},
		{40, "--plugin=plugin-1", ".+++++F.", "0 of 5 tried are plugins", 6},
	} {
		providers := gatewaytest.StartSimulator(t, simulator.Config{Services: 40, ConnectionsPerService: 1, NonPlugins: c.nonPlugins, Reasons: 1})
		results, outcome := runCheck(t, providers.URL, newBearerCredentials(watcher.Reason), strings.Fields(c.flag)...)
		assertEqual(t, "results", results, c.results)
		assertContains(t, outcome.Stdout, c.expectedMessage)
		assertEqual(t, "settings calls", providers.Calls(simulator.Match{Resource: simulator.Settings}), c.calls)
	}
}

func TestCheckSkipsAServiceThatIsNotAPlugin(t *testing.T) {
	t.Parallel()
	providers := startScripted(t)
	caller := providers.newCaller(replyScript{sentryRoute: {status: http.StatusNotFound, body: `{"error": "not_found"}`}})
	results, outcome := runCheck(t, providers.providersURL, newBearerCredentials(caller.Reason), "--reason-id="+reasonA)
	assertEqual(t, "results", results, ".++++++.")
	assertContains(t, outcome.Stdout, `plugin "linear"`, `1 of 2 tried are plugins; not "sentry"`)
}

func TestCheckFindsAWrongRedisPassword(t *testing.T) {
	t.Parallel()
	redis := redistest.StartReal(t, redistest.Options{Password: "right"})
	results, outcome := runCheck(t, startSmallSimulator(t).URL, watcher, "--redis-url=redis://:mistyped@"+redis.Addr())
	if results != "F+++++++" || outcome.ExitCode != 1 || !strings.Contains(outcome.Stdout, "WRONGPASS") || strings.Contains(outcome.Stdout+outcome.Stderr, "mistyped") {
		t.Errorf("got %+v", outcome)
	}
}

func TestCheckFindsAFullRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.StartReal(t, redistest.Options{})
	if err := redis.ExhaustMemory(); err != nil {
		t.Fatal(err)
	}
	results, outcome := runCheck(t, startSmallSimulator(t).URL, watcher, "--redis-url="+redis.URL())
	if results != "F+++++++" || !strings.Contains(outcome.Stdout, "OOM") {
		t.Errorf("got %+v", outcome)
	}
}

func TestCheckNamesTheCauseOfAConnectionFailure(t *testing.T) {
	t.Parallel()
	untrusted, closed := httptest.NewTLSServer(nil), httptest.NewServer(nil)
	defer untrusted.Close()
	closed.Close()
	proxy := gatewaytest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusProxyAuthRequired) }))
	for providerURL, expected := range map[string][]string{
		untrusted.URL: {"unknown authority", "SSL_CERT_FILE"},
		closed.URL:    {"connection refused", "port in --reason-url"},
		proxy:         {"407 Proxy Authentication Required", "password in HTTPS_PROXY"},
		strings.Replace(proxy, "http:", "https:", 1): {"HTTP response to HTTPS client", "does not serve TLS"},
	} {
		_, outcome := runCheck(t, providerURL, newBearerCredentials(watcher.Reason))
		assertContains(t, outcome.Stdout, expected...)
		assertNotContains(t, "the report", outcome.Stdout, "is down", watcher.Reason)
	}
}
