package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/oidctest"
	"switchboard/upstream/simulator"
)

const serverManagedQuery = `{ connections { totalCount nodes { id } } }`

var serverManagedAccount = gatewaytest.NewCaller("held")

// clientsFixture is a gateway with one account, which a gateway key and the issuer's staff may use.
type clientsFixture struct {
	*gatewaytest.Gateway
	providers *gatewaytest.Providers
	issuer    *oidctest.Issuer
	key       string
	sent      sync.Map // every header value that a provider received
}

func generateGatewayKey(t *testing.T) (key, hash string) {
	t.Helper()
	generated := gatewaytest.Run(t, nil, "key")
	key, hash = regexp.MustCompile(`swb_key_\w+`).FindString(generated.Stdout), regexp.MustCompile(`sha256:\w+`).FindString(generated.Stdout)
	if generated.ExitCode != 0 || key == "" || hash == "" {
		t.Fatalf("gateway key gave %+v", generated)
	}
	return key, hash
}

func writeClientsFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "clients.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func startClientsFixture(t *testing.T, passthrough bool, flags ...string) *clientsFixture {
	t.Helper()
	s := &clientsFixture{providers: startSmallSimulator(t), issuer: oidctest.Start()}
	t.Cleanup(s.issuer.Close)
	recorder := gatewaytest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.sent.Store(fmt.Sprint(r.Header), true)
		s.providers.ServeHTTP(w, r)
	}))
	var hash string
	s.key, hash = generateGatewayKey(t)
	file := writeClientsFile(t, fmt.Sprintf(`version: 1
passthrough: %v
accounts:
  main: {reason: {env: HELD_REASON}, turnzero: {env: HELD_TURNZERO}}
clients:
  - {name: reports, account: main, key_hash: %q}
  - {name: staff, account: main, oidc: {issuer: %q, audience: switchboard, claims: {groups: staff}}}
`, passthrough, hash, s.issuer.URL))
	s.Gateway = gatewaytest.StartWith(t, gatewaytest.Options{
		Providers: recorder,
		Flags:     append(flags, "--clients="+file, "--log-level=debug"),
		Env:       []string{"HELD_REASON=" + serverManagedAccount.Reason, "HELD_TURNZERO=" + serverManagedAccount.TurnZero},
	})
	return s
}

func newBearerCredentials(token string) gatewaytest.Credentials {
	return gatewaytest.Credentials{Reason: token}
}

func (s *clientsFixture) signStaffToken() string {
	return s.issuer.SignToken(oidctest.Claims{"groups": []string{"staff"}})
}

func (s *clientsFixture) assertAdmits(t *testing.T, token string) {
	t.Helper()
	r := s.Query(t, newBearerCredentials(token), serverManagedQuery).RequireOK(t)
	if !strings.Contains(string(r.Data), `"totalCount":7`) || !strings.Contains(string(r.Data), simulator.Marker(serverManagedAccount.TurnZero)) {
		t.Errorf("expected the account's connections at both providers, got %s", r)
	}
}

func (s *clientsFixture) assertRejects(t *testing.T, credentials gatewaytest.Credentials, code string) {
	t.Helper()
	r := s.Query(t, credentials, serverManagedQuery)
	if r.Status != http.StatusOK || !slices.Contains(r.Codes(), code) || strings.Contains(string(r.Data), "totalCount") {
		t.Errorf("expected %s and no data, got %s", code, r)
	}
}

// assertNoCredentialLeaked stops the gateway, and checks that no provider received a token and no credential was logged.
func (s *clientsFixture) assertNoCredentialLeaked(t *testing.T, tokens ...string) {
	t.Helper()
	stopCleanly(t, s.Gateway)
	for headers := range s.sent.Range {
		assertNotContains(t, "a provider call", headers.(string), tokens...)
	}
	assertNotContains(t, "the logs", s.Logs(), append(tokens, serverManagedAccount.Reason, serverManagedAccount.TurnZero)...)
}

func TestClientsFileAdmitsOnlyListedClients(t *testing.T) {
	t.Parallel()
	s := startClientsFixture(t, false, "--cache-ttl=1h")
	token := s.signStaffToken()
	s.assertAdmits(t, s.key)
	s.assertAdmits(t, token)

	// The response is now in every cache, so these requests show that authentication precedes the cache lookup.
	unknownKey, _ := generateGatewayKey(t)
	outsider := s.issuer.SignToken(oidctest.Claims{"groups": []string{"guests"}})
	expired := s.issuer.SignToken(oidctest.Claims{"groups": "staff", "exp": time.Now().Add(-time.Minute).Unix()})
	wrongAudience := s.issuer.SignToken(oidctest.Claims{"groups": "staff", "aud": "another-app"})
	s.assertRejects(t, newBearerCredentials(outsider), "FORBIDDEN")
	for _, credentials := range []gatewaytest.Credentials{{}, newBearerCredentials(unknownKey), newBearerCredentials(expired), newBearerCredentials(wrongAudience), serverManagedAccount, {TurnZero: s.key}} {
		s.assertRejects(t, credentials, "UNAUTHENTICATED")
	}
	assertContains(t, string(s.Query(t, gatewaytest.Credentials{}, serverManagedQuery).Body), "gateway key")
	assertContains(t, string(s.Query(t, newBearerCredentials(s.key+" "+s.key), serverManagedQuery).Body), "malformed")
	s.Query(t, gatewaytest.Credentials{}, `{ __schema { queryType { name } } }`).RequireOK(t)

	if calls := s.providers.Calls(simulator.Match{}); calls != 3 {
		t.Errorf("got %d provider calls, expected 3: the clients of one account share its cache", calls)
	}
	s.assertNoCredentialLeaked(t, s.key, token, unknownKey, outsider, expired, wrongAudience)
	assertContains(t, s.Logs(), `"client":"reports"`, `"client":"staff"`)
}

