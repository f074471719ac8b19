// Package playground serves GraphiQL from files embedded in the binary. The page loads nothing from other hosts.
//
// The page has its own credential inputs and hides GraphiQL's headers pane, because GraphiQL would save that pane's
// contents in its history.
//
// GraphiQL is unmodified. assets/playground.js configures it, and assets/session.js adjusts its behavior through its hooks.
// It stays at version 4, the last with a single prebuilt script and CodeMirror; later versions use Monaco.
//
// To update assets/third_party, change the versions in package.json and run "npm install && npm run renew" in this directory.
package playground

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"switchboard/internal/provider"
	"switchboard/server/clients"
)

//go:embed page.html assets
var files embed.FS

var page = template.Must(template.ParseFS(files, "page.html"))

// GraphiQL's fonts are data URLs, and its dialogs add a style element, which gets the nonce.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-%s'; " +
	"img-src 'self'; font-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Gateway describes the gateway's configuration to the page.
type Gateway struct {
	Demo          bool // credentials are optional
	OnlyDocuments bool
	// Accepted is called for each page request, since the clients file can be reloaded.
	Accepted func() clients.Accepted
}

// Handler serves the page at "/" and its files under "/assets/". The page sends requests to
// the relative URL "graphql", so it works under a proxy's path prefix.
func Handler(gateway Gateway) http.Handler {
	return gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		switch {
		case r.URL.Path == "/":
			servePage(w, gateway)
		case strings.HasPrefix(r.URL.Path, "/assets/"):
			serveAsset(w, r)
		default:
			http.NotFound(w, r)
		}
	}))
}

func servePage(w http.ResponseWriter, gateway Gateway) {
	nonce, accepted := rand.Text(), gateway.Accepted()
	header := w.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", fmt.Sprintf(contentSecurityPolicy, nonce))
	header.Set("Cache-Control", "no-store")
	header.Set("Referrer-Policy", "no-referrer")
	// The template is constant, so Execute fails only if the client has disconnected.
	_ = page.Execute(w, struct {
		clients.Accepted
		Demo, OnlyDocuments bool
		Nonce               string
		Fields              []field
	}{accepted, gateway.Demo, gateway.OnlyDocuments, nonce, buildFields(accepted)})
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, "/")
	content, err := files.ReadFile(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	// File names contain no version, so browsers must revalidate to see an upgrade.
	// The ETag is weak because the gzip encoding shares it.
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`W/"%x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}

// field is a credential input in the page header. Its value is sent in the HTTP header named Header.
type field struct {
	Label, Header string
}

// buildFields returns a field for each HTTP header in which the gateway accepts a credential.
func buildFields(accepted clients.Accepted) []field {
	var fields []field
	for i, descriptor := range provider.All {
		var kinds []string
		// The gateway's own credentials share Authorization with the first provider's.
		if i == 0 && accepted.GatewayKeys {
			kinds = append(kinds, "Gateway key")
		}
		if i == 0 && accepted.OIDCTokens {
			kinds = append(kinds, "OIDC token")
		}
		if accepted.ProviderCredentials {
			kinds = append(kinds, descriptor.Name+" "+descriptor.Credential)
		}
		if len(kinds) > 0 {
			fields = append(fields, field{Label: strings.Join(kinds, " or "), Header: descriptor.Header})
		}
	}
	return fields
}
