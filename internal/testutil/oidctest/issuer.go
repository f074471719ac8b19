// Package oidctest runs an OpenID Connect issuer on loopback, for tests and benchmarks.
package oidctest

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Audience is a token's default `aud` claim.
const Audience = "switchboard"

// Claims are the contents of a token.
type Claims map[string]any

// Issuer publishes its discovery document and keys, and signs tokens with RS256.
type Issuer struct {
	URL string

	server   *httptest.Server
	requests atomic.Int64
	down     atomic.Bool

	mu   sync.Mutex
	keys []jose.JSONWebKey // the last one signs
}

// Start runs an issuer with one key, until Close.
func Start() *Issuer {
	i := &Issuer{}
	i.RotateKey()
	i.server = httptest.NewUnstartedServer(http.HandlerFunc(i.serve))
	i.URL = "http://" + i.server.Listener.Addr().String()
	i.server.Start()
	return i
}

// Close stops the issuer.
func (i *Issuer) Close() { i.server.Close() }

// SignToken signs claims, merged over defaults that are valid for an hour. A nil value omits a claim.
func (i *Issuer) SignToken(claims Claims) string {
	now := time.Now()
	all := map[string]any{"iss": i.URL, "aud": Audience, "sub": "user-1", "iat": now.Unix(), "exp": now.Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })

	i.mu.Lock()
	key := i.keys[len(i.keys)-1]
	i.mu.Unlock()
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, (&jose.SignerOptions{}).WithType("JWT")))
	return must(jwt.Signed(signer).Claims(all).Serialize())
}

// RotateKey adds a key and signs later tokens with it. The older keys stay published until RemoveOldKeys.
func (i *Issuer) RotateKey() {
	key := jose.JSONWebKey{Key: must(rsa.GenerateKey(rand.Reader, 2048)), KeyID: rand.Text(), Algorithm: string(jose.RS256), Use: "sig"}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = append(i.keys, key)
}

// RemoveOldKeys removes every key except the newest.
func (i *Issuer) RemoveOldKeys() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = i.keys[len(i.keys)-1:]
}

// SetDown sets whether the issuer returns 503 for every request.
func (i *Issuer) SetDown(down bool) { i.down.Store(down) }

// RequestCount counts the HTTP requests received so far.
func (i *Issuer) RequestCount() int { return int(i.requests.Load()) }

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	i.requests.Add(1)
	w.Header().Set("Content-Type", "application/json")
	switch {
	case i.down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/.well-known/openid-configuration":
		_ = json.NewEncoder(w).Encode(map[string]string{"issuer": i.URL, "jwks_uri": i.URL + "/keys"})
	case r.URL.Path == "/keys":
		_ = json.NewEncoder(w).Encode(i.publicKeys())
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

func (i *Issuer) publicKeys() (set jose.JSONWebKeySet) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, key := range i.keys {
		set.Keys = append(set.Keys, key.Public())
	}
	return set
}

// must panics on err, which only a bug in the calling test can cause.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
