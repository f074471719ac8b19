package clients_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"switchboard/internal/provider"
	"switchboard/internal/testutil/oidctest"
	"switchboard/server/clients"
)

type harness struct {
	*clients.Directory
	issuer    *oidctest.Issuer
	key, hash string
}

var staff = oidctest.Claims{"groups": []string{"staff"}}

func newHarness(t testing.TB, passthrough bool, claims string) harness {
	t.Helper()
	issuer := oidctest.Start()
	t.Cleanup(issuer.Close)
	key, hash := clients.NewKey()
	return harness{loadDirectory(t, passthrough, hash, issuer.URL, claims), issuer, key, hash}
}

func loadDirectory(t testing.TB, passthrough bool, hash, issuer, claims string) *clients.Directory {
	t.Helper()
	t.Setenv("ACCOUNT_KEY", "account-key")
	return mustLoad(t, writeClientsFile(t, fmt.Sprintf(`
version: 1
passthrough: %v
accounts: {main: {reason: {env: ACCOUNT_KEY}}}
clients:
  - {name: service, account: main, key_hash: %q}
  - {name: people, account: main, oidc: {issuer: %q, audience: switchboard, claims: %s}}
`, passthrough, hash, issuer, claims)))
}

type tokens = provider.Array[string]

// describeOutcome returns the client's name, "own" for passthrough credentials, or the error code.
func describeOutcome(t *testing.T, directory *clients.Directory, authorization, turnZero string) string {
	t.Helper()
	principal, authErr := directory.Authenticate(t.Context(), tokens{authorization, turnZero})
	principal = principal.StripUnexported()
	if authErr != nil {
		if principal != (clients.Principal{}) || !strings.Contains(authErr.Message, "Authorization header") {
			t.Errorf("rejected with %+v and %q", principal, authErr.Message)
		}
		return string(authErr.Code)
	}
	switch {
	case principal.ServerManaged && principal.Credentials == tokens{"account-key"}:
		return principal.Client
	case principal == clients.Principal{Credentials: tokens{authorization, turnZero}}:
		return "own"
	}
	return fmt.Sprintf("%+v", principal)
}

func (s harness) expectOutcome(t *testing.T, step, token, expected string) {
	t.Helper()
	if got := describeOutcome(t, s.Directory, token, ""); got != expected {
		t.Errorf("%s: got %s, expected %s", step, got, expected)
	}
}

const unauthenticated = "UNAUTHENTICATED"

func TestOutcomeOfEachHeaderPair(t *testing.T) {
	strict := newHarness(t, false, "{groups: staff}")
	key := strict.key
	passthrough := loadDirectory(t, true, strict.hash, strict.issuer.URL, "{groups: staff}")
	unknownKey, _ := clients.NewKey()
	token := strict.issuer.SignToken(staff)
	expired := strict.issuer.SignToken(oidctest.Claims{"exp": 1})
	foreign := strict.issuer.SignToken(oidctest.Claims{"iss": "https://turnzero.invalid"})

	for _, c := range []struct{ name, authorization, turnZero, noFile, closed, open string }{
		{"nothing", "", "", "own", unauthenticated, "own"},
		{"own keys", "reason_a", "tz", "own", unauthenticated, "own"},
		{"own TurnZero token", "", "tz", "own", unauthenticated, "own"},
		{"own TurnZero JWT", "", foreign, "own", unauthenticated, "own"},
		{"key", key, "", unauthenticated, "service", "service"},
		{"unknown key", unknownKey, "", unauthenticated, unauthenticated, unauthenticated},
		{"truncated key", key[:30], "", unauthenticated, unauthenticated, unauthenticated},
		{"key in quotes", `"` + key + `"`, "", unauthenticated, unauthenticated, unauthenticated},
		{"key in upper case", strings.ToUpper(key), "", unauthenticated, unauthenticated, unauthenticated},
		{"key in the other header", "reason_a", key, unauthenticated, unauthenticated, unauthenticated},
		{"key with an own token", key, "tz", unauthenticated, unauthenticated, unauthenticated},
		{"token", token, "", "own", "people", "people"},
		{"expired token", expired, "", "own", unauthenticated, unauthenticated},
		{"token of another issuer", foreign, "", "own", unauthenticated, unauthenticated},
		{"truncated token", token[:120], "", "own", unauthenticated, unauthenticated},
		{"token after a second Bearer", "Bearer " + token, "", "own", unauthenticated, unauthenticated},
		{"token with an own token", token, "tz", "own", unauthenticated, unauthenticated},
		{"token in the other header", "", token, "own", unauthenticated, unauthenticated},
		{"expired token in the other header", "reason_a", `"` + expired + `"`, "own", unauthenticated, unauthenticated},
	} {
		got := [3]string{}
		for i, directory := range []*clients.Directory{nil, strict.Directory, passthrough} {
			got[i] = describeOutcome(t, directory, c.authorization, c.turnZero)
		}
		if expected := [3]string{c.noFile, c.closed, c.open}; got != expected {
			t.Errorf("%s: with no file, without and with passthrough: got %v, expected %v", c.name, got, expected)
		}
	}
}

