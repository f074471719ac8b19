package clients

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"switchboard/internal/testutil/lossynet"
)

func TestKeyFetchSurvivesUnresponsiveConnections(t *testing.T) {
	issuer := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		address := "http://" + r.Host
		_ = json.NewEncoder(w).Encode(map[string]any{"issuer": address, "jwks_uri": address, "keys": []any{}})
	}))
	network := &lossynet.Listener{Listener: issuer.Listener}
	issuer.Listener = network
	issuer.Start()
	defer issuer.Close()
	for range 2 {
		if _, err := fetchKeys(issuer.URL); err != nil {
			t.Fatal(err)
		}
		network.Silence()
	}
}

func TestAPublishedKeyIsUsedOrLogged(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))

	seed := bytes.Repeat([]byte{7}, ed25519.SeedSize)
	public := ed25519.NewKeyFromSeed(seed).Public().(ed25519.PublicKey)
	encode := base64.RawURLEncoding.EncodeToString
	for name, c := range map[string]struct {
		member, value string
		used, logged  bool
	}{
		"a padded thumbprint":     {"x5t#S256", base64.URLEncoding.EncodeToString(seed), true, false},
		"a thumbprint in hex":     {"x5t", "AB:CD", true, false},
		"a malformed certificate": {"x5c", "MIIB", true, false},
		"standard base64":         {"x", base64.StdEncoding.EncodeToString(public), true, false},
		"for encryption":          {"use", "enc", false, false},
		"an unsupported type":     {"kty", "future", false, true},
		"a private key":           {"d", encode(seed), false, true},
	} {
		log.Reset()
		members := map[string]string{"kid": "key-1", "kty": "OKP", "crv": "Ed25519", "x": encode(public)}
		members[c.member] = c.value
		raw, _ := json.Marshal(members)
		keys := parseSigningKeys("https://login.example.com", []json.RawMessage{raw})
		used := len(keys) == 1 && keys[0].KeyID == "key-1" && public.Equal(keys[0].Key)
		if used != c.used || !used && len(keys) > 0 || strings.Contains(log.String(), "kid=key-1") != c.logged {
			t.Errorf("%s: got the keys %v and the log %q", name, keys, &log)
		}
	}
}
