package e2e

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"golang.org/x/text/encoding/unicode"

	"switchboard/internal/testutil/gatewaytest"
)

// sendRaw sends a request byte for byte. Each header is a complete line.
func sendRaw(t *testing.T, g *gatewaytest.Gateway, method, search, body string, headers ...string) *gatewaytest.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, g.URL+"/graphql"+search, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header = supportTeam.Header()
	request.Header.Set("Content-Type", plainJSONType)
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		request.Header.Add(name, value)
	}
	response, err := g.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

func TestRequestsThatAreNotUTF8AreRejected(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	const search = `query($s: String) { connections(filter: {search: $s}) { totalCount } }`
	body := func(text string) string { return `{"query": "` + search + `", "variables": {"s": "` + text + `"}}` }
	utf16 := func(bom unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String(body("x"))
		return text
	}
	for name, c := range map[string]struct{ method, search, body string }{
		"Latin-1":                     {"POST", "", body("B\xfcro")},
		"UTF-16":                      {"POST", "", utf16(unicode.UseBOM)},
		"UTF-16 with no BOM":          {"POST", "", utf16(unicode.IgnoreBOM)},
		"a lone high surrogate":       {"POST", "", body(`\ud83d`)},
		"a lone low surrogate":        {"POST", "", body(`\uDE00x`)},
		"in the URL's query":          {"GET", "?query=" + url.QueryEscape("{ connections(filter: {search: \"B\xfcro\"}) { totalCount } }"), ""},
		"in the URL's variable":       {"GET", "?query=" + url.QueryEscape(search) + `&variables={"s":"B%FCro"}`, ""},
		"in the URL's name":           {"GET", "?query={__typename}&operationName=%FC", ""},
		"in the URL's id":             {"GET", "?documentId=B%FCro", ""},
		"in one of a batch":           {"POST", "", "[" + body("x") + "," + body("B\xfcro") + "]"},
		"a batch in UTF-16":           {"POST", "", "[\x00" + utf16(unicode.IgnoreBOM) + "]\x00"},
		"a lone surrogate in the URL": {"GET", "?query=" + url.QueryEscape(search) + `&variables={"s":"%5Cud83d"}`, ""},
	} {
		for _, accept := range []string{plainJSONType, "text/event-stream"} {
			response := sendRaw(t, gateway, c.method, c.search, c.body, "Accept: "+accept)
			assertEqual(t, name, []any{response.Status, response.Codes()}, []any{400, []string{"BAD_REQUEST"}})
			assertContains(t, string(response.Body), "UTF-8")
		}
	}

	s := openSocket(t, gateway, supportTeam.Header())
	events := s.initialise(t, nil)
	subscribe := func(text string) {
		if err := s.Write(t.Context(), websocket.MessageText, []byte(`{"type": "subscribe", "id": "1", "payload": `+body(text)+`}`)); err != nil {
			t.Fatal(err)
		}
	}
	subscribe(`\ud83d`)
	assertContains(t, string(events.expect(t, "error").Body), "BAD_REQUEST", "UTF-8")
	subscribe("B\xfcro")
	assertEqual(t, "close status", events.expect(t, "closed").closeStatus, 4400)
	assertNewCalls(t, providers, nil)

	for _, text := range []string{`\ud83d\ude00`, `\\ud83d`, "\uFFFD"} {
		assertResponse(t, sendRaw(t, gateway, "POST", "", "\uFEFF"+body(text)), `{"connections": {"totalCount": 0}}`)
	}
}

