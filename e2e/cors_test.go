package e2e

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const appOrigin = "https://app.example.com"

func sendAsBrowser(t *testing.T, g *gatewaytest.Gateway, method, body string, header http.Header) *gatewaytest.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, g.URL+"/graphql", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header = header
	response, err := g.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

func sendPreflight(t *testing.T, g *gatewaytest.Gateway, origin string) *gatewaytest.Response {
	t.Helper()
	return sendAsBrowser(t, g, http.MethodOptions, "", http.Header{
		"Origin":                         {origin},
		"Access-Control-Request-Method":  {http.MethodPost},
		"Access-Control-Request-Headers": {"authorization,content-type,x-turnzero-authorization"},
	})
}

func TestCORSAdmitsOnlyTheNamedOrigins(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, startSmallSimulator(t).URL, "--cors-origin="+appOrigin, "--cors-origin=HTTP://LocalHost:5173/")
	// Every response after the first comes from the response cache, which must not store an origin.
	for origin, allowed := range map[string]bool{appOrigin: true, "http://localhost:5173": true, "https://other.example.com": false, "null": false} {
		preflightResponse := sendPreflight(t, g, origin)
		response := g.Send(t, gatewaytest.Request{Credentials: watcher, Query: serverManagedQuery, Header: http.Header{"Origin": {origin}}})
		for _, r := range []*gatewaytest.Response{preflightResponse, response} {
			got := r.Header.Get("Access-Control-Allow-Origin")
			if allowed && got != origin || !allowed && got != "" || r.Header.Get("Access-Control-Allow-Credentials") != "" {
				t.Errorf("%s: got %v", origin, r.Header)
			}
			if allowed && !strings.Contains(strings.Join(r.Header.Values("Vary"), ","), "Origin") {
				t.Errorf("%s: the response does not vary by Origin: %v", origin, r.Header)
			}
		}
		if headers := strings.ToLower(preflightResponse.Header.Get("Access-Control-Allow-Headers")); allowed && (preflightResponse.Status >= 300 || strings.Count(headers, "authorization") != 2) {
			t.Errorf("%s: the preflight got HTTP %d and allows %q", origin, preflightResponse.Status, headers)
		}
	}
}

func TestCORSIsOffByDefault(t *testing.T) {
	t.Parallel()
	if r := sendPreflight(t, gatewaytest.Start(t, startSmallSimulator(t).URL), appOrigin); r.Header.Get("Access-Control-Allow-Origin") != "" {
		t.Errorf("got %v", r.Header)
	}
}

func TestFormsAndGETMutationsExecuteNothing(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL)
	const mutation = `mutation Drop { refresh { query { organization { id } } } }`
	asJSON := `{"query":"` + mutation + `"}`
	for _, form := range [][2]string{
		{"", asJSON},
		{"text/plain", asJSON},
		{"text/plain; application/json", asJSON},
		{"application/x-www-form-urlencoded", url.Values{"query": {mutation}}.Encode()},
		{"multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; name=\"operations\"\r\n\r\n" + asJSON + "\r\n--b--\r\n"},
	} {
		for _, accept := range []string{"*/*", "text/event-stream"} {
			header := watcher.Header()
			header.Set("Content-Type", form[0])
			header.Set("Accept", accept)
			if r := sendAsBrowser(t, g, http.MethodPost, form[1], header); !isRejectedWith(r, http.StatusUnsupportedMediaType) {
				t.Errorf("a form as %q: got %s", form[0], r)
			}
		}
	}
	for _, accept := range []string{"", "application/json", "text/event-stream"} {
		for _, request := range []gatewaytest.Request{{Query: mutation}, {Query: "query Read { __typename } " + mutation, OperationName: "Drop"}} {
			request.Credentials, request.Get, request.Header = watcher, true, http.Header{"Accept": {accept}}
			if r := g.Send(t, request); !isRejectedWith(r, http.StatusMethodNotAllowed) || !strings.Contains(r.Header.Get("Allow"), http.MethodPost) {
				t.Errorf("a mutation by GET, for %q: got %s with Allow %q", accept, r, r.Header.Get("Allow"))
			}
		}
	}
	if calls := providers.Calls(simulator.Match{}); calls != 0 {
		t.Errorf("the provider got %d calls", calls)
	}
}
