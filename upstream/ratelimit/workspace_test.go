package ratelimit

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestSharedEstimateAppliesOnlyToRecentlyThrottledCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := NewWorkspace(nil)
		slow, fast, unthrottled := new(Limiter), new(Limiter), new(Limiter)
		for i, limiter := range []*Limiter{slow, fast, unthrottled} {
			limiter.id = uint64(i)
			limiter.JoinWorkspace(w)
		}
		slow.ownSource.adoptEstimate(RateEstimate{Version: 1, Rate: 1, QuotaWindow: time.Second, SteadyWindows: initialSteadyWindows})
		fast.ownSource.adoptEstimate(RateEstimate{Version: 1, Rate: 9, QuotaWindow: time.Second, SteadyWindows: initialSteadyWindows})
		slow.detectSharedQuota(0)
		fast.detectSharedQuota(0)
		usesSharedSource := func(l *Limiter) bool { return l.selectTokenSource() == &w.source }
		if !usesSharedSource(slow) || !usesSharedSource(fast) || usesSharedSource(unthrottled) {
			t.Errorf("uses the shared source: slow %t, fast %t, unthrottled %t", usesSharedSource(slow), usesSharedSource(fast), usesSharedSource(unthrottled))
		}
		for range 20 {
			time.Sleep(time.Minute)
			w.source.takeTokens(TokenRequest{Count: 1})
		}
		if usesSharedSource(slow) {
			t.Error("a credential with no recent estimate still uses the shared source")
		}
	})
}
