package clients_test

import (
	"testing"
	"testing/synctest"
	"time"

	"switchboard/internal/testutil/oidctest"
	"switchboard/server/clients"
)

func TestAfterChangeWaitsForTheTokensNextCheck(t *testing.T) {
	s := newHarness(t, true, "{groups: staff}")
	newDirectory := func() *clients.Directory { return loadDirectory(t, true, s.hash, s.issuer.URL, "{groups: staff}") }
	issueToken := func(d time.Duration) string {
		return s.issuer.SignToken(oidctest.Claims{"groups": "staff", "exp": time.Now().Add(d).Unix()})
	}
	const never = 24 * time.Hour
	for _, c := range []struct {
		name      string
		directory *clients.Directory
		token     string
		expected  time.Duration
	}{
		{"no file", nil, "own-key", never},
		{"a key", newDirectory(), s.key, never},
		{"a token that expires", newDirectory(), issueToken(2 * time.Minute), 2 * time.Minute},
		{"a token whose signing key may be revoked", newDirectory(), issueToken(time.Hour), 5 * time.Minute},
	} {
		if c.directory != nil {
			c.directory.UseFakeClock()
		}
		principal, _ := c.directory.Authenticate(t.Context(), tokens{c.token})
		synctest.Test(t, func(t *testing.T) {
			start, called := time.Now(), make(chan struct{})
			stop := c.directory.AfterChange(principal, func() { close(called) })
			select {
			case <-called:
			case <-time.After(never):
			}
			if got := time.Since(start).Round(time.Minute); got != c.expected || stop() != (c.expected == never) {
				t.Errorf("%s: called after %v, expected %v", c.name, got, c.expected)
			}
		})
	}
}
