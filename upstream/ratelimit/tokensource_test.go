package ratelimit

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestIdleTokenSourceFreesItsLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var source tokenSource
		expectLogLengthAfter := func(delay time.Duration, expected int) {
			time.Sleep(delay)
			source.mu.Lock()
			defer source.mu.Unlock()
			if got := len(source.localStore.tokenLog); got != expected {
				t.Errorf("the log has %d tokens, expected %d", got, expected)
			}
		}
		source.takeTokens(TokenRequest{Count: 1000})
		expectLogLengthAfter(TokenLogRetention/2, 1000)
		source.takeTokens(TokenRequest{Count: 1})
		expectLogLengthAfter(TokenLogRetention-time.Second, 1001)
		expectLogLengthAfter(2*time.Second, 0)
	})
}
