package clients

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"switchboard/graph"
	"switchboard/internal/memcache"
)

const (
	maxTokenCacheBytes = 8 << 20
	tokenOverheadBytes = 256
)

// algorithms are all asymmetric. With a symmetric one, anyone could sign a token with the published key.
var algorithms = []string{
	oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512,
	oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA,
}

// verifiedToken is the cached result for a token with a valid signature. It is used until expiresAt, or until keys is replaced.
type verifiedToken struct {
	principal Principal
	authErr   *graph.Error
	expiresAt time.Time
	issuer    *issuer
	keys      *keySetVersion
}

func newTokenCache() *memcache.Cache[string, *verifiedToken] {
	return memcache.New(memcache.Options[string, *verifiedToken]{
		MaxBytes: maxTokenCacheBytes,
		Weigh:    func(token string, _ *verifiedToken) int { return len(token) + tokenOverheadBytes },
	})
}

func (c *config) authenticateToken(ctx context.Context, token string) (Principal, *graph.Error) {
	cached, isCached := c.tokenCache.GetIfPresent(token)
	if !isCached || !c.now().Before(cached.expiresAt) || cached.issuer.getKeys(ctx) != cached.keys {
		var err *graph.Error
		if cached, err = c.verifyToken(ctx, token); err != nil {
			return Principal{}, err
		}
		c.tokenCache.Set(strings.Clone(token), cached)
	}
	principal := cached.principal
	principal.keysCtx, principal.recheckAt = cached.keys.ActiveCtx, cached.keys.Value.getRecheckTime(c.now())
	if cached.expiresAt.Before(principal.recheckAt) {
		principal.recheckAt = cached.expiresAt
	}
	return principal, cached.authErr
}

func (c *config) verifyToken(ctx context.Context, token string) (*verifiedToken, *graph.Error) {
	issuer := c.issuers[parseUnverifiedIssuer(token)]
	if issuer == nil {
		return nil, errUnknownIssuer
	}
	keyID, wellFormed := parseKeyID(token)
	if !wellFormed {
		return nil, errInvalidToken
	}
	keys := issuer.getKeys(ctx)
	if keys == nil {
		return nil, errIssuerUnavailable
	}
	verified, err := c.verifySignature(ctx, token, issuer, keys.Value.selectKeys(keyID))
	if err == errInvalidToken && (keyID == "" || len(keys.Value.selectKeys(keyID).PublicKeys) == 0) {
		// The issuer may have a new key.
		if !issuer.refetchKeys(ctx) {
			return nil, errIssuerUnavailable
		}
		keys = issuer.keys.Load()
		verified, err = c.verifySignature(ctx, token, issuer, keys.Value.selectKeys(keyID))
	}
	if err != nil {
		return nil, err
	}
	principal, authErr := matchRules(c.rules[issuer], verified)
	principal.rateKey.subject = verified.Subject
	return &verifiedToken{principal: principal, authErr: authErr, expiresAt: verified.Expiry, issuer: issuer, keys: keys}, nil
}

// verifySignature checks the signature, iss, exp and nbf. matchRules checks the audience, which differs between rules.
func (c *config) verifySignature(ctx context.Context, token string, issuer *issuer, keys oidc.KeySet) (*oidc.IDToken, *graph.Error) {
	options := &oidc.Config{SupportedSigningAlgs: algorithms, SkipClientIDCheck: true, Now: c.now}
	verified, err := oidc.NewVerifier(issuer.url, keys, options).Verify(ctx, token)
	if _, expired := errors.AsType[*oidc.TokenExpiredError](err); expired {
		return nil, errExpiredToken
	}
	if err != nil {
		return nil, errInvalidToken
	}
	return verified, nil
}

func parseKeyID(token string) (id string, wellFormed bool) {
	allowed := make([]jose.SignatureAlgorithm, len(algorithms))
	for i, name := range algorithms {
		allowed[i] = jose.SignatureAlgorithm(name)
	}
	signed, err := jose.ParseSignedCompact(token, allowed)
	if err != nil {
		return "", false
	}
	return signed.Signatures[0].Header.KeyID, true
}

// isJWT is a heuristic. It also matches a truncated or quoted token, which must not be sent to a provider either.
func isJWT(token string) bool {
	const encodedBrace = "eyJ" // `{"` in base64
	header, _, hasDot := strings.Cut(token, ".")
	return hasDot && strings.Contains(header, encodedBrace) || parseUnverifiedIssuer(token) != ""
}

// hasTrustedIssuer reports whether token's unverified iss is in the clients file. That distinguishes it from a TurnZero JWT.
func (c *config) hasTrustedIssuer(token string) bool {
	return c != nil && len(c.issuers) > 0 && c.issuers[parseUnverifiedIssuer(token)] != nil
}

// parseUnverifiedIssuer returns the normalized iss claim of token without verifying it, or "".
func parseUnverifiedIssuer(token string) string {
	_, rest, hasDot := strings.Cut(token, ".")
	if !hasDot {
		return ""
	}
	encoded, _, _ := strings.Cut(rest, ".")
	payload, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(encoded, "="))
	var claims struct {
		Issuer string `json:"iss"`
	}
	_ = json.Unmarshal(payload, &claims)
	return normalizeIssuer(claims.Issuer)
}

// normalizeIssuer maps equivalent issuer URLs to one string. For example, Google's tokens may omit the scheme.
func normalizeIssuer(url string) string {
	return strings.TrimRight(strings.TrimPrefix(strings.ToLower(url), "https://"), "/")
}
