package server

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"github.com/munnerz/goautoneg"
	"github.com/rs/cors"

	"switchboard/engine"
	"switchboard/internal/provider"
	"switchboard/server/pipeline"
)

// joinHeader returns the value of a list header, which may be spread over several lines. name must be in canonical form.
func joinHeader(header http.Header, name string) string { return strings.Join(header[name], ",") }

var credentialHeaders = provider.Map(func(p provider.Descriptor) string { return http.CanonicalHeaderKey(p.Header) })

// getCredentials joins the values of a repeated header. That makes the credential malformed, instead of guessing which one is meant.
func getCredentials(header http.Header) (credentials pipeline.Credentials) {
	for i, name := range credentialHeaders {
		credentials[i] = strings.Join(header[name], ", ")
	}
	return credentials
}

const (
	requestIDHeader    = "X-Request-Id"
	maxRequestIDLength = 64
)

// assignRequestID returns the id that a proxy sent, if it is valid, or else a random one. It also sets the response header.
func assignRequestID(w http.ResponseWriter, r *http.Request) string {
	id := joinHeader(r.Header, requestIDHeader)
	if id == "" || len(id) > maxRequestIDLength || strings.ContainsFunc(id, isInvalidInRequestID) {
		id = hex.EncodeToString(binary.BigEndian.AppendUint64(make([]byte, 0, 8), rand.Uint64()))
	}
	w.Header()[requestIDHeader] = []string{id}
	return id
}

func isInvalidInRequestID(r rune) bool {
	return (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && !strings.ContainsRune("-_.:=", r)
}

const (
	jsonType            = "application/json"
	graphqlResponseType = "application/graphql-response+json"
	eventStreamType     = "text/event-stream"
	multipartType       = "multipart/mixed"

	subscriptionSpec = "subscriptionSpec=1.0"
)

// partSpecs has the parameter of multipartType that names each format of @defer.
var partSpecs = map[engine.Format]string{engine.Defer20220824: "deferSpec=20220824", engine.IncrementalV02: "incrementalSpec=v0.2"}

// acceptedFormats has the client's preferred format for each kind of response. A field is zero if the client accepts no supported format.
type acceptedFormats struct {
	response string        // the media type for a query or a mutation
	parts    engine.Format // for @defer; it applies at any position in Accept
	events   string        // the media type for a subscription
}

func parseAccept(accept string) (formats acceptedFormats) {
	if accept == "" || accept == "*/*" || accept == jsonType {
		return acceptedFormats{response: jsonType}
	}
	var fallback string
	for _, clause := range goautoneg.ParseAccept(strings.ToLower(accept)) { // in order of preference
		switch mediaType := clause.Type + "/" + clause.SubType; {
		case clause.Q <= 0:
		case mediaType == graphqlResponseType, mediaType == jsonType:
			formats.response = cmp.Or(formats.response, mediaType)
		case mediaType == "*/*", mediaType == "application/*": // Every client can read jsonType.
			formats.response = cmp.Or(formats.response, jsonType)
		case mediaType == eventStreamType:
			formats.response, formats.events = cmp.Or(formats.response, mediaType), cmp.Or(formats.events, mediaType)
		case mediaType == multipartType:
			fallback = jsonType // Every multipart client also accepts JSON, even if it does not list it.
			formats.parts = cmp.Or(formats.parts, selectPartFormat(clause.Params))
			if hasSpec(clause.Params, subscriptionSpec) || hasNoSpec(clause.Params) {
				formats.events = cmp.Or(formats.events, mediaType)
			}
		}
	}
	formats.response = cmp.Or(formats.response, fallback)
	return formats
}

func selectPartFormat(parameters map[string]string) engine.Format {
	switch {
	case hasSpec(parameters, partSpecs[engine.IncrementalV02]):
		return engine.IncrementalV02
	case hasSpec(parameters, partSpecs[engine.Defer20220824]), hasNoSpec(parameters):
		return engine.Defer20220824
	}
	return 0
}

func hasSpec(parameters map[string]string, spec string) bool {
	name, version, _ := strings.Cut(strings.ToLower(spec), "=")
	return strings.Trim(parameters[name], `"`) == version
}

func hasNoSpec(parameters map[string]string) bool {
	return parameters["deferspec"]+parameters["incrementalspec"]+parameters["subscriptionspec"] == ""
}

func isJSON(contentType string) bool {
	if contentType == jsonType {
		return true
	}
	mediaType, parameters, err := mime.ParseMediaType(contentType)
	charset := strings.ToLower(parameters["charset"])
	return err == nil && mediaType == jsonType && (charset == "" || charset == "utf-8" || charset == "utf8")
}

func acceptsGzip(header http.Header) bool {
	for coding := range strings.SplitSeq(joinHeader(header, "Accept-Encoding"), ",") {
		if name, weight, _ := strings.Cut(coding, ";"); strings.EqualFold(strings.TrimSpace(name), "gzip") {
			return weight == "" || strings.ContainsAny(weight, "123456789")
		}
	}
	return false
}

// hasContentEncoding reports whether a request's body is compressed or otherwise encoded.
func hasContentEncoding(header http.Header) bool {
	switch strings.ToLower(joinHeader(header, "Content-Encoding")) {
	case "", "identity", "utf-8", "utf8": // Clients often put the charset in this header.
		return false
	}
	return true
}

// Origin is a web origin that may call the gateway from a browser, in the form of the Origin header.
type Origin string

// UnmarshalText accepts any letter case, a trailing slash and a default port.
// "*" matches any origin, and https://*.example.com matches any subdomain.
func (o *Origin) UnmarshalText(text []byte) error {
	origin := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(text))), "/")
	if origin != "*" {
		u, err := url.Parse(strings.Replace(origin, "://*.", "://any.", 1))
		if err != nil || u.Hostname() == "" || u.Scheme == "" || u.User != nil || u.Path != "" || strings.ContainsAny(u.Host, "*") || strings.ContainsAny(origin, "?#") {
			return fmt.Errorf("%q is not an origin such as https://app.example.com", text)
		}
		origin = strings.TrimSuffix(origin, map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	}
	*o = Origin(origin)
	return nil
}

// newCORS returns nil if origins is empty. It never allows cookies: the gateway uses none, so a page can use only credentials that it already has.
func newCORS(origins []Origin) *cors.Cors {
	if len(origins) == 0 {
		return nil // The library would allow every origin.
	}
	options := cors.Options{
		AllowedMethods: []string{http.MethodGet, http.MethodHead, http.MethodPost},
		AllowedHeaders: []string{"*"}, // the credentials, and whatever a client library or tracer adds
		ExposedHeaders: []string{"ETag", "Retry-After", "WWW-Authenticate", requestIDHeader},
		MaxAge:         7200,
	}
	for _, origin := range origins {
		options.AllowedOrigins = append(options.AllowedOrigins, string(origin))
	}
	return cors.New(options)
}

func (s *Server) wrapWithCORS(handler http.HandlerFunc) http.Handler {
	if s.cors == nil {
		return handler
	}
	return s.cors.Handler(handler)
}

// isSocketOriginAllowed applies Options.Origins to WebSocket, for which browsers do not enforce CORS.
func (s *Server) isSocketOriginAllowed(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	_, host, _ := strings.Cut(origin, "://")
	return origin == "" || strings.EqualFold(host, r.Host) || s.cors != nil && s.cors.OriginAllowed(r)
}
