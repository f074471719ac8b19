package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/oidctest"
	"switchboard/upstream/simulator"
)

const listConnectionsCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"list_connections"}}`

// sendMCP posts message, or sends GET if it is empty. It may be called from any goroutine.
func sendMCP(t *testing.T, g *gatewaytest.Gateway, path, token, message string, header http.Header) *gatewaytest.Response {
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, g.URL+path, strings.NewReader(message))
	if message == "" {
		request.Method = http.MethodGet
	}
	request.Header = newBearerCredentials(token).Header()
	request.Header["Content-Type"], request.Header["Accept"] = []string{"application/json"}, []string{"application/json, text/event-stream"}
	maps.Copy(request.Header, header)
	request.Host = header.Get("Host")
	response, err := g.RoundTrip(request)
	if err != nil {
		t.Error(err)
		return &gatewaytest.Response{}
	}
	return response
}

func TestMCPAdmitsOnlyClientsOfTheClientsFile(t *testing.T) {
	t.Parallel()
	fixture := startClientsFixture(t, true, "--cors-origin=https://app.example.com")
	staffToken, providerKey := fixture.signStaffToken(), simulator.ReasonKey("own")
	check := func(t *testing.T) {
		for _, c := range []struct {
			token, origin  string
			expectedStatus int
			expectedText   string
		}{
			{fixture.key, "", 200, simulator.Marker(serverManagedAccount.TurnZero)},
			{staffToken, "https://app.example.com", 200, simulator.Marker(serverManagedAccount.TurnZero)},
			{fixture.key, "https://other.example.com", 403, "--cors-origin"},
			{fixture.key, "http://gateway.example.com", 403, "--cors-origin"},
			{"", "https://app.example.com", 401, "gateway key or an OIDC token"},
			{providerKey, "", 401, "`gateway mcp`"},
			{fixture.key + "x", "", 401, "is unknown"},
			{fixture.issuer.SignToken(oidctest.Claims{"aud": "other"}), "", 401, "audience"},
			{fixture.issuer.SignToken(oidctest.Claims{"groups": []string{"guests"}}), "", 403, "no access"},
		} {
			response := sendMCP(t, fixture.Gateway, "/mcp", c.token, listConnectionsCall, http.Header{"Host": {"gateway.example.com"}, "Origin": {c.origin}})
			assertEqual(t, "the status with "+c.expectedText, response.Status, c.expectedStatus)
			assertContains(t, string(response.Body), c.expectedText)
			if c.expectedStatus == http.StatusUnauthorized {
				assertContains(t, response.Header.Get("WWW-Authenticate"), `resource_metadata="http://gateway.example.com/.well-known/oauth-protected-resource/mcp"`)
			}
			if c.origin == "https://app.example.com" {
				assertContains(t, strings.ToLower(response.Header.Get("Access-Control-Expose-Headers")), "www-authenticate")
			}
		}
		assertEqual(t, "the status of GET", sendMCP(t, fixture.Gateway, "/mcp", fixture.key, "", nil).Status, http.StatusMethodNotAllowed)

		const metadataPath = "/.well-known/oauth-protected-resource"
		for _, c := range []struct {
			path, expectedResource string
			header                 http.Header
		}{
			{"/mcp", "http://a.example.com:8443/mcp", http.Header{"Host": {"a.example.com:8443"}}},
			{"", "https://a.example.com/mcp", http.Header{"Host": {"a.example.com"}, "X-Forwarded-Proto": {"https"}}},
			{"/api/mcp", "http://a.example.com/api/mcp", http.Header{"Host": {"a.example.com"}}},
			{"/mcp", "http://b.example.com/api/mcp", http.Header{"X-Forwarded-Host": {"b.example.com, inner"}, "X-Forwarded-Prefix": {"/api/"}}},
		} {
			var metadata struct {
				Resource string   `json:"resource"`
				Issuers  []string `json:"authorization_servers"`
			}
			_ = json.Unmarshal(sendMCP(t, fixture.Gateway, metadataPath+c.path, "", "", c.header).Body, &metadata)
			assertEqual(t, "the resource", metadata.Resource, c.expectedResource)
			assertEqual(t, "the issuers", metadata.Issuers, []string{fixture.issuer.URL})
		}
	}
	t.Run("directly", check)
	t.Run("nginx", func(t *testing.T) {
		routeThroughNginx(t, fixture.Gateway)
		check(t)
	})
	fixture.assertNoCredentialLeaked(t, fixture.key, staffToken, providerKey)
	assertContains(t, fixture.Logs(), `"transport":"mcp","operation":"list_connections"`, `"client":"staff"`, `"status":401`)
}

func TestMCPWithoutAClientsFileAdmitsNobody(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	for _, token := range []string{"", supportTeam.Reason} {
		response := sendMCP(t, gateway, "/mcp", token, listConnectionsCall, nil)
		assertEqual(t, "the status", response.Status, http.StatusUnauthorized)
		assertNotContains(t, "the challenge", response.Header.Get("WWW-Authenticate"), "resource_metadata")
	}
	assertEqual(t, "the metadata's status", sendMCP(t, gateway, "/.well-known/oauth-protected-resource/mcp", "", "", nil).Status, http.StatusNotFound)
	assertNewCalls(t, providers, callCounts{})
}

func TestMCPCallersNeverSeeEachOthersData(t *testing.T) {
	t.Parallel()
	accounts, clientEntries, callers := "", "", map[string]gatewaytest.Credentials{}
	var env []string
	for _, name := range []string{"first", "second"} {
		key, hash := generateGatewayKey(t)
		callers[key] = gatewaytest.NewCaller(name)
		accounts += fmt.Sprintf("  %s: {reason: {env: %[1]s_reason}, turnzero: {env: %[1]s_turnzero}}\n", name)
		clientEntries += fmt.Sprintf("  - {name: %s, account: %[1]s, key_hash: %q}\n", name, hash)
		env = append(env, name+"_reason="+callers[key].Reason, name+"_turnzero="+callers[key].TurnZero)
	}
	gateway := gatewaytest.StartWith(t, gatewaytest.Options{
		Providers: gatewaytest.Serve(t, simulator.New(simulator.Config{Services: 3, ConnectionsPerService: 3, Reasons: 2})), Env: env,
		Flags: []string{"--clients", writeClientsFile(t, "version: 1\naccounts:\n"+accounts+"clients:\n"+clientEntries)},
	})
	// Both callers send the same bytes, with the same id and session header, at the same time. The later rounds are cached.
	var group sync.WaitGroup
	for key, credentials := range callers {
		for _, params := range []string{
			`"list_connections"`, `"get_reason_health"`, `"list_plugin_settings","arguments":{"reasons":"Personal assistant"}`,
			`"get_connection_dependents","arguments":{"connection":"linear"}`, `"execute_query","arguments":{"query":"{organization{reasons{name}}}"}`,
		} {
			group.Go(func() {
				for range 5 {
					message := `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":` + params + "}}"
					body := sendMCP(t, gateway, "/mcp", key, message, http.Header{"Mcp-Session-Id": {"shared"}}).Body
					if credentials.FindForeignMarker(body) != "" || !gatewaytest.MarkerPattern.Match(body) {
						t.Errorf("%s: expected only the caller's own markers in %s", params, body)
					}
				}
			})
		}
	}
	group.Wait()
}
