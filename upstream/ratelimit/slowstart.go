package ratelimit

import "time"

const (
	// Every call of a replica's first burst may receive a 429, and other replicas may be sending theirs. So the congestion
	// window starts at initialWindow. The first earlyCallCount accepted calls each add earlyGrowth, and later ones add 1.
	initialWindow, earlyCallCount, earlyGrowth = 2, 2, 4
	// Calls that are more than burstGap apart are separate bursts, and are no evidence of the concurrency that the provider accepts.
	burstGap = time.Second
	// After a batch's first response, the dispatcher waits up to max(latency/settleDivisor, minSettleTime) for its 429s.
	// The latency is capped at burstGap, so that one slow target does not delay the calls for the others.
	settleDivisor, minSettleTime = 4, 10 * time.Millisecond
)

// slowStart limits the calls in flight until the provider has accepted more, as in TCP: 2, 10, 20, 40 and so on.
type slowStart struct {
	maxAcceptedConcurrency int // the highest burstAcceptedCount; a 429 reduces it to at most earlyCallCount
	burstAcceptedCount     int // the accepted calls in the current burst
	lastSentAt             time.Time
	// The dispatcher takes tokens only for PriorityList until pendingBatch has ended or batchDeadline has passed.
	pendingBatch  *tokenBatch
	batchDeadline time.Time
}

// tokenBatch is the tokens that were granted together. A burst's first successes may arrive
// before its 429s, so they enlarge the congestion window only when the whole batch has ended.
type tokenBatch struct {
	pendingCount  int // tokens that have not ended
	acceptedCount int
	wasThrottled  bool
}

// congestionWindow limits the calls in flight, except those at PriorityList.
func (s *slowStart) congestionWindow() int {
	earlyCount := min(s.maxAcceptedConcurrency, earlyCallCount)
	return initialWindow + earlyCount*earlyGrowth + (s.maxAcceptedConcurrency - earlyCount)
}

// recordSend records that calls are being sent. wasIdle means that no others are in flight.
func (s *slowStart) recordSend(now time.Time, wasIdle bool) {
	if wasIdle && now.Sub(s.lastSentAt) > burstGap {
		s.burstAcceptedCount = 0
	}
	s.lastSentAt = now
}

func (s *slowStart) addAcceptedCalls(count int) {
	s.burstAcceptedCount += count
	s.maxAcceptedConcurrency = max(s.maxAcceptedConcurrency, s.burstAcceptedCount)
}

// presumeAccepted counts calls that have had no response for burstGap as accepted, since a 429 would have arrived sooner.
func (s *slowStart) presumeAccepted(count int, now time.Time) {
	s.addAcceptedCalls(count)
	s.lastSentAt = now
}

// recordResponse records that one of batch's calls was accepted.
func (s *slowStart) recordResponse(batch *tokenBatch, now time.Time, latency time.Duration) {
	batch.acceptedCount++
	if batch.acceptedCount == 1 && batch.pendingCount > 1 {
		s.pendingBatch, s.batchDeadline = batch, now.Add(max(min(latency, burstGap)/settleDivisor, minSettleTime))
	}
}

// recordTokenEnd records that one of batch's tokens was consumed or returned.
func (s *slowStart) recordTokenEnd(batch *tokenBatch) {
	batch.pendingCount--
	if batch.wasThrottled {
		s.maxAcceptedConcurrency, s.burstAcceptedCount = min(s.maxAcceptedConcurrency, earlyCallCount), 0
	} else if batch.pendingCount == 0 {
		s.addAcceptedCalls(batch.acceptedCount)
	}
	if batch.pendingCount == 0 && s.pendingBatch == batch {
		s.pendingBatch, s.batchDeadline = nil, time.Time{}
	}
}