func TestProviderKeysRequirePassthrough(t *testing.T) {
	t.Parallel()
	s := startClientsFixture(t, true)
	if r := s.Query(t, watcher, serverManagedQuery).RequireOK(t); !strings.Contains(string(r.Data), simulator.Marker(watcher.TurnZero)) {
		t.Errorf("expected the caller's own connections, got %s", r)
	}
	s.assertAdmits(t, s.key)
	token, expired := s.signStaffToken(), s.issuer.SignToken(oidctest.Claims{"exp": 1})
	for _, credentials := range []gatewaytest.Credentials{newBearerCredentials(expired), {TurnZero: token}, {Reason: watcher.Reason, TurnZero: s.key}} {
		s.assertRejects(t, credentials, "UNAUTHENTICATED")
	}
	s.assertNoCredentialLeaked(t, s.key, token, expired)
}

func TestGatewayKeyIsNotForwardedWithoutAClientsFile(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	key, _ := generateGatewayKey(t)
	r := gatewaytest.Start(t, providers.URL).Query(t, newBearerCredentials(key), serverManagedQuery)
	if !strings.Contains(string(r.Body), "--clients") || providers.Calls(simulator.Match{}) != 0 {
		t.Errorf("got %s after %d provider calls", r, providers.Calls(simulator.Match{}))
	}
}

func TestRejectedServerManagedCredentialIsAnOperatorError(t *testing.T) {
	t.Parallel()
	s := startClientsFixture(t, true, fastRenewalFlag)
	events := subscribeOverWebSocket(t, s.Gateway, gatewaytest.Request{Credentials: newBearerCredentials(s.key), Query: updatesQuery})
	events.readUpdate(t)
	s.providers.Revoke(serverManagedAccount.Reason)
	events.expectEndWithCode(t, "UPSTREAM_CREDENTIAL_REJECTED")

	for token, expected := range map[string]string{s.key: "UPSTREAM_CREDENTIAL_REJECTED", serverManagedAccount.Reason: "UNAUTHENTICATED"} {
		if r := s.Query(t, newBearerCredentials(token), `{ organization { id } }`); !slices.Equal(r.Codes(), []string{expected}) {
			t.Errorf("expected %s, got %s", expected, r)
		}
	}
}

func TestIssuerOutageAndKeyRotation(t *testing.T) {
	t.Parallel()
	s := startClientsFixture(t, false)
	old := s.signStaffToken()
	s.issuer.SetDown(true)
	s.assertRejects(t, newBearerCredentials(old), "UPSTREAM_UNAVAILABLE")
	s.assertAdmits(t, s.key)

	s.issuer.SetDown(false)
	s.assertAdmits(t, old)

	events := subscribeOverSSE(t, s.Gateway, gatewaytest.Request{Credentials: newBearerCredentials(old), Query: updatesQuery})
	events.readUpdate(t)

	s.issuer.RotateKey()
	s.issuer.RemoveOldKeys()
	s.assertAdmits(t, s.signStaffToken())
	s.assertRejects(t, newBearerCredentials(old), "UNAUTHENTICATED")
	events.expectEndWithCode(t, "UNAUTHENTICATED")
}

func TestStreamEndsWhenItsTokenExpires(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		s := startClientsFixture(t, false, "--cache-ttl=1h")
		s.assertAdmits(t, s.signStaffToken())
		expiry := time.Now().Add(4 * time.Second).Truncate(time.Second)
		request := gatewaytest.Request{Credentials: newBearerCredentials(s.issuer.SignToken(oidctest.Claims{"groups": "staff", "exp": expiry.Unix()})), Query: updatesQuery}
		events := subscribe(t, s.Gateway, request)
		events.readUpdate(t)
		events.expectEndWithCode(t, "UNAUTHENTICATED")
		if time.Now().Before(expiry) {
			t.Error("the stream ended before its token did")
		}
	})
}

func TestSocketServesNothingOnceItsTokenHasExpired(t *testing.T) {
	t.Parallel()
	s := startClientsFixture(t, false, "--cache-ttl=1h")
	s.assertAdmits(t, s.signStaffToken())
	expiry := time.Now().Add(3 * time.Second).Truncate(time.Second)
	conn := openSocket(t, s.Gateway, nil)
	events := conn.initialise(t, newInitPayload(newBearerCredentials(s.issuer.SignToken(oidctest.Claims{"groups": "staff", "exp": expiry.Unix()}))))
	time.Sleep(time.Until(expiry) + 10*time.Millisecond)
	conn.send(t, "subscribe", "1", gatewaytest.Request{Query: serverManagedQuery})
	if f := gatewaytest.WaitForValue(t, "the rejection", events.frames); !slices.Contains(f.Codes(), "UNAUTHENTICATED") || strings.Contains(string(f.Data), "totalCount") {
		t.Errorf("got %s %s", f.kind, f.Body)
	}
}

func TestInvalidClientsFileFailsStartup(t *testing.T) {
	t.Parallel()
	key, _ := generateGatewayKey(t)
	file := writeClientsFile(t, "version: 1\naccounts: {main: {reason: {env: HELD}}}\nclients:\n  - {name: a, account: main, key_hash: "+key+"}\n")
	got := gatewaytest.Run(t, []string{"HELD=" + serverManagedAccount.Reason}, "--clients="+file)
	if got.ExitCode == 0 || !strings.Contains(got.Stderr, file+":4: key_hash contains a key") || strings.Contains(got.Stdout+got.Stderr, key) {
		t.Errorf("got %+v", got)
	}
}
