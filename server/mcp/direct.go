package mcp

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"switchboard/internal/bufferpool"
	"switchboard/server/pipeline"
)

// The SDK decodes a message about six times, starts three goroutines for an HTTP request, and passes over a result's text
// four times, which together cost 8 to 20 warm GraphQL requests. So a valid call is answered directly, unless it needs
// an HTTP stream for its progress. Any other message goes to the SDK.

const latestVersion = "2026-07-28"

// handshakeVersions are the versions that begin with `initialize`. A client of 2025-03-26 sends no version header.
var handshakeVersions = []string{"", "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"}

// callMessage is a tools/call request.
type callMessage struct {
	JSONRPC string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"`
	Method  string         `json:"method"`
	Params  struct {
		Name      string         `json:"name"`
		Arguments jsontext.Value `json:"arguments"`
		Meta      struct {
			Version       string         `json:"io.modelcontextprotocol/protocolVersion"`
			Capabilities  *struct{}      `json:"io.modelcontextprotocol/clientCapabilities"`
			ClientInfo    *struct{}      `json:"io.modelcontextprotocol/clientInfo"`
			ProgressToken jsontext.Value `json:"progressToken"`
		} `json:"_meta"`
	} `json:"params"`
}

// parseCall returns nil unless text is a valid call of a known tool.
func parseCall(text []byte) *callMessage {
	m := new(callMessage)
	if json.Unmarshal(text, m) != nil || m.JSONRPC != "2.0" || m.Method != "tools/call" || getTools()[m.Params.Name] == nil {
		return nil
	}
	_, integerErr := strconv.ParseInt(string(m.ID), 10, 64)
	meta := &m.Params.Meta
	if integerErr != nil && m.ID.Kind() != '"' || meta.Version != "" && (meta.Version != latestVersion || meta.Capabilities == nil) {
		return nil
	}
	return m
}

// matchesHeader reports whether header is what Streamable HTTP requires for m.
func (m *callMessage) matchesHeader(header http.Header) bool {
	getValue := func(name string) string { return strings.Join(header[name], ",") }
	if accept := getValue("Accept"); !strings.Contains(accept, "application/json") || !strings.Contains(accept, "text/event-stream") {
		return false
	}
	version := getValue("Mcp-Protocol-Version")
	if m.Params.Meta.Version == "" {
		return slices.Contains(handshakeVersions, version)
	}
	return version == m.Params.Meta.Version && getValue("Mcp-Method") == m.Method && getValue("Mcp-Name") == m.Params.Name
}

// callFromCache returns nil unless the response cache has everything that m needs.
// envelope is the request that carries m.
func callFromCache(envelope *pipeline.Request, m *callMessage) *result {
	c := call{tool: getTools()[m.Params.Name], backend: newCacheBackend(envelope), envelope: envelope, ctx: envelope.Context(), waitCtx: envelope.Context()}
	r := c.run(m.Params.Arguments)
	if r.isError {
		return nil
	}
	return r
}

// sendResult passes the JSON-RPC response to m, with a trailing newline, to send. r is invalid afterwards.
func (s *server) sendResult(m *callMessage, r *result, send func(response []byte)) {
	if r.buffer != nil {
		defer bufferpool.Put(r.buffer)
	}
	buffer := bufferpool.Get(2*(len(r.notes)+len(r.text)) + len(m.ID) + 1024)
	defer bufferpool.Put(buffer)
	text := append(append(*buffer, `{"jsonrpc":"2.0","id":`...), m.ID...)
	text = append(text, `,"result":{"content":[`...)
	if r.notes != "" {
		text = append(appendTextContent(text, []byte(r.notes)), ',')
	}
	text = append(appendTextContent(text, r.text), ']')
	if r.isError {
		text = append(text, `,"isError":true`...)
	}
	if m.Params.Meta.Version == latestVersion {
		text = append(text, s.latestResultFields...)
	}
	send(append(text, "}}\n"...))
}

func formatLatestResultFields(implementation *sdk.Implementation) []byte {
	meta, _ := json.Marshal(sdk.Meta{sdk.MetaKeyServerInfo: implementation})
	return append([]byte(`,"resultType":"complete","_meta":`), meta...)
}

func appendTextContent(buffer, text []byte) []byte {
	return append(appendQuoted(append(buffer, `{"type":"text","text":`...), text), '}')
}
