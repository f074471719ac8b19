package clients

import (
	"context"
	"crypto/sha256"

	"switchboard/graph"
	"switchboard/internal/provider"
)

// Accepted reports which kinds of credential the gateway accepts.
type Accepted struct {
	GatewayKeys, OIDCTokens, ProviderCredentials bool
}

// Accepted returns the kinds of credential that the active config accepts.
func (d *Directory) Accepted() Accepted {
	if d == nil {
		return Accepted{ProviderCredentials: true}
	}
	current, _ := d.config.Current()
	return Accepted{GatewayKeys: len(current.keys) > 0, OIDCTokens: len(current.issuers) > 0, ProviderCredentials: current.passthrough}
}

// Authenticate authenticates a caller. tokens has the bearer token of each provider's header, or "" for an absent header.
func (d *Directory) Authenticate(ctx context.Context, tokens provider.Array[string]) (Principal, *graph.Error) {
	if d == nil {
		return (*config)(nil).authenticate(ctx, tokens)
	}
	current, configCtx := d.config.Current()
	principal, authErr := current.authenticate(ctx, tokens)
	principal.configCtx = configCtx
	return principal, authErr
}

// authenticate accepts a nil c, which is a gateway without a clients file.
func (c *config) authenticate(ctx context.Context, tokens provider.Array[string]) (Principal, *graph.Error) {
	authorization := tokens[0] // The gateway's own credentials share this header with the first provider's.
	isGatewayCredential := IsKey(authorization) || c != nil && isJWT(authorization)
	var mixedErr *graph.Error // set if another provider's header has a token
	for i := 1; i < len(tokens); i++ {
		if IsKey(tokens[i]) || c.hasTrustedIssuer(tokens[i]) {
			return Principal{}, errWrongHeader[i]
		}
		if tokens[i] != "" {
			mixedErr = errMixedCredentials[i]
		}
	}
	switch {
	case !isGatewayCredential && (c == nil || c.passthrough):
		return Principal{Credentials: tokens}, nil
	case !isGatewayCredential && authorization == "" && mixedErr == nil:
		return Principal{}, errNoCredential
	case !isGatewayCredential:
		return Principal{}, errNoPassthrough
	case c == nil:
		return Principal{}, errNoClientsFile
	case mixedErr != nil:
		return Principal{}, mixedErr
	case IsKey(authorization):
		return c.authenticateKey(authorization)
	}
	return c.authenticateToken(ctx, authorization)
}

func (c *config) authenticateKey(key string) (Principal, *graph.Error) {
	// The lookup need not be constant-time: its timing reveals only the hash, from which a key cannot be derived.
	principal := c.keys[sha256.Sum256([]byte(key))]
	if !principal.ServerManaged {
		return Principal{}, errUnknownKey
	}
	return principal, nil
}

func newUnauthenticatedError(message string) *graph.Error {
	return graph.Errorf(graph.CodeUnauthenticated, "%s", message)
}

// These errors are returned to callers, so they quote nothing from the request.
var (
	errNoCredential = newUnauthenticatedError("No credential was sent. Send a gateway key or an OIDC token in the Authorization header, after \"Bearer\".")
	errWrongHeader  = provider.Map(func(p provider.Descriptor) *graph.Error {
		return newUnauthenticatedError("The " + p.Header + " header contains a gateway key or an OIDC token. Send that in the Authorization header alone: its account covers every provider.")
	})
	errMixedCredentials = provider.Map(func(p provider.Descriptor) *graph.Error {
		return newUnauthenticatedError("A gateway key or an OIDC token in the Authorization header covers every provider. Leave the " + p.Header + " header out.")
	})
	errNoClientsFile = newUnauthenticatedError("The Authorization header contains a gateway key, but this gateway has no clients file. " +
		"Send a Reason key, or have the operator start it with --clients.")
	errNoPassthrough = newUnauthenticatedError("This gateway does not pass callers' own provider keys through. " +
		"Send a gateway key or an OIDC token in the Authorization header, or have the operator set passthrough: true in the clients file.")
	errUnknownKey = newUnauthenticatedError("The gateway key in the Authorization header is unknown. " +
		"Check that it is complete, or have the operator add its hash to the clients file.")

	errUnknownIssuer = newUnauthenticatedError("The token in the Authorization header is not from an issuer that this gateway trusts. " +
		"Sign in with one that the clients file names, spelled as in the token's iss claim.")
	errExpiredToken = newUnauthenticatedError("The OIDC token in the Authorization header has expired, or has no exp claim. Sign in again for a new one.")
	errInvalidToken = newUnauthenticatedError("The OIDC token in the Authorization header is malformed, not valid yet, or not signed by a current key of its issuer. " +
		"Sign in again for a new one.")
	errWrongAudience = newUnauthenticatedError("The OIDC token in the Authorization header has another audience in its aud claim. " +
		"Request a token with the audience that the clients file names.")

	errNoRule = graph.Errorf(graph.CodeForbidden,
		"The OIDC token in the Authorization header is valid, but its claims give no access to an account. "+
			"Ask the operator for access.")
	errUnverifiedEmail = graph.Errorf(graph.CodeForbidden,
		"The OIDC token in the Authorization header has an email claim that would give access, but its email_verified claim is not true. "+
			"Verify the address with the issuer, or ask the operator to match another claim.")
	errIssuerUnavailable = graph.Errorf(graph.CodeUpstreamUnavailable,
		"The OIDC token in the Authorization header cannot be verified, because the gateway could not fetch its issuer's signing keys. "+
			"Retry shortly; the gateway's log has the cause.")
)
