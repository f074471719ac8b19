package clients_test

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"switchboard/internal/testutil/oidctest"
	"switchboard/server/clients"
)

func writeClientsFile(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "clients.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// tryLoad loads the file at path with a check that rejects only the document "invalid".
func tryLoad(path string) (*clients.Directory, error) {
	directory := clients.New(path, func(document string) error {
		return map[string]error{"invalid": errors.New("invalid document")}[document]
	})
	return directory, directory.Load(os.ReadFile)
}

func mustLoad(t testing.TB, path string) *clients.Directory {
	t.Helper()
	directory, err := tryLoad(path)
	if err != nil {
		t.Fatal(err)
	}
	return directory
}

func makeFixtureKey(digit string) string { return "swb_key_" + strings.Repeat(digit, 64) }

// copyFixture copies testdata/v1, applies edit to its clients file, and returns that file's path.
func copyFixture(t *testing.T, edit func(string) string) string {
	t.Helper()
	t.Setenv("FIXTURE_REASON_KEY", "fixture-reason-key")
	directory := t.TempDir()
	path := filepath.Join(directory, "clients.yaml")
	if err := os.CopyFS(directory, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(path)
	if err := os.WriteFile(path, []byte(edit(string(text))), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestVersion1InEveryEncoding(t *testing.T) {
	issuer := oidctest.Start()
	defer issuer.Close()
	encodings := map[string]func(string) string{
		"as is":            func(s string) string { return s },
		"CRLF":             func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"byte order mark":  func(s string) string { return "\uFEFF" + s },
		"trailing spaces":  func(s string) string { return strings.ReplaceAll(s, "\n", "  \n") },
		"document markers": func(s string) string { return "---\n" + s + "---\n" },
		"upper-case hashes": func(s string) string {
			return regexp.MustCompile(`sha256:\w+`).ReplaceAllStringFunc(s, strings.ToUpper)
		},
		"UTF-16": func(s string) string {
			encoded, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+s)))
			return string(encoded)
		},
	}
	const reason, turnZero = "fixture-reason-key", "fixture-turnzero-token"
	admin := oidctest.Claims{"groups": []string{"on-call"}, "realm_access": oidctest.Claims{"roles": []string{"admin"}}, "staff": true}
	principals := map[string]clients.Principal{
		makeFixtureKey("1"):                              {Client: "alerts", Credentials: tokens{reason}, ServerManaged: true},
		makeFixtureKey("2"):                              {Client: "reports", Credentials: tokens{reason, turnZero}, ServerManaged: true},
		makeFixtureKey("3"):                              {Client: "reports", Credentials: tokens{reason, turnZero}, ServerManaged: true},
		issuer.SignToken(admin):                          {Client: "admins", Credentials: tokens{reason, turnZero}, ServerManaged: true},
		issuer.SignToken(oidctest.Claims{"staff": true}): {Client: "staff", Credentials: tokens{reason}, ServerManaged: true},
		"own-key": {Credentials: tokens{"own-key"}},
	}
	for name, encode := range encodings {
		t.Run(name, func(t *testing.T) {
			directory := mustLoad(t, copyFixture(t, func(s string) string {
				return encode(strings.Replace(s, "https://login.example.com", issuer.URL, 1))
			}))
			if accounts, _ := directory.Accounts(); slices.ContainsFunc(accounts, func(a clients.Account) bool { return a.Monitor }) {
				t.Error("an account is monitored by default")
			}
			for token, expected := range principals {
				got, err := directory.Authenticate(t.Context(), tokens{token})
				for range 1000 {
					err = cmp.Or(err, directory.ChargeRate(&got, 1))
				}
				if err != nil || got.StripUnexported() != expected {
					t.Errorf("got %+v, %v; expected %+v", got, err, expected)
				}
			}
		})
	}
}

func TestErrorsNameTheLineAndNoSecret(t *testing.T) {
	const secret = "reason_s3cr3tValue"
	t.Setenv("EMPTY", " ")
	t.Setenv("WITH_BEARER", "Bearer "+secret)
	t.Setenv("A_GATEWAY_KEY", makeFixtureKey("4"))
	const issuer, variable = "https://login.example.com", "{env: FIXTURE_REASON_KEY}"
	for _, c := range []struct {
		old, new     string // old is a pattern; its first match is replaced
		line         int
		expectedText string
	}{
		{"(?s).*", "", 1, "version: 1"},
		{"(?s).*", secret, 1, "must be a mapping"},
		{"version: 1", "", 3, "version is missing"},
		{"version: 1", "novelty: 1\nversion: 2", 3, "upgrade the gateway"},
		{"passthrough: true", "passthrough: maybe", 3, "true or false"},
		{"passthrough: true", "passthrough: true\npassthrough: false", 4, "already set on line 3"},
		{"passthrough", secret, 3, "unknown field; the file takes only version, passthrough"},
		{"\naccounts:", "\n---\naccounts:", 5, "second YAML document"},
		{"  production:", "\tproduction:", 6, "not valid YAML"},
		{"production:", "production: # caf\xe9 au lait", 6, "UTF-8"},
		{variable, secret, 7, "never written in this file"},
		{variable, "", 7, "{env: VARIABLE}"},
		{variable, "*" + secret, 7, "not valid YAML"},
		{variable, "{env: " + secret + "}", 7, "not set"},
		{variable, "{env: NO_SUCH_KEY}", 7, "NO_SUCH_KEY, which is not set"},
		{variable, "{env: EMPTY}", 7, "empty credential"},
		{variable, "{env: WITH_BEARER}", 7, "bare credential"},
		{variable, "{env: A_GATEWAY_KEY}", 7, "refers to a gateway key"},
		{variable, "{env: A, file: b}", 7, "not both"},
		{variable, "{value: " + secret + "}", 7, "takes only env, file"},
		{"turnzero-token", secret, 8, "cannot be read"},
		{"reason-only:", "production:", 9, "already set on line 6"},
		{"reason-only:", "bare: {}\n  reason-only:", 9, "reason, turnzero or both"},
		{"name: alerts", "name: " + makeFixtureKey("4")[:40], 14, "not a key"},
		{"name: alerts\n    ", "", 14, "name is missing"},
		{"account: reason-only", "account: " + secret, 15, "not one of the names under accounts"},
		{"account: reason-only", "<<: {account: reason-only}", 15, "merge keys"},
		{"key_hash: .*", "", 14, "either key_hash or oidc"},
		{"key_hash: .*", "key_hash: " + makeFixtureKey("4"), 16, "a key, not its hash"},
		{"key_hash: .*", "key_hash: sha256:abc", 16, "64 hex digits"},
		{"key_hash: .*", "key_hash: []", 16, "64 hex digits"},
		{"key_hash: (.*)", "key_hash: [$1, $1]", 16, "repeats an earlier hash"},
		{"name: reports", "rate: 0\n    name: reports", 17, "omit it for no limit"},
		{"name: reports", "rate:\n    name: reports", 17, "rate is missing or empty"},
		{"name: reports", "rate: 1,5\n    name: reports", 17, "such as 20 or 0.5"},
		{"name: reports", "rate: NaN\n    name: reports", 17, "rate must be a number"},
		{"name: reports", "documents:\n    name: reports", 17, "documents is missing or empty"},
		{"name: reports", "documents: " + secret + "\n    name: reports", 17, "documents cannot be read"},
		{"name: reports", "documents: turnzero-token\n    name: reports", 17, "turnzero-token:1: not valid JSON"},
		{"reason-only:", "reason-only:\n    monitor: always", 10, "monitor must be true or false"},
		{"reason-only:", "reason-only:\n    history: 30d", 10, "history must be true or false"},
		{"name: reports", "name: alerts", 17, "client on line 14"},
		{issuer, "http://login.example.com", 25, "https://"},
		{issuer, "login.example.com", 25, "https://"},
		{issuer, "https://me:" + secret + "@login.example.com", 25, "no user"},
		{issuer, issuer + "/.well-known/openid-configuration", 25, "omit /.well-known/"},
		{"audience: switchboard", "", 24, "audience is missing"},
		{`\[platform, on-call\]`, `""`, 28, "is empty"},
		{`\*issuer`, issuer + "/", 33, "trailing slash"},
		{"claims: {staff: true}", "", 32, "claims is missing"},
		{"{staff: true}", "{}", 35, "at least one claim"},
	} {
		t.Run(c.expectedText, func(t *testing.T) {
			path := copyFixture(t, func(s string) string {
				pattern := regexp.MustCompile(c.old)
				match := pattern.FindStringSubmatchIndex(s)
				return s[:match[0]] + string(pattern.ExpandString(nil, c.new, s, match)) + s[match[1]:]
			})
			_, err := tryLoad(path)
			message, selected := strings.CutPrefix(fmt.Sprint(err), fmt.Sprintf("%s:%d: ", path, c.line))
			if !selected || !strings.Contains(message, c.expectedText) {
				t.Errorf("got %v, expected line %d and %q", err, c.line, c.expectedText)
			}
			if strings.Contains(message, "s3cr3t") || strings.Contains(message, "4444") {
				t.Errorf("the message shows a secret: %v", err)
			}
		})
	}
}

func FuzzLoad(f *testing.F) {
	seed, _ := os.ReadFile("testdata/v1/clients.yaml")
	f.Add(string(seed))
	f.Add("&a {version: 1, accounts: *a, clients: [*a, ~]}")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "/") && text != string(seed) {
			t.Skip("a generated path could name any file")
		}
		path := writeClientsFile(t, text)
		if _, err := tryLoad(path); err != nil && !strings.HasPrefix(err.Error(), path+":") {
			t.Errorf("the error names no line: %v", err)
		}
	})
}

func TestHistoryImpliesMonitorAndSurvivesAnInvalidValue(t *testing.T) {
	t.Setenv("MAIN_KEY", "main-secret")
	directory := clients.New("clients.yaml", nil)
	for _, step := range []struct {
		fields            string
		expected, isValid bool
	}{
		{"history: True", true, true},
		{"history: true, monitor: false", true, true},
		{"history: ture", true, false},
		{"history: false", false, true},
		{"history: ture", false, false},
	} {
		err := directory.Load(func(string) ([]byte, error) {
			return []byte("version: 1\naccounts:\n  main: {reason: {env: MAIN_KEY}, " + step.fields + "}"), nil
		})
		if accounts, _ := directory.Accounts(); (err == nil) != step.isValid || accounts[0].History != step.expected || accounts[0].Monitor != step.expected {
			t.Errorf("%s: got %+v, %v; expected History and Monitor to be %v", step.fields, accounts, err, step.expected)
		}
	}
}