func TestHTTPSyntaxVariants(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t, "--cache-ttl=1h")
	const typename, typenameData = `{"query": "{__typename}"}`, `{"__typename": "Query"}`

	t.Run("a raw semicolon", func(t *testing.T) {
		response := sendRaw(t, gateway, "GET", `?query={organization(id:"a;b"){id}}`, "")
		assertErrorsAt(t, response, "FORBIDDEN at organization")
		assertContains(t, string(response.Body), "a;b")
	})
	t.Run("an empty query beside a hash", func(t *testing.T) {
		extensions := fmt.Sprintf(`{"persistedQuery":{"version":1,"sha256Hash":"%x"}}`, sha256.Sum256([]byte("{__typename}")))
		newHashRequest := `{"query": "", "extensions": ` + extensions + `}`
		assertEqual(t, "codes", sendRaw(t, gateway, "POST", "", newHashRequest).Codes(), []string{"PERSISTED_QUERY_NOT_FOUND"})
		sendRaw(t, gateway, "GET", "?query={__typename}&extensions="+extensions, "").RequireOK(t)
		assertResponse(t, sendRaw(t, gateway, "POST", "", newHashRequest), typenameData)
		assertResponse(t, sendRaw(t, gateway, "GET", "?query=&extensions="+extensions, ""), typenameData)
	})
	t.Run("HEAD", func(t *testing.T) {
		get, head := sendRaw(t, gateway, "GET", "?query={__typename}", ""), sendRaw(t, gateway, "HEAD", "?query={__typename}", "")
		assertEqual(t, "status", head.Status, 200)
		for _, name := range []string{"Content-Type", "Content-Length", "Etag", "Cache-Control"} {
			assertEqual(t, name, head.Header.Get(name), get.Header.Get(name))
		}
		assertEqual(t, "a mutation", sendRaw(t, gateway, "HEAD", "?query=mutation{refresh{__typename}}", "").Status, 405)
		stream := sendRaw(t, gateway, "HEAD", "?query=subscription{connectionUpdates{__typename}}", "", "Accept: text/event-stream")
		assertContains(t, stream.Header.Get("Content-Type"), "text/event-stream")
		waitForSubscriberCount(t, gateway, 0)
	})
	t.Run("lists over several lines", func(t *testing.T) {
		const search = "?query={__schema{types{name,description}}}"
		response := sendRaw(t, gateway, "GET", search, "",
			"Accept: text/html", "Accept: "+graphQLJSONType, "Accept-Encoding: br", "Accept-Encoding: gzip").RequireOK(t)
		assertContains(t, response.Header.Get("Content-Type"), graphQLJSONType)
		assertEqual(t, "encoding", response.Header.Get("Content-Encoding"), "gzip")
		again := sendRaw(t, gateway, "GET", search, "", `If-None-Match: "other"`, "If-None-Match: "+response.Header.Get("Etag"))
		assertEqual(t, "status", again.Status, 304)
	})
	t.Run("a compressed body", func(t *testing.T) {
		for _, encoding := range []string{"gzip", "br", "zstd"} {
			response := sendRaw(t, gateway, "POST", "", "\x1f\x8b\x08", "Content-Encoding: "+encoding)
			assertEqual(t, encoding, []any{response.Status, response.Header.Get("Accept-Encoding")}, []any{415, "identity"})
			assertContains(t, string(response.Body), encoding)
		}
		for _, encoding := range []string{"identity", "UTF-8"} {
			assertResponse(t, sendRaw(t, gateway, "POST", "", typename, "Content-Encoding: "+encoding), typenameData)
		}
	})
}

// Go's client canonicalizes header names, so this test reads the raw bytes.
func TestSocketHandshakeHeadersMatchTheRFC(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(gateway.URL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "GET /graphql HTTP/1.1\r\nHost: gateway\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"+
		"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Protocol: graphql-ws, graphql-transport-ws\r\n\r\n")
	var handshake []string
	for lines := bufio.NewScanner(conn); lines.Scan() && lines.Text() != ""; {
		if strings.HasPrefix(lines.Text(), "Sec-") {
			handshake = append(handshake, lines.Text())
		}
	}
	assertEqual(t, "headers", handshake, []string{"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=", "Sec-WebSocket-Protocol: graphql-transport-ws"})
}
