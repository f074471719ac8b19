package reason

import (
	"net/url"
	"path"
	"strings"
	"testing"
)

// Even a server that decodes a path before it normalises it must find the slug in its own segment.
func FuzzSlugStaysInItsPathSegment(f *testing.F) {
	for _, seed := range []string{"linear", " é ", ".", "..", "..;x", "a/b", `a\b`, "%2e%2e", "a?b#c", "{reasonId}", "{orgId}", "a\r\nb", strings.Repeat("é", 121)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		slug, err := ParseSlug(text)
		if err != nil {
			return
		}
		expanded := SettingsPath("/v3/organizations/{orgId}/plugins/{slug}/reasons/{reasonId}").expand(slug, "id")
		sent, err := url.Parse("http://127.0.0.1" + strings.ReplaceAll(expanded, "{orgId}", "org"))
		if err != nil {
			t.Fatal(err)
		}
		if expected := "/v3/organizations/org/plugins/" + string(slug) + "/reasons/id"; path.Clean(sent.Path) != expected || strings.Count(expected, "/") != 7 || sent.RawQuery+sent.Fragment != "" {
			t.Errorf("%q goes to %v", text, sent)
		}
	})
}
