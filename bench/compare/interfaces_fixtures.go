package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"switchboard/internal/testutil/oidctest"
	"switchboard/server/clients"
	"switchboard/upstream/simulator"
)

const corruptTimestampCount = 3

const connectionFields = ` fragment Fields on ServiceConnection {
  id recordId adapter serviceId name accountId accountName ownerUserId scope method capabilities
  status statusReason checkedAt lastSuccessfulCheckAt canManage pending
  auth { type authorized }
  actions { check { supported reason } reconnect { supported reason } disconnect { supported reason } remove { supported reason } cancel { supported reason } }
}`

// The aliases give listEvent's data the same shape as listQuery's.
const (
	listQuery = `query List { list: connections { nodes { ...Fields } } }` + connectionFields
	listEvent = `subscription List { list: connectionUpdates { nodes: connections { ...Fields } } }` + connectionFields
)

const listAndSettingQuery = `query List($reason: ID!, $slug: String!) {
  connections { nodes { ...Fields } }
  organization { pluginSettings(reasonIds: [$reason], slugs: [$slug]) { mode excluded } }
}` + connectionFields

var checkedAtPattern = regexp.MustCompile(`"checkedAt":"[^"]*"`)

// corruptTimestamps makes corruptTimestampCount timestamps in a list invalid, evenly spaced from the first to the last.
func corruptTimestamps(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		recorder := httptest.NewRecorder()
		next.ServeHTTP(recorder, r)
		body := recorder.Body.Bytes()
		found := checkedAtPattern.FindAllIndex(body, -1)
		for i := corruptTimestampCount - 1; i >= 0 && len(found) >= corruptTimestampCount; i-- {
			at := found[i*(len(found)-1)/(corruptTimestampCount-1)]
			body = slices.Replace(body, at[0], at[1], []byte(`"checkedAt":"yesterday"`)...)
		}
		w.WriteHeader(recorder.Code)
		_, _ = w.Write(body)
	})
}

// writeClientsFile writes a clients file with an account and three clients for each caller. secrets has each client's key
// or token, by client name.
func (h *harness) writeClientsFile(issuer *oidctest.Issuer) (file string, secrets map[string]string, err error) {
	manifest, _ := json.Marshal(map[string]string{"status": h.queries["status"]})
	if err := os.WriteFile(filepath.Join(h.tempDirectory, "manifest.json"), manifest, 0o600); err != nil {
		return "", nil, err
	}
	secrets = map[string]string{}
	accounts, rules := []byte("version: 1\naccounts:\n"), []byte("clients:\n")
	for _, caller := range getCallerNames(defaultCallerCount) {
		if err := os.WriteFile(filepath.Join(h.tempDirectory, caller), []byte(simulator.ReasonKey(caller)), 0o600); err != nil {
			return "", nil, err
		}
		key, hash := clients.NewKey()
		limitedKey, limitedHash := clients.NewKey()
		secrets[caller+"-service"], secrets[caller+"-limited"] = key, limitedKey
		secrets[caller+"-person"] = issuer.SignToken(oidctest.Claims{"sub": caller, "team": caller})
		rules = fmt.Appendf(rules, "  - {name: %s-limited, account: %[1]s, key_hash: %q, rate: 1000000, documents: manifest.json}\n", caller, limitedHash)
		accounts = fmt.Appendf(accounts, "  %s: {reason: {file: %[1]s}}\n", caller)
		rules = fmt.Appendf(rules, "  - {name: %s-service, account: %[1]s, key_hash: %q}\n", caller, hash)
		rules = fmt.Appendf(rules, "  - {name: %s-person, account: %[1]s, oidc: {issuer: %q, audience: %q, claims: {team: %[1]s}}}\n",
			caller, issuer.URL, oidctest.Audience)
	}
	file = filepath.Join(h.tempDirectory, "clients.yaml")
	return file, secrets, os.WriteFile(file, append(accounts, rules...), 0o600)
}

func startWithServiceCount(serviceCount int) providers {
	config := simulator.DefaultConfig()
	config.Services = serviceCount
	return startProviders(config)
}

// withCorruptTimestamps serves p's simulator through corruptTimestamps, on a listener of its own.
func (p providers) withCorruptTimestamps() providers {
	return providers{Simulator: p.Simulator, Server: httptest.NewServer(corruptTimestamps(p.Simulator))}
}
