package playground_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"switchboard/server/clients"
	"switchboard/server/playground"
)

func sendGet(demo bool, path string, header http.Header) *httptest.ResponseRecorder {
	request := httptest.NewRequest(http.MethodGet, path, nil)
	request.Header = header
	response := httptest.NewRecorder()
	var noFile *clients.Directory
	playground.Handler(playground.Gateway{Demo: demo, Accepted: noFile.Accepted}).ServeHTTP(response, request)
	return response
}

func TestPageLinksOnlyToItsOwnFiles(t *testing.T) {
	links := regexp.MustCompile(`(?:src|href)="([^"]*)"`).FindAllStringSubmatch(sendGet(false, "/", nil).Body.String(), -1)
	if len(links) == 0 {
		t.Fatal("the page links to nothing")
	}
	for _, link := range links {
		if !strings.HasPrefix(link[1], "assets/") {
			t.Errorf("%s is not relative to the page", link[1])
		} else if response := sendGet(false, "/"+link[1], nil); response.Code != http.StatusOK {
			t.Errorf("%s: status %d", link[1], response.Code)
		}
	}
}

func TestOnlyTheDemoSaysThatNoCredentialIsNeeded(t *testing.T) {
	for _, demo := range []bool{true, false} {
		if isMentioned := strings.Contains(sendGet(demo, "/", nil).Body.String(), "need no credentials"); isMentioned != demo {
			t.Errorf("demo %t: mentioned: %t", demo, isMentioned)
		}
	}
}

func TestFieldLabelsMatchTheAcceptedCredentials(t *testing.T) {
	var accepted clients.Accepted
	handler := playground.Handler(playground.Gateway{Accepted: func() clients.Accepted { return accepted }})
	labels := regexp.MustCompile(`class="name">([^<]*)`)
	for current, expected := range map[clients.Accepted][]string{
		{}:                                    nil,
		{ProviderCredentials: true}:           {"Reason key", "TurnZero token"},
		{GatewayKeys: true}:                   {"Gateway key"},
		{OIDCTokens: true}:                    {"OIDC token"},
		{GatewayKeys: true, OIDCTokens: true}: {"Gateway key or OIDC token"},
		{GatewayKeys: true, ProviderCredentials: true}: {"Gateway key or Reason key", "TurnZero token"},
	} {
		accepted = current
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		var got []string
		for _, label := range labels.FindAllStringSubmatch(response.Body.String(), -1) {
			got = append(got, label[1])
		}
		if !slices.Equal(got, expected) {
			t.Errorf("%+v: fields %q, expected %q", current, got, expected)
		}
	}
}

func TestPolicyIsStrictAndHasANewNonceEachTime(t *testing.T) {
	policy := sendGet(false, "/", nil).Header().Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("policy is %q", policy)
	}
	if sendGet(false, "/", nil).Header().Get("Content-Security-Policy") == policy {
		t.Error("two pages have the same nonce")
	}
}

func TestAssetsAreCompressedAndRevalidated(t *testing.T) {
	const path = "/assets/third_party/graphiql.min.js"
	first := sendGet(false, path, http.Header{"Accept-Encoding": {"gzip"}})
	if encoding := first.Header().Get("Content-Encoding"); encoding != "gzip" {
		t.Errorf("Content-Encoding is %q", encoding)
	}
	if again := sendGet(false, path, http.Header{"If-None-Match": {first.Header().Get("ETag")}}); again.Code != http.StatusNotModified {
		t.Errorf("with its ETag: status %d", again.Code)
	}
}

func TestOtherPathsAreNotFound(t *testing.T) {
	for _, path := range []string{"/other", "/page.html", "/assets/", "/assets/third_party", "/assets/../page.html", "/assets/other.js"} {
		if response := sendGet(false, path, nil); response.Code != http.StatusNotFound {
			t.Errorf("%s: status %d", path, response.Code)
		}
	}
}
