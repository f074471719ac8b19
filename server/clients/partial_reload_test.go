package clients_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"switchboard/internal/testutil/oidctest"
	"switchboard/server/clients"
	"switchboard/server/reload"
)

const partialReloadFile = `version: 1
passthrough: true
accounts:
  main: {reason: {file: main-secret}}
  other: {reason: {file: other-secret}}
clients:
  - {name: alpha, account: main, key_hash: HASH_A}
  - {name: admins, account: main, oidc: {issuer: ISSUER, audience: switchboard, claims: {groups: admins}}}
  - {name: interns, account: other, oidc: {issuer: ISSUER, audience: switchboard, claims: {groups: interns}}}
  - {name: staff, account: main, oidc: {issuer: ISSUER, audience: switchboard, claims: {groups: staff}}}
  - {name: beta, account: other, key_hash: HASH_B, documents: manifest.json}
`

func TestInvalidFileEndsTheAccessThatItNoLongerGrants(t *testing.T) {
	issuer := oidctest.Start()
	defer issuer.Close()
	keyA, hashA := clients.NewKey()
	keyB, hashB := clients.NewKey()
	expandPlaceholders := strings.NewReplacer("HASH_A", fmt.Sprintf("%q", hashA), "HASH_B", fmt.Sprintf("%q", hashB), "ISSUER", fmt.Sprintf("%q", issuer.URL)).Replace
	issueToken := func(groups ...string) string { return issuer.SignToken(oidctest.Claims{"groups": groups}) }
	callers := []string{keyA, issueToken("admins", "interns", "staff"), issueToken("interns", "staff"), issueToken("staff"), keyB, "own-key"}
	// describeAccess lists each caller's client, with the ids in its manifest, or "-" if the caller is rejected.
	describeAccess := func(directory *clients.Directory) string {
		var results []string
		for _, caller := range callers {
			principal, authErr := directory.Authenticate(t.Context(), tokens{caller})
			result := principal.Client
			if authErr != nil {
				result = "-"
			} else if !principal.ServerManaged {
				result = "own"
			} else if !strings.HasSuffix(principal.Credentials[0], "-key") {
				t.Errorf("%s has the credential %q", result, principal.Credentials[0])
			}
			for _, id := range []string{"1", "2"} {
				if _, found := principal.Documents.LookupID(id); found {
					result += id
				}
			}
			results = append(results, result)
		}
		return strings.Join(results, " ")
	}

	type files = map[string]string // "" deletes the file
	const betaLine = "  - {name: beta, account: other, key_hash: HASH_B, documents: manifest.json}\n"
	for name, c := range map[string]struct {
		replacements []string
		files        files
		expected     string
	}{
		"empty key_hash":                    {[]string{"HASH_A", "[]"}, nil, "- admins interns staff beta12 own"},
		"one invalid hash of two":           {[]string{"HASH_A", "[sha256:abc, HASH_A]"}, nil, "alpha admins interns staff beta12 own"},
		"removed with secret file":          {[]string{betaLine, ""}, files{"other-secret": ""}, "alpha admins interns staff - own"},
		"secret file replaced":              {[]string{"other-secret", "missing"}, nil, "alpha admins - staff - own"},
		"account removed":                   {[]string{"  other: {reason: {file: other-secret}}\n", ""}, nil, "alpha admins - staff - own"},
		"duplicate account":                 {[]string{"clients:", "  other: {reason: {file: main-secret}}\nclients:"}, nil, "alpha admins - staff - own"},
		"invalid monitor":                   {[]string{"main-secret}", "main-secret}, monitor: yes", betaLine, ""}, nil, "alpha admins interns staff - own"},
		"unknown client field":              {[]string{"documents:", "document:"}, nil, "alpha admins interns staff - own"},
		"unindented documents":              {[]string{", documents: manifest.json}", "}\ndocuments: manifest.json"}, nil, "alpha admins interns staff beta12 own"},
		"duplicate hash":                    {[]string{"HASH_A", "[HASH_A, HASH_B]"}, nil, "alpha admins interns staff beta12 own"},
		"duplicate clients list":            {[]string{betaLine, "clients:\n" + betaLine, "HASH_A", "[]"}, nil, "- admins interns staff beta12 own"},
		"invalid passthrough":               {[]string{"passthrough: true", "passthrough: off"}, nil, "alpha admins interns staff beta12 -"},
		"duplicate passthrough":             {[]string{"passthrough: true", "passthrough: false\npassthrough: true"}, nil, "alpha admins interns staff beta12 -"},
		"unsupported version":               {[]string{"version: 1", "version: 2", betaLine, ""}, nil, "alpha admins interns staff - own"},
		"empty claim":                       {[]string{"groups: interns", "groups: []"}, nil, "alpha admins - staff beta12 own"},
		"renamed with empty claims":         {[]string{"{groups: interns}", "{}", "name: interns", "name: renamed"}, nil, "alpha admins - staff beta12 own"},
		"manifest deleted":                  {[]string{"HASH_A", "[]"}, files{"manifest.json": ""}, "- admins interns staff beta12 own"},
		"manifest replaced":                 {[]string{"manifest.json", "missing.json"}, nil, "alpha admins interns staff - own"},
		"invalid manifest operation":        {nil, files{"manifest.json": `{"1": "{ a }", "3": "invalid"}`}, "alpha admins interns staff beta1 own"},
		"null manifest entry":               {nil, files{"manifest.json": `{"1": "{ a }", "3": null}`}, "alpha admins interns staff beta1 own"},
		"truncated manifest":                {nil, files{"manifest.json": `{"1": "{ a }"`}, "alpha admins interns staff beta12 own"},
		"duplicate account, other provider": {[]string{"clients:", "  other: {turnzero: {file: main-secret}}\nclients:"}, nil, "alpha admins - staff - own"},
		"duplicate accounts section":        {[]string{"  other:", "accounts:\n  other:"}, nil, "alpha admins interns staff beta12 own"},
		"duplicate hash of new clients":     {[]string{"name: alpha", "name: renamed", "HASH_B", "[HASH_A, HASH_B]"}, nil, "- admins interns staff beta12 own"},
		"misspelled provider":               {[]string{"other-secret}", "other-secret}, turnzer0: {file: main-secret}"}, nil, "alpha admins - staff - own"},
		"unindented provider":               {[]string{"clients:", "  turnzero: {file: main-secret}\nclients:"}, nil, "alpha admins - staff - own"},
		"duplicate client, other account":   {[]string{betaLine, betaLine + "  - {name: alpha, account: other, key_hash: HASH_A}\n"}, nil, "- admins interns staff beta12 own"},
		"all commented out":                 {[]string{partialReloadFile, "# nothing"}, nil, "- - - - - -"},
	} {
		t.Run(name, func(t *testing.T) {
			path := writeClientsFile(t, expandPlaceholders(partialReloadFile))
			writeFiles := func(contents files) {
				for name, text := range contents {
					target := filepath.Join(filepath.Dir(path), name)
					err := os.WriteFile(target, []byte(text), 0o600)
					if text == "" {
						err = os.Remove(target)
					}
					if err != nil {
						t.Fatal(err)
					}
				}
			}
			writeFiles(files{"main-secret": "main-key", "other-secret": "other-key", "manifest.json": `{"1": "{ a }", "2": "{ b }"}`})
			directory := mustLoad(t, path)
			principal, _ := directory.Authenticate(t.Context(), tokens{keyA})

			writeFiles(c.files)
			writeFiles(files{"clients.yaml": expandPlaceholders(strings.NewReplacer(c.replacements...).Replace(partialReloadFile))})
			for reloadCount := 1; reloadCount <= 2; reloadCount++ {
				err := directory.Load(os.ReadFile)
				if actual := describeAccess(directory); !errors.Is(err, reload.ErrPartial) || actual != c.expected {
					t.Errorf("reload %d: got %q and error %v, expected %q and ErrPartial", reloadCount, actual, err, c.expected)
				}
			}
			if directory.AfterChange(principal, func() {})() {
				t.Error("open subscriptions were not notified")
			}
		})
	}
}
