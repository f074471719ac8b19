package clients

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"golang.org/x/time/rate"

	"switchboard/internal/bom"
	"switchboard/server/reload"
)

const (
	// A key that the issuer revokes stops working within keySetTTL, or within keySetMaxAge if the issuer is unavailable.
	keySetTTL    = 5 * time.Minute
	keySetMaxAge = time.Hour

	// Any caller can trigger a fetch with an unknown key ID, so fetches are rate-limited.
	fetchInterval = 5 * time.Second
	fetchBurst    = 3
)

// issuer caches an OIDC issuer's signing keys, which it fetches on demand.
// oidc.RemoteKeySet is not used: it fetches for every invalid token, and keeps a revoked key until such a token arrives.
type issuer struct {
	url string
	now func() time.Time

	keys            reload.Active[keySet]
	lastFetchFailed atomic.Bool

	mu        sync.Mutex
	limiter   *rate.Limiter
	fetchDone chan struct{} // closed when the fetch in progress ends; nil if there is none
}

func newIssuer(url string, now func() time.Time) *issuer {
	return &issuer{url: url, now: now, limiter: rate.NewLimiter(rate.Every(fetchInterval), fetchBurst)}
}

// getKeys returns the key set, and fetches it if it is older than keySetTTL. It returns nil if none is within keySetMaxAge.
func (i *issuer) getKeys(ctx context.Context) *keySetVersion {
	if keys := i.getCachedKeys(keySetTTL); keys != nil {
		return keys
	}
	if keys := i.getCachedKeys(keySetMaxAge); keys != nil && i.lastFetchFailed.Load() {
		i.startFetch() // The last fetch failed, so the request does not wait for this one.
		return keys
	}
	i.refetchKeys(ctx)
	return i.getCachedKeys(keySetMaxAge)
}

func (i *issuer) getCachedKeys(maxAge time.Duration) *keySetVersion {
	if keys := i.keys.Load(); keys != nil && i.now().Sub(keys.Value.fetchedAt) < maxAge {
		return keys
	}
	return nil
}

// refetchKeys waits for a fetch, if the rate limit allows one. It reports whether the latest fetch succeeded.
func (i *issuer) refetchKeys(ctx context.Context) bool {
	if done := i.startFetch(); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			return false
		}
	}
	return !i.lastFetchFailed.Load()
}

// startFetch starts a fetch unless one is in progress. It returns nil if there is none and the rate limit allows none.
func (i *issuer) startFetch() (done <-chan struct{}) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.fetchDone == nil && i.limiter.AllowN(i.now(), 1) {
		i.fetchDone = make(chan struct{})
		go i.runFetch()
	}
	return i.fetchDone
}

func (i *issuer) runFetch() {
	start := i.now()
	keys, err := fetchKeys(i.url)
	if err != nil {
		slog.Warn("cannot fetch an OIDC issuer's signing keys", "issuer", i.url, "error", err)
	} else {
		i.keys.Set(keySet{keys: keys, fetchedAt: start})
	}
	i.lastFetchFailed.Store(err != nil)

	i.mu.Lock()
	defer i.mu.Unlock()
	close(i.fetchDone)
	i.fetchDone = nil
}

const (
	fetchTimeout       = 3 * time.Second
	maxIssuerBodyBytes = 1 << 20
)

// keySet is the result of one fetch of an issuer's JWKS.
type keySet struct {
	keys      []jose.JSONWebKey
	fetchedAt time.Time
}

type keySetVersion = reload.Version[keySet]

// selectKeys returns the keys whose key ID is id, or all keys if id is "".
func (s *keySet) selectKeys(id string) *oidc.StaticKeySet {
	selected := &oidc.StaticKeySet{}
	for _, key := range s.keys {
		if id == "" || key.KeyID == id {
			selected.PublicKeys = append(selected.PublicKeys, key.Key)
		}
	}
	return selected
}

