package mcp

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"switchboard/graph"
	"switchboard/server/clients"
	"switchboard/server/pipeline"
)

const (
	// Path is the path of the Streamable HTTP endpoint.
	Path = "/mcp"
	// MetadataPath is the prefix of the protected-resource metadata of RFC 9728.
	MetadataPath = "/.well-known/oauth-protected-resource"
)

var errNotGatewayCredential = graph.Errorf(graph.CodeUnauthenticated,
	"/mcp needs a gateway key or an OIDC token of the gateway's clients file, in the header `Authorization: Bearer`. "+
		"MCP forbids passing a provider's key through: to use your own keys, run `gateway mcp`, which speaks MCP on standard input and output.")

// Authorize admits a client of the clients file, and the demo's caller. For any other caller it returns an error and its
// HTTP status, and with a 401 sets the challenge in header.
func (h *Handler) Authorize(header http.Header, r *http.Request, envelope *pipeline.Request, credentials pipeline.Credentials) (status int, _ *graph.Error) {
	directory := h.pipeline.Clients
	isClient, err := envelope.GetAuthentication()
	if isClient || h.pipeline.Demo && directory == nil && credentials == (pipeline.Credentials{}) {
		return 0, nil
	}
	token, _ := pipeline.ParseBearerToken(credentials[0])
	if err == nil || directory == nil || !clients.IsGatewayCredential(token) {
		err = errNotGatewayCredential
	}
	switch err.Code {
	case graph.CodeForbidden:
		return http.StatusForbidden, err
	case graph.CodeUpstreamUnavailable:
		return http.StatusServiceUnavailable, err
	}
	challenge := `Bearer realm="switchboard"`
	if token != "" {
		challenge += `, error="invalid_token"`
	}
	if issuers, _ := directory.ListIssuers(); issuers != nil {
		challenge += `, resource_metadata="` + buildPublicURL(r, MetadataPath+Path) + `"`
	}
	header.Set("WWW-Authenticate", challenge)
	return http.StatusUnauthorized, err
}

// ServeMetadata tells a client where to sign in. The path after MetadataPath is the resource's, including any prefix that a proxy removes.
func (h *Handler) ServeMetadata(w http.ResponseWriter, r *http.Request) {
	issuers, scopes := h.pipeline.Clients.ListIssuers()
	resourcePath := cmp.Or(strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, MetadataPath), "/"), Path)
	if issuers == nil || !strings.HasSuffix(resourcePath, Path) {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-store") // The body depends on headers that any client can set.
	auth.ProtectedResourceMetadataHandler(&oauthex.ProtectedResourceMetadata{
		Resource: buildPublicURL(r, resourcePath), ResourceName: "Switchboard",
		AuthorizationServers: issuers, ScopesSupported: scopes, BearerMethodsSupported: []string{"header"},
	}).ServeHTTP(w, r)
}

// buildPublicURL returns the URL at which r's client reaches localPath, from the headers of any proxy. They need not be
// trusted, because the URL is only returned to that client.
func buildPublicURL(r *http.Request, localPath string) string {
	getForwarded := func(name string) string {
		outermost, _, _ := strings.Cut(r.Header.Get("X-Forwarded-"+name), ",")
		return strings.TrimSpace(outermost)
	}
	address := url.URL{Scheme: "http", Host: cmp.Or(getForwarded("Host"), r.Host), Path: path.Join("/", getForwarded("Prefix"), localPath)}
	if scheme := getForwarded("Proto"); strings.EqualFold(scheme, "https") || scheme == "" && r.TLS != nil {
		address.Scheme = "https"
	}
	return strings.ReplaceAll(address.String(), `"`, "%22") // A URL's host may have a quote, which would end the challenge's parameter.
}
