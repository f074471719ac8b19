package ratelimit

import (
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// timerGrace is how late a timer may fire without lowering the rate.
	timerGrace = 5 * time.Millisecond
	// A local token log with at most smallLogLength entries is too small to need a timer that frees it.
	smallLogLength = 32
	// tokenLifetime is how long an unused token may be reassigned. A later call would be too close to the next token's.
	tokenLifetime = 50 * time.Millisecond
	// maxReordering is the time by which calls may overtake each other on the network.
	maxReordering = 20 * time.Millisecond
)

// tokenSource spaces the calls that count against one quota, at the rate of its estimate.
// It takes tokens from sharedStore, or from localStore while sharedStore is unavailable.
type tokenSource struct {
	maxRate     float64    // Limits.Rate
	sharedStore TokenStore // may be nil

	mu            sync.Mutex
	estimate      RateEstimate
	lastUsedAt    time.Time
	localStore    LocalTokenStore // also logs the tokens from sharedStore, so that it can take over at any time
	localEpoch    time.Time       // the origin of localStore's TokenTimes, which therefore follow the monotonic clock
	roundTripTime time.Duration   // of the latest call to sharedStore
	cleanupTimer  *time.Timer     // runs freeIdleLog; set while localStore's log is longer than smallLogLength
}

// token is permission to send one call.
type token struct {
	source     *tokenSource
	expiresAt  time.Time
	localTime  TokenTime    // identifies the token in source.localStore
	sharedTime TokenTime    // identifies it in source.sharedStore; 0 if it was granted locally
	estimate   RateEstimate // under which it was granted
	batch      *tokenBatch
}

// getEstimate returns the current estimate, after discarding one that has been idle for longer than its Retention.
func (s *tokenSource) getEstimate() RateEstimate {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.lastUsedAt) > s.estimate.Retention() {
		s.estimate = RateEstimate{}
	}
	return s.estimate
}

// getRateLimit returns the lower of s.maxRate and the rate that estimate allows. It may be +Inf.
func (s *tokenSource) getRateLimit(estimate RateEstimate) float64 {
	if s.maxRate > 0 {
		return min(estimate.allowedRate(), s.maxRate)
	}
	return estimate.allowedRate()
}

// takeTokens returns up to request.Count tokens, or none and the time to wait.
// request.Interval is the recovery's interval, which applies only while the estimate sets no limit.
func (s *tokenSource) takeTokens(request TokenRequest) (tokens []*token, wait time.Duration) {
	request.Estimate = s.getEstimate()
	if !math.IsInf(request.Estimate.allowedRate(), 1) {
		request.Interval = 0
	}
	request.Interval = max(request.Interval, time.Duration(float64(time.Second)/s.getRateLimit(request.Estimate)))
	s.mu.Lock()
	request.Grace = timerGrace + s.roundTripTime
	s.mu.Unlock()
	var response TokenResponse
	startedAt, isShared := time.Now(), false
	if s.sharedStore != nil {
		response, isShared = s.sharedStore.TakeTokens(request)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.roundTripTime, s.lastUsedAt = now.Sub(startedAt), now
	if s.localEpoch.IsZero() {
		s.localEpoch = now
	}
	next := token{source: s, expiresAt: now.Add(tokenLifetime + 2*s.roundTripTime)}
	switch localNow := TokenTime(now.Sub(s.localEpoch).Microseconds()); {
	case !isShared:
		response = s.localStore.TakeTokens(request, localNow)
		next.localTime, response.Estimate = response.FirstTokenTime, s.estimate
		response.Estimate.Used += time.Duration(response.Count) * request.Interval
	case response.Count > 0:
		next.localTime, next.sharedTime = s.localStore.recordTokens(request, response.Count, localNow), response.FirstTokenTime
	}
	if !s.estimate.Supersedes(response.Estimate) {
		s.estimate = response.Estimate
	}
	if response.Count == 0 {
		return nil, response.Wait - s.roundTripTime/2 // Part of the wait elapsed while the response was in transit.
	}
	next.estimate, next.batch = response.Estimate, &tokenBatch{pendingCount: response.Count}
	for range response.Count {
		tokens = append(tokens, new(next))
		next.localTime++ // See TokenResponse.FirstTokenTime.
		if isShared {
			next.sharedTime++
		}
	}
	if len(s.localStore.tokenLog) > smallLogLength && s.cleanupTimer == nil {
		s.cleanupTimer = time.AfterFunc(TokenLogRetention, s.freeIdleLog)
	}
	return tokens, 0
}

// freeIdleLog frees the local token log after TokenLogRetention with no use.
// A Limiter is retained long after its last call, and no memory budget includes the log.
func (s *tokenSource) freeIdleLog() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if remaining := TokenLogRetention - time.Since(s.lastUsedAt); remaining > 0 {
		s.cleanupTimer.Reset(remaining)
		return
	}
	s.localStore.tokenLog, s.cleanupTimer = nil, nil
}

// returnToSource cancels a token for which no call was sent.
func (t *token) returnToSource() {
	s := t.source
	s.mu.Lock()
	s.localStore.ReturnToken(t.localTime)
	s.mu.Unlock()
	if t.sharedTime != 0 {
		s.sharedStore.ReturnToken(t.sharedTime)
	}
}

// updateEstimateAfter429 removes t, whose call received a 429, from the token log, and derives a new estimate from
// the remaining tokens. It uses the log of all replicas if that is available. The arguments are those of deriveNext.
func (t *token) updateEstimateAfter429(sinceCooldown, cooldown time.Duration) {
	s := t.source
	s.mu.Lock()
	rejectedTime, tokenLog := t.localTime, s.localStore.RemoveThrottledToken(t.localTime)
	s.mu.Unlock()
	if t.sharedTime != 0 {
		if sharedLog, ok := s.sharedStore.RemoveThrottledToken(t.sharedTime); ok {
			rejectedTime, tokenLog = t.sharedTime, sharedLog
		}
	}
	var acceptedAges []time.Duration
	for _, tokenTime := range slices.Backward(tokenLog) {
		if age := rejectedTime.sub(tokenTime); age > -maxReordering && age <= TokenLogRetention {
			acceptedAges = append(acceptedAges, age)
		}
	}
	s.adoptEstimate(t.estimate.deriveNext(acceptedAges, sinceCooldown, cooldown))
}

// syncEstimate adopts a newer estimate that another replica has stored.
func (s *tokenSource) syncEstimate() {
	if s.sharedStore == nil {
		return
	}
	if response, ok := s.sharedStore.TakeTokens(TokenRequest{Estimate: s.getEstimate()}); ok {
		s.adoptEstimate(response.Estimate)
	}
}

// adoptEstimate stores estimate locally and in sharedStore, if it supersedes the current one.
func (s *tokenSource) adoptEstimate(estimate RateEstimate) {
	s.mu.Lock()
	isNewer := estimate.Supersedes(s.estimate)
	if isNewer {
		s.estimate, s.lastUsedAt = estimate, time.Now()
	}
	s.mu.Unlock()
	if isNewer && s.sharedStore != nil {
		s.sharedStore.TakeTokens(TokenRequest{Estimate: estimate}) // With a Count of 0, this only writes the estimate.
	}
}
