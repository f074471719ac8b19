package simulator

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestKindsOfQuota(t *testing.T) {
	for name, c := range map[string]struct {
		config         Config
		priorCallCount int // by key a, beforehand
		// A letter is a call with that key, and a dot half a second. A response is + or its Retry-After.
		calls, expected string
	}{
		"second":    {Config{Quota: 2}, 0, "a a a b . a . a", "+ + 1 + 1 +"},
		"minute":    {Config{Quota: 2, QuotaKind: ByMinute}, 119, "a a b . . . a", "+ 60 + 59"},
		"bucket":    {Config{Quota: 2, QuotaKind: TokenBucket, QuotaBurst: 3}, 2, "a a b . a a", "+ 1 + + 1"},
		"workspace": {Config{Quota: 2, QuotaPerWorkspace: true}, 0, "a b c . . c", "+ + 1 +"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := New(c.config)
				var got []string
				for step := range strings.FieldsSeq(strings.Repeat("a ", c.priorCallCount) + c.calls) {
					if step == "." {
						time.Sleep(time.Second / 2)
						continue
					}
					request, result := httptest.NewRequest(http.MethodGet, "/v3/self", nil), httptest.NewRecorder()
					request.Header.Set("Authorization", "Bearer "+ReasonKey(step))
					s.ServeHTTP(result, request)
					got = append(got, cmp.Or(result.Header().Get("Retry-After"), "+"))
				}
				if got := strings.Join(got[c.priorCallCount:], " "); got != c.expected {
					t.Errorf("got %q, expected %q", got, c.expected)
				}
			})
		})
	}
}
