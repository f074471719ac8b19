package simulator

import (
	"cmp"
	"time"

	"golang.org/x/time/rate"
)

// QuotaKind is a way to count calls against a quota.
type QuotaKind string

// The kinds of quota. A window starts with the first call after the last one ended.
const (
	BySecond    QuotaKind = "second" // windows of a second
	ByMinute    QuotaKind = "minute" // windows of a minute, each with 60 seconds' worth of calls
	TokenBucket QuotaKind = "bucket"
)

// meter counts the calls that share one quota.
type quotaCounter struct {
	windowEnd time.Time
	callCount int
	bucket    *rate.Limiter
}

// SetQuota changes how many calls a second are allowed; 0 is no limit.
func (s *Simulator) SetQuota(callsPerSecond int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.config.Quota = callsPerSecond
}

// SetRetryAfter sets the Retry-After of every 429 to text, or omits the header if text is empty. The default is the time
// until the quota allows a call, in whole seconds.
func (s *Simulator) SetRetryAfter(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retryAfter = &text
}

// chargeQuota counts c against its quota. If that is exhausted, it returns the time until it allows a call. It requires
// s.mu.
func (s *Simulator) chargeQuota(c call) (wait time.Duration) {
	if s.config.Quota == 0 {
		return 0
	}
	m := &s.getUsage(c.credential).quota
	if org := c.caller.org.id; s.config.QuotaPerWorkspace && org != "" {
		m = s.workspaceQuotas[org]
	}
	switch s.config.QuotaKind {
	case TokenBucket:
		return m.takeToken(rate.Limit(s.config.Quota), cmp.Or(s.config.QuotaBurst, s.config.Quota))
	case ByMinute:
		return m.countCall(60*s.config.Quota, time.Minute)
	default:
		return m.countCall(s.config.Quota, time.Second)
	}
}

func (m *quotaCounter) countCall(limit int, window time.Duration) (wait time.Duration) {
	now := time.Now()
	if !now.Before(m.windowEnd) {
		m.windowEnd, m.callCount = now.Add(window), 0
	}
	if m.callCount++; m.callCount > limit {
		return m.windowEnd.Sub(now)
	}
	return 0
}

func (m *quotaCounter) takeToken(refill rate.Limit, size int) (wait time.Duration) {
	if m.bucket == nil || m.bucket.Limit() != refill {
		m.bucket = rate.NewLimiter(refill, size)
	}
	token := m.bucket.Reserve()
	if wait = token.Delay(); wait > 0 {
		token.Cancel()
	}
	return wait
}
