package clients_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"switchboard/internal/testutil/oidctest"
	"switchboard/server/clients"
)

// reloadHarness has a clients file in which both the key and the OIDC client have a rate of 2.
type reloadHarness struct {
	harness
	path, text string
}

func newReloadHarness(t *testing.T) reloadHarness {
	e := reloadHarness{harness: newHarness(t, false, "{groups: staff}")}
	e.text = fmt.Sprintf(`version: 1
accounts: {main: {reason: {env: ACCOUNT_KEY}}}
clients:
  - {name: people, account: main, rate: 2, oidc: {issuer: %q, audience: switchboard, claims: {groups: staff}}}
  - {name: service, account: main, rate: 2, key_hash: %q}
`, e.issuer.URL, e.hash)
	e.path = writeClientsFile(t, e.text)
	e.Directory = mustLoad(t, e.path)
	return e
}

func (e reloadHarness) reloadWith(t *testing.T, old, new string) error {
	if err := os.WriteFile(e.path, []byte(strings.ReplaceAll(e.text, old, new)), 0o600); err != nil {
		t.Fatal(err)
	}
	return e.Load(os.ReadFile)
}

func TestReload(t *testing.T) {
	e := newReloadHarness(t)
	token := e.issuer.SignToken(staff)
	e.expectOutcome(t, "at first", token, "people")

	manifest := filepath.Join(filepath.Dir(e.path), "manifest.json")
	if err := os.WriteFile(manifest, []byte(`{"a": "invalid"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	err := e.reloadWith(t, "name: service", "name: renamed, documents: manifest.json")
	if expected := e.path + ":5: documents names an invalid manifest: " + manifest + `:1: the operation with the id "a" cannot be run: invalid document`; !strings.HasPrefix(fmt.Sprint(err), expected) {
		t.Errorf("got %v, expected %s", err, expected)
	}
	before, _ := e.Authenticate(t.Context(), tokens{e.key})
	if e.reloadWith(t, "clients:", "clients: [") == nil {
		t.Error("malformed YAML was accepted")
	}
	e.expectOutcome(t, "after a malformed file", e.key, "renamed")
	if !e.AfterChange(before, func() {})() {
		t.Error("a malformed file counted as a change")
	}

	e.issuer.SetDown(true)
	_, otherHash := clients.NewKey()
	if err := e.reloadWith(t, e.hash, otherHash); err != nil {
		t.Fatal(err)
	}
	e.expectOutcome(t, "a removed key", e.key, unauthenticated)
	e.expectOutcome(t, "a token, while its issuer is down", token, "people")
	if e.AfterChange(before, func() {})() {
		t.Error("a change between Authenticate and AfterChange was lost")
	}

	if err := e.reloadWith(t, "groups: staff", "groups: others"); err != nil {
		t.Fatal(err)
	}
	e.expectOutcome(t, "a token that was accepted by a removed rule", token, "FORBIDDEN")
}

func TestRates(t *testing.T) {
	e := newReloadHarness(t)
	advance := e.UseFakeClock()
	issueToken := func(name string, n int) string {
		return e.issuer.SignToken(oidctest.Claims{"groups": "staff", "sub": name, "jti": n})
	}
	expect := func(step, token string, expected, expectedRetryAfter int) {
		t.Helper()
		allowed, retryAfter := 0, 0
		for range 10 {
			principal, _ := e.Authenticate(t.Context(), tokens{token})
			if err := e.ChargeRate(&principal, 1); err != nil {
				retryAfter = err.RetryAfter
			} else {
				allowed++
			}
		}
		if allowed != expected || retryAfter != expectedRetryAfter {
			t.Errorf("%s: %d allowed and Retry-After %d s, expected %d and %d s", step, allowed, retryAfter, expected, expectedRetryAfter)
		}
	}
	expect("a key's burst", e.key, 2, 1)
	expect("one person", issueToken("a", 1), 2, 1)
	expect("the same with a new token", issueToken("a", 2), 0, 1)
	expect("another person", issueToken("b", 1), 2, 1)
	advance(500 * time.Millisecond)
	expect("half a second later", e.key, 1, 1)

	_ = e.reloadWith(t, "version: 1", "version: 1 # edited")
	expect("after a reload", e.key, 0, 1)
	_ = e.reloadWith(t, "rate: 2", "rate: 0.1")
	expect("at a new rate", e.key, 1, 10)
	_ = e.reloadWith(t, "rate: 2,", "")
	expect("with no rate", e.key, 10, 0)
}
