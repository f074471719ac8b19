package ratelimit

import (
	"maps"
	"slices"
	"time"
)

const (
	// MaxLoggedTokens and TokenLogRetention bound the log of granted tokens, from which an estimate is derived.
	MaxLoggedTokens   = 8192
	TokenLogRetention = maxQuotaWindow
	// WaiterGracePeriod is how late a waiting Limiter may repeat its TokenRequest without losing its position.
	WaiterGracePeriod = 100 * time.Millisecond
	// MaxYieldDelay is the longest that a Limiter waits after those ahead of it are due to request a token. They may
	// no longer need it, or have a lower priority by then, and to wait a whole interval would waste that token.
	MaxYieldDelay = 20 * time.Millisecond
)

// TokenStore grants the tokens of one quota to all replicas, and holds their common RateEstimate.
// If ok is false, the store was unavailable.
type TokenStore interface {
	// TakeTokens grants the tokens that are due, unless another Limiter is waiting with a higher priority, or has waited
	// longer with the same. It stores the request's Estimate, unless the stored one supersedes that.
	TakeTokens(TokenRequest) (_ TokenResponse, ok bool)
	// ReturnToken cancels a token for which no call was sent. If it was the last one granted, the next is due immediately.
	ReturnToken(TokenTime)
	// RemoveThrottledToken removes a token whose call received a 429 from the log, and returns the log, oldest first.
	RemoveThrottledToken(TokenTime) (_ []TokenTime, ok bool)
}

// TokenRequest is the argument of TokenStore.TakeTokens.
type TokenRequest struct {
	LimiterID uint64 // random, and therefore unique over all replicas
	Priority  Priority
	Count     int           // the maximum number of tokens; with 0, only estimates are exchanged
	Interval  time.Duration // between tokens; 0 for no limit
	Grace     time.Duration // how late a token may be taken without delaying those after it
	Estimate  RateEstimate  // from which Interval was computed
}

// TokenResponse is the result of TokenStore.TakeTokens.
type TokenResponse struct {
	Count          int
	Wait           time.Duration // if Count is 0, the delay before the next TokenRequest
	FirstTokenTime TokenTime     // each further token is one microsecond later
	Estimate       RateEstimate  // the latest; if it supersedes the request's, Count is 0
}

// TokenTime is when a token was granted, in microseconds on its store's clock. It is unique, and identifies the token.
type TokenTime int64

func (t TokenTime) add(d time.Duration) TokenTime { return t + TokenTime(d.Microseconds()) }

func (t TokenTime) sub(other TokenTime) time.Duration {
	return time.Duration(t-other) * time.Microsecond
}

// LocalTokenStore is the algorithm of a TokenStore (GCRA with a waiting list) in memory, with no lock and no estimate.
// It is exported for a property test, which requires the same results from it as from the Redis scripts.
type LocalTokenStore struct {
	nextTokenAt TokenTime
	tokenLog    []TokenTime       // in ascending order
	waiters     map[uint64]waiter // by TokenRequest.LimiterID
}

// waiter is a Limiter that was told to wait. It expires WaiterGracePeriod after its next TokenRequest is due.
type waiter struct {
	priority                Priority
	waitingSince, expiresAt TokenTime
}

// TakeTokens is TokenStore.TakeTokens at the time now. The response has no Estimate.
func (s *LocalTokenStore) TakeTokens(request TokenRequest, now TokenTime) TokenResponse {
	count, wait := s.countDueTokens(request, now)
	if count == 0 {
		return TokenResponse{Wait: wait}
	}
	return TokenResponse{Count: count, FirstTokenTime: s.recordTokens(request, count, now)}
}

// countDueTokens returns how many tokens request may take. If that is 0, it registers a waiter and returns the time to wait.
func (s *LocalTokenStore) countDueTokens(request TokenRequest, now TokenTime) (count int, wait time.Duration) {
	if request.Count == 0 || request.Interval == 0 {
		return request.Count, 0
	}
	maps.DeleteFunc(s.waiters, func(_ uint64, w waiter) bool { return w.expiresAt < now })
	waitingSince := now
	if own, ok := s.waiters[request.LimiterID]; ok {
		waitingSince = own.waitingSince
		delete(s.waiters, request.LimiterID)
	}
	lateness := now.sub(s.nextTokenAt)
	wait = max(0, -lateness)
	for _, other := range s.waiters {
		if other.priority < request.Priority || other.priority == request.Priority && other.waitingSince < waitingSince {
			untilOtherIsDue := other.expiresAt.sub(now) - WaiterGracePeriod
			wait = max(wait, max(0, -lateness, untilOtherIsDue)+min(request.Interval, MaxYieldDelay))
		}
	}
	switch {
	case wait > 0:
		if s.waiters == nil {
			s.waiters = map[uint64]waiter{}
		}
		s.waiters[request.LimiterID] = waiter{request.Priority, waitingSince, now.add(wait + WaiterGracePeriod)}
		return 0, wait
	case lateness > request.Grace: // Idle time does not accumulate into a burst.
		return 1, 0
	}
	return min(request.Count, 1+int(lateness/request.Interval)), 0
}

// recordTokens advances nextTokenAt by count intervals, appends count tokens to the log, and returns the first one's time.
// It trims the log to MaxLoggedTokens and TokenLogRetention.
func (s *LocalTokenStore) recordTokens(request TokenRequest, count int, now TokenTime) (firstTime TokenTime) {
	if request.Interval > 0 {
		if lateness := now.sub(s.nextTokenAt); lateness < 0 || lateness > request.Grace {
			s.nextTokenAt = now
		}
		s.nextTokenAt = s.nextTokenAt.add(time.Duration(count) * request.Interval)
	}
	firstTime = now
	if len(s.tokenLog) > 0 {
		firstTime = max(now, s.tokenLog[len(s.tokenLog)-1]+1)
	}
	expiredCount, _ := slices.BinarySearch(s.tokenLog, now.add(-TokenLogRetention)+1)
	if s.tokenLog = s.tokenLog[expiredCount:]; len(s.tokenLog) == 0 {
		s.tokenLog = nil // This frees the array.
	}
	for i := range TokenTime(count) {
		s.tokenLog = append(s.tokenLog, firstTime+i)
	}
	s.tokenLog = s.tokenLog[max(0, len(s.tokenLog)-MaxLoggedTokens):]
	return firstTime
}

// ReturnToken is TokenStore.ReturnToken.
func (s *LocalTokenStore) ReturnToken(tokenTime TokenTime) {
	if len(s.tokenLog) > 0 && s.tokenLog[len(s.tokenLog)-1] == tokenTime {
		s.nextTokenAt = tokenTime
	}
	s.removeToken(tokenTime)
}

// RemoveThrottledToken is TokenStore.RemoveThrottledToken.
func (s *LocalTokenStore) RemoveThrottledToken(tokenTime TokenTime) []TokenTime {
	s.removeToken(tokenTime)
	return slices.Clone(s.tokenLog)
}

func (s *LocalTokenStore) removeToken(tokenTime TokenTime) {
	if i, found := slices.BinarySearch(s.tokenLog, tokenTime); found {
		s.tokenLog = slices.Delete(s.tokenLog, i, i+1)
	}
}