func TestInvalidTokensAreRejected(t *testing.T) {
	s := newHarness(t, true, "{groups: staff}")
	issueTokenWith := func(name string, value any) string {
		return s.issuer.SignToken(oidctest.Claims{"groups": "staff", name: value})
	}
	other := oidctest.Start()
	defer other.Close()
	valid, outsider := strings.Split(s.issuer.SignToken(staff), "."), strings.Split(s.issuer.SignToken(nil), ".")
	header := func(json string) string { return base64.RawURLEncoding.EncodeToString([]byte(json)) }

	s.expectOutcome(t, "one of two audiences", issueTokenWith("aud", []string{"other", oidctest.Audience}), "people")
	for name, token := range map[string]string{
		"another audience":                 issueTokenWith("aud", "other"),
		"no audience":                      issueTokenWith("aud", nil),
		"another client":                   s.issuer.SignToken(oidctest.Claims{"groups": "staff", "aud": nil, "client_id": "other"}),
		"our client, for another audience": s.issuer.SignToken(oidctest.Claims{"groups": "staff", "aud": "other", "client_id": oidctest.Audience}),
		"no expiry":                        issueTokenWith("exp", nil),
		"not valid yet":                    issueTokenWith("nbf", time.Now().Add(time.Hour).Unix()),
		"issuer misspelled":                issueTokenWith("iss", s.issuer.URL+"/"),
		"signed by another":                other.SignToken(oidctest.Claims{"iss": s.issuer.URL, "groups": "staff"}),
		"of another issuer":                other.SignToken(staff),
		"claims changed":                   outsider[0] + "." + valid[1] + "." + outsider[2],
		"unsigned":                         header(`{"alg":"none"}`) + "." + valid[1] + ".",
		"a shared-key token":               header(`{"alg":"HS256"}`) + "." + valid[1] + "." + valid[2],
	} {
		s.expectOutcome(t, name, token, unauthenticated)
	}
	if other.RequestCount() != 0 {
		t.Error("an issuer that only a token named was contacted")
	}
}

func TestClaims(t *testing.T) {
	s := newHarness(t, false, "{a: b}")
	type c = oidctest.Claims
	for _, test := range []struct {
		rule      string
		claims    c
		isAllowed bool
	}{
		{"{groups: staff}", c{"groups": "staff"}, true},
		{"{groups: staff}", c{"groups": []string{"x", "staff"}}, true},
		{"{groups: staff}", c{"groups": "former staff"}, false},
		{"{groups: staff}", c{"groups": "Staff"}, false},
		{"{groups: staff}", nil, false},
		{"{groups: [a, b]}", c{"groups": "b"}, true},
		{"{groups: a, tier: 2}", c{"groups": "a"}, false},
		{"{groups: a, tier: 2}", c{"groups": "a", "tier": 2}, true},
		{"{tenant: 007}", c{"tenant": "007"}, true},
		{"{tenant: 9007199254740993}", c{"tenant": 9007199254740992}, false},
		{"{scope: read}", c{"scope": "openid read"}, true},
		{"{access.roles: admin}", c{"access": c{"roles": []string{"admin"}}}, true},
		{`{"https://example.com/roles": admin}`, c{"https://example.com/roles": "admin"}, true},
		{"{email: a@example.com}", c{"email": "a@example.com", "email_verified": true}, true},
		{"{email: a@example.com}", c{"email": "a@example.com", "email_verified": false}, false},
		{"{email: a@example.com}", c{"email": "a@example.com", "email_verified": "true"}, true},
		{"{email: a@example.com}", c{"email": "a@example.com", "email_verified": "False"}, false},
		{"{email: a@example.com}", c{"email": "a@example.com", "email_verified": 0}, false},
		{"{email: a@example.com}", c{"email": "a@example.com"}, false},
		{"{groups: staff}", c{"groups": "staff", "email_verified": false}, true},
		{"{groups: staff}", c{"groups": "staff", "aud": nil, "client_id": oidctest.Audience}, true},
		{"{kubernetes.io.namespace: ops}", c{"kubernetes.io": c{"namespace": "ops"}}, true},
		{"{kubernetes.io.namespace: ops}", c{"kubernetes.io": c{"namespace": "dev"}}, false},
		{"{a.b.c.d.e: x}", c{"a": c{"b": 1}, "a.b": c{"c": c{"d.e": "x"}}}, true},
		{"{a.b: x}", c{"a.b": "y", "a": c{"b": "x"}}, false},
	} {
		s.Directory = loadDirectory(t, false, s.hash, s.issuer.URL, test.rule)
		expected := map[bool]string{true: "people", false: "FORBIDDEN"}[test.isAllowed]
		s.expectOutcome(t, fmt.Sprint(test.rule, test.claims), s.issuer.SignToken(test.claims), expected)
	}
}