// getRecheckTime returns when a token must be verified again, in case its signing key has been revoked.
func (s *keySet) getRecheckTime(now time.Time) time.Time {
	if due := s.fetchedAt.Add(keySetTTL); due.After(now) {
		return due
	}
	return now.Add(fetchInterval) // The set is stale because the issuer is unavailable, and no fetch starts sooner.
}

func fetchKeys(issuerURL string) ([]jose.JSONWebKey, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	client := &http.Client{Transport: issuerTransport{}}
	oidcProvider, err := oidc.NewProvider(oidc.ClientContext(ctx, client), issuerURL)
	if err != nil {
		return nil, fmt.Errorf("discovery: %w", err)
	}
	var discovery oidc.ProviderConfig
	if err := oidcProvider.Claims(&discovery); err != nil {
		return nil, fmt.Errorf("discovery: %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, discovery.JWKSURL, nil)
	if err != nil {
		return nil, fmt.Errorf("jwks_uri: %w", err)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("jwks_uri: %w", err)
	}
	defer response.Body.Close()
	var published struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if json.NewDecoder(response.Body).Decode(&published) != nil || published.Keys == nil {
		return nil, errors.New("jwks_uri: the response is not a JWK set")
	}
	return parseSigningKeys(issuerURL, published.Keys), nil
}

// parseSigningKeys logs and skips invalid keys, so that one key of an unsupported type does not disable the others.
func parseSigningKeys(issuerURL string, published []json.RawMessage) (keys []jose.JSONWebKey) {
	for _, raw := range published {
		var label struct{ Kid, Use string }
		_ = json.Unmarshal(raw, &label)
		if label.Use == "enc" {
			continue
		}
		key, err := parsePublicKey(raw)
		if err != nil {
			slog.Warn("cannot use one of an OIDC issuer's signing keys", "issuer", issuerURL, "kid", label.Kid, "error", err)
			continue
		}
		keys = append(keys, key)
	}
	return keys
}

// toBase64URL converts the padded or standard base64 that some issuers publish to unpadded base64url.
var toBase64URL = strings.NewReplacer("=", "", "+", "-", "/", "_")

func parsePublicKey(raw json.RawMessage) (key jose.JSONWebKey, err error) {
	var members map[string]json.RawMessage
	if json.Unmarshal(raw, &members) != nil {
		return key, errors.New("it is not a JSON object")
	}
	// A key is trusted because of the issuer's URL, so malformed certificate members must not invalidate it.
	for _, name := range []string{"x5c", "x5t", "x5t#S256", "x5u"} {
		delete(members, name)
	}
	for _, name := range []string{"n", "e", "x", "y"} {
		var number string
		if json.Unmarshal(members[name], &number) == nil {
			members[name], _ = json.Marshal(toBase64URL.Replace(number))
		}
	}
	normalized, _ := json.Marshal(members)
	if err := key.UnmarshalJSON(normalized); err != nil {
		return key, err
	}
	if !key.IsPublic() {
		return key, errors.New("it is not a public key, so anyone could sign tokens with it")
	}
	return key, nil
}

// unpooledTransport dials for each request. Fetches are rare, and an unresponsive pooled connection would fail all of them.
var unpooledTransport = &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSHandshakeTimeout: fetchTimeout}

// issuerTransport requires isSecureURL for every request, including redirects, and limits the size of response bodies.
// It discards error bodies, which go-oidc would put in the logged error.
type issuerTransport struct{}

func (issuerTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if !isSecureURL(request.URL) {
		return nil, errors.New("the address is neither https nor on loopback")
	}
	response, err := unpooledTransport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusBadRequest {
		response.Body.Close()
		return nil, fmt.Errorf("HTTP status %d", response.StatusCode)
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{bom.NewReader(http.MaxBytesReader(nil, response.Body, maxIssuerBodyBytes)), response.Body}
	return response, nil
}

// isSecureURL reports whether address uses HTTPS or loopback, so that keys cannot be replaced in transit.
func isSecureURL(address *url.URL) bool {
	host := address.Hostname()
	loopback := strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
	return address.Scheme == "https" && host != "" || address.Scheme == "http" && loopback
}
