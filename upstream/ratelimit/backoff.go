package ratelimit

import (
	"math"
	"time"

	"switchboard/internal/times"
	"switchboard/upstream/apierror"
)

const (
	// A 429 with no usable Retry-After starts a cooldown of defaultCooldown, which doubles for each consecutive one.
	defaultCooldown      = time.Second
	maxCooldownDoublings = 5
	// outageFailureCount consecutive Unavailable failures are an outage, in which retries would only add load.
	outageFailureCount = 8
	// For outageErrorPeriod after a 5xx's cooldown, a delayed request reports Unavailable instead of Throttled.
	outageErrorPeriod = time.Minute
	// Each accepted call moves Limiter.latency by 1/latencyWeight of the difference.
	latencyWeight = 8
)

// BackoffState holds the times that block all of a credential's calls.
// Each only moves forward, so replicas can merge their states in any order.
type BackoffState struct {
	CooldownUntil    time.Time // the end of the latest cooldown, from a 429 or a 5xx
	UnavailableUntil time.Time // the end of the latest cooldown from a 5xx
	UnauthorizedAt   time.Time // the time of the latest 401
}

// RecordResult consumes r's token, and updates the Limiter from the call's failure, which is nil for a success.
// It returns failure or, if that starts a cooldown, a new error whose RetryAt is the cooldown's end, even if Retry-After was missing.
// "What a 429 does" in the package comment describes the effect on other replicas.
func (r *QueuedRequest) RecordResult(sentAt time.Time, failure *apierror.Error) *apierror.Error {
	l := r.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	now, oldBackoff, t := time.Now(), l.backoff, r.token
	var cooldown time.Duration
	switch {
	case failure != nil && failure.IsCooldown():
		cooldown = l.startCooldown(now, sentAt, failure)
		t.batch.wasThrottled = true
	case failure != nil && failure.Kind == apierror.Unauthorized:
		l.mergeBackoff(BackoffState{UnauthorizedAt: now})
	case failure != nil && failure.Kind == apierror.Unavailable:
		l.failureCount++
	default:
		l.recordAcceptedCall(t.batch, now, sentAt)
	}
	r.setToken(nil)
	r.wasThrottled = cooldown > 0
	l.releaseSlot(t)
	l.wakeDispatcher()

	if newBackoff := l.backoff; newBackoff != oldBackoff && l.coordinator != nil {
		l.runUnlocked(func() { l.coordinator.PublishBackoff(newBackoff) })
	}
	if cooldown == 0 {
		return failure
	}
	if failure.Kind == apierror.Throttled {
		sinceCooldown := r.sinceCooldown
		l.runUnlocked(func() { t.updateEstimateAfter429(sinceCooldown, cooldown) })
	}
	return &apierror.Error{Kind: failure.Kind, Cause: failure.Cause, RetryAt: l.backoff.CooldownUntil}
}

// startCooldown blocks calls until failure.RetryAt or, if that is zero, for an exponential backoff. It returns the duration.
func (l *Limiter) startCooldown(now, sentAt time.Time, failure *apierror.Error) time.Duration {
	// A call that was already in flight at the last backoff does not double it again.
	if !sentAt.Before(l.lastBackoffAt) {
		l.lastBackoffAt = now
		l.backoffCount++
	}
	cooldown := max(failure.RetryAt.Sub(now), time.Nanosecond)
	if failure.RetryAt.IsZero() {
		cooldown = defaultCooldown << clamp(l.backoffCount-1, 0, maxCooldownDoublings)
	}
	state := BackoffState{CooldownUntil: now.Add(cooldown)}
	if failure.Kind == apierror.Unavailable {
		state.UnavailableUntil = state.CooldownUntil
	}
	l.mergeBackoff(state)
	return cooldown
}

// recordAcceptedCall records a response which shows that the provider is up and within its quota. That includes a 403 or 404.
func (l *Limiter) recordAcceptedCall(batch *tokenBatch, now, sentAt time.Time) {
	l.failureCount = 0
	if sentAt.After(l.lastBackoffAt) {
		l.backoffCount = 0
	}
	weight := min(latencyWeight, 1+l.slowStart.maxAcceptedConcurrency) // The first samples count for more, as there is no average yet.
	l.latency += (now.Sub(sentAt) - l.latency) / time.Duration(weight)
	l.slowStart.recordResponse(batch, now, l.latency)
}

// InOutage reports whether the credential's last outageFailureCount calls failed as Unavailable.
func (r *QueuedRequest) InOutage() bool {
	r.limiter.mu.Lock()
	defer r.limiter.mu.Unlock()
	return r.limiter.failureCount >= outageFailureCount
}

// BackoffState returns the current state. Its times may be in the past.
func (l *Limiter) BackoffState() BackoffState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.backoff
}

// MergeBackoff advances each time in l's BackoffState to that of another replica, if that is later.
func (l *Limiter) MergeBackoff(other BackoffState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mergeBackoff(other)
}

func (l *Limiter) mergeBackoff(other BackoffState) {
	oldBackoff := l.backoff
	l.backoff.CooldownUntil = times.Latest(other.CooldownUntil, l.backoff.CooldownUntil)
	l.backoff.UnavailableUntil = times.Latest(other.UnavailableUntil, l.backoff.UnavailableUntil)
	l.backoff.UnauthorizedAt = times.Latest(other.UnauthorizedAt, l.backoff.UnauthorizedAt)
	if l.backoff != oldBackoff {
		l.wakeDispatcher()
	}
}

// BlockingError returns the reason that no call may be sent now, or nil.
func (l *Limiter) BlockingError() *apierror.Error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.getBlockingError(time.Now())
}

// AuthError returns BlockingError if its cause is a 401, and otherwise nil.
func (l *Limiter) AuthError() *apierror.Error {
	if err := l.BlockingError(); err == apierror.ErrUnauthorized {
		return err
	}
	return nil
}

// CooldownError returns BlockingError if its cause is a cooldown, which ends at its RetryAt, and otherwise nil.
func (l *Limiter) CooldownError() *apierror.Error {
	if err := l.BlockingError(); err != apierror.ErrUnauthorized {
		return err
	}
	return nil
}

func (l *Limiter) getBlockingError(now time.Time) *apierror.Error {
	switch {
	case now.Sub(l.backoff.UnauthorizedAt) < l.limits.NegativeTTL:
		return apierror.ErrUnauthorized
	case now.Before(l.backoff.CooldownUntil):
		return l.backoff.newCooldownError(l.backoff.CooldownUntil)
	}
	return nil
}

// newCooldownError returns the error for a call that cannot be sent before retryAt.
// Its Kind is Unavailable if the latest cooldown is recent and came from a 5xx, and otherwise Throttled.
func (s BackoffState) newCooldownError(retryAt time.Time) *apierror.Error {
	if s.UnavailableUntil.Before(s.CooldownUntil) || time.Since(s.UnavailableUntil) > outageErrorPeriod {
		return apierror.NewThrottled(retryAt)
	}
	return &apierror.Error{Kind: apierror.Unavailable, Cause: "is unavailable: it returned 5xx with Retry-After", RetryAt: retryAt}
}

// getTimeSinceRateLimit returns how long before now the latest cooldown ended.
// If there was none, or it came from a 5xx, the result is the maximum duration.
func (s BackoffState) getTimeSinceRateLimit(now time.Time) time.Duration {
	if !s.UnavailableUntil.Before(s.CooldownUntil) {
		return math.MaxInt64
	}
	return now.Sub(s.CooldownUntil)
}