func TestAVerifiedTokenStillExpires(t *testing.T) {
	s := newHarness(t, false, "{groups: staff}")
	advance := s.UseFakeClock()
	token := s.issuer.SignToken(oidctest.Claims{"groups": "staff", "exp": time.Now().Add(time.Minute).Unix()})
	s.expectOutcome(t, "before its expiry", token, "people")
	advance(2 * time.Minute)
	s.expectOutcome(t, "past its expiry", token, unauthenticated)
}

func TestKeyRotation(t *testing.T) {
	s := newHarness(t, false, "{groups: staff}")
	advance := s.UseFakeClock()
	first := s.issuer.SignToken(staff)
	s.expectOutcome(t, "the first key", first, "people")

	s.issuer.RotateKey()
	second := s.issuer.SignToken(staff)
	s.expectOutcome(t, "a new key", second, "people")
	s.expectOutcome(t, "the old key, still published", first, "people")

	s.issuer.RemoveOldKeys()
	advance(5 * time.Minute)
	s.expectOutcome(t, "the old key, revoked for five minutes", first, unauthenticated)
	s.expectOutcome(t, "the remaining key", second, "people")
}

func TestAnIssuerOutage(t *testing.T) {
	s := newHarness(t, false, "{groups: staff}")
	advance := s.UseFakeClock()
	token := s.issuer.SignToken(oidctest.Claims{"groups": "staff", "exp": time.Now().Add(24 * time.Hour).Unix()})
	if s.issuer.RequestCount() != 0 {
		t.Error("loading the file contacted the issuer")
	}

	s.issuer.SetDown(true)
	for range 100 {
		s.expectOutcome(t, "down from the start", token, "UPSTREAM_UNAVAILABLE")
	}
	if got := s.issuer.RequestCount(); got != 3 {
		t.Errorf("the issuer got %d requests while down, expected 3", got)
	}
	s.expectOutcome(t, "a gateway key meanwhile", s.key, "service")

	s.issuer.SetDown(false)
	advance(5 * time.Second)
	s.expectOutcome(t, "back up", token, "people")

	s.issuer.SetDown(true)
	advance(59 * time.Minute)
	s.expectOutcome(t, "down, with keys under an hour old", token, "people")
	advance(time.Minute)
	s.expectOutcome(t, "down, with keys an hour old", token, "UPSTREAM_UNAVAILABLE")
}

func TestKeyFetchesAreRateLimited(t *testing.T) {
	s := newHarness(t, false, "{groups: staff}")
	s.UseFakeClock()
	valid := s.issuer.SignToken(staff)
	other := oidctest.Start()
	defer other.Close()
	invalid := other.SignToken(oidctest.Claims{"iss": s.issuer.URL})

	var group sync.WaitGroup
	for range 200 {
		group.Go(func() {
			s.expectOutcome(t, "an invalid token", invalid, unauthenticated)
			s.expectOutcome(t, "a concurrent valid token", valid, "people")
		})
	}
	group.Wait()
	if got := s.issuer.RequestCount(); got > 6 {
		t.Errorf("the issuer got %d requests, expected at most 3 fetches of 2", got)
	}
}

func TestInvalidIssuerResponses(t *testing.T) {
	s := newHarness(t, false, "{groups: staff}")
	for name, body := range map[string]string{
		"HTML":           "<html>",
		"another issuer": `{"issuer":"` + s.issuer.URL + `","jwks_uri":"` + s.issuer.URL + `/keys"}`,
		"no key set":     `{"issuer":"SELF","jwks_uri":"SELF/keys"}`,
		"no jwks_uri":    `{"issuer":"SELF"}`,
		"oversized":      strings.Repeat(" ", 2<<20) + `{"issuer":"SELF","jwks_uri":"` + s.issuer.URL + `/keys"}`,
	} {
		broken := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, strings.ReplaceAll(body, "SELF", "http://"+r.Host))
		}))
		s.Directory = loadDirectory(t, false, s.hash, broken.URL, "{groups: staff}")
		s.expectOutcome(t, name, s.issuer.SignToken(oidctest.Claims{"iss": broken.URL, "groups": "staff"}), "UPSTREAM_UNAVAILABLE")
		broken.Close()
	}
}

func BenchmarkAuthenticate(b *testing.B) {
	s := newHarness(b, true, "{groups: staff}")
	for name, token := range map[string]string{"key": s.key, "token": s.issuer.SignToken(staff), "own": "reason_0123456789abcdef"} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := s.Authenticate(b.Context(), tokens{token}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
