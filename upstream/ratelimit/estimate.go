package ratelimit

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// One 429 does not establish a quota: another program on the same credential, or a fault at the provider, causes one too. So
// after a cooldown, a Limiter with no estimate recovers at an exponentially rising rate. A real quota ends the recovery with
// another 429, and the spacing of the calls keeps the number of rejected ones small.
const (
	// The rate starts at initialRecoveryRate calls per second, doubles every recoveryDoublingTime, and is unlimited after recoveryDuration.
	initialRecoveryRate  = 10
	recoveryDoublingTime = 500 * time.Millisecond
	recoveryDuration     = 3 * time.Second
	// A large quota outlasts the recovery. So a 429 also counts if it follows the recovery by at most maxCooldownMultiple
	// times its own cooldown, and the traffic until then averaged at least initialRecoveryRate.
	maxCooldownMultiple = 4
	// One such 429 is enough to estimate a rate, unless it has a long cooldown and follows fewer than
	// minSampleSize accepted calls. That would give a very low rate on little evidence, so it takes minRepeatCount in a row.
	minSampleSize, minRepeatCount = 12, 3
)

const (
	// headroom keeps the rate far enough below the quota to absorb network jitter.
	headroom = 0.975
	// minRate, in calls per second, bounds the wait of the first request in the queue. Cooldowns enforce a lower quota.
	minRate = 0.25
	// The steady phase lasts initialSteadyWindows, and grows by steadyWindowsGrowth each time that a probe confirms the rate.
	initialSteadyWindows, steadyWindowsGrowth, maxSteadyWindows = 4, 3, 20
	// A new rate confirms the previous one if their ratio is below confirmationRatio.
	confirmationRatio = 1.5
	// Each steady phase after the first lasts at least minSteadyCalls, so that 429s are rare under a low quota too.
	minSteadyCalls = 12
	// A rate is confirmed after it has been used for 1.5 quota windows, and at least minConfirmationTime.
	minConfirmationTime = 3 * time.Second
	// A probe multiplies the rate by 2^(probeSteepness × windows²): 1.03 after one window, 1.12 after two, and 2 after five.
	probeSteepness = 0.04
	// When a probe's multiplier reaches maxProbeGrowth, there is no quota, and the rate is unlimited.
	maxProbeGrowth = 64
	// A 429 in the steady phase reduces the rate by initialDecrease, and each consecutive one by decreaseGrowth times as much.
	initialDecrease, decreaseGrowth, maxDecrease = 0.03, 3, 0.5
	// maxQuotaWindow is the longest quota window that is estimated.
	maxQuotaWindow = time.Minute
	// retryAfterResolution is how much Retry-After, which is in whole seconds, may overstate a wait.
	retryAfterResolution = time.Second
)

// RateEstimate is the estimate of a provider's unpublished quota, derived from 429s. A Rate of 0 means no limit.
//
// As in TCP CUBIC, a steady phase just below the last accepted rate is followed by a probe that rises slowly at first:
//
//	rate │ recovery         ╱429                        ╱429
//	     │ ╱429  ________╱ │ ________________________╱ │ ______
//	     └────── steady, probe ── steady (longer), probe ──────── Used
//
// The horizontal axis is Used, which advances only as tokens are taken. Idle time therefore never raises the rate,
// and replicas can share an estimate without a common clock.
type RateEstimate struct {
	Version        int64         `json:"version"`          // incremented by deriveNext
	Rate           float64       `json:"rate"`             // calls per second in the steady phase
	QuotaWindow    time.Duration `json:"window"`           // the period over which the provider appears to count calls
	SteadyWindows  float64       `json:"steadyWindows"`    // the length of the steady phase, in quota windows
	DecreaseFactor float64       `json:"decreaseFactor"`   // the fraction by which a 429 in the previous steady phase reduced the rate, or 0
	FromBurst      bool          `json:"fromBurst"`        // Rate was measured on a burst, which a token bucket accepts far above its refill rate
	RepeatCount    uint          `json:"repeats,omitzero"` // the result of countRepeats, while Rate is 0
	Used           time.Duration `json:"-"`                // the sum of the intervals of the tokens taken under this estimate
}

// Supersedes reports whether e has a later Version than other, or the same Version and a lower Rate.
func (e RateEstimate) Supersedes(other RateEstimate) bool {
	return e.Version > other.Version || e.Version == other.Version && e.Rate < other.Rate
}

// IsValid reports whether e is within the bounds that deriveNext keeps. It is for values that were read from Redis.
func (e RateEstimate) IsValid() bool {
	return e.Rate == 0 || e.Rate >= minRate && e.QuotaWindow >= time.Second && e.SteadyWindows > 0
}

// Retention is how long e is kept with no call: from 4 to 20 minutes, depending on how often it has been confirmed.
func (e RateEstimate) Retention() time.Duration {
	return time.Duration(clamp(e.SteadyWindows, initialSteadyWindows, maxSteadyWindows)) * time.Minute
}

// confirmedRate is a lower bound on the quota. It is below a new Rate, which a token bucket may accept only temporarily.
func (e RateEstimate) confirmedRate() float64 {
	switch {
	case e.Used >= max(minConfirmationTime, e.QuotaWindow*3/2):
		return e.Rate
	case e.FromBurst:
		return 0
	}
	return e.Rate / confirmationRatio
}

// allowedRate is the calls per second that e allows now. It may be +Inf.
func (e RateEstimate) allowedRate() float64 { return e.getAllowedRateAt(e.Used) }

func (e RateEstimate) getAllowedRateAt(used time.Duration) float64 {
	if e.Rate == 0 {
		return math.Inf(1)
	}
	window := e.QuotaWindow
	if e.FromBurst { // Two unrelated 429s can produce such an estimate, so it is tested within seconds, whatever its window.
		window = time.Second
	}
	probeWindows := max(0, used.Seconds()/window.Seconds()-e.SteadyWindows)
	if growth := math.Exp2(probeSteepness * probeWindows * probeWindows); growth < maxProbeGrowth {
		return e.Rate * growth
	}
	return math.Inf(1)
}

// deriveNext returns the estimate that replaces e after a call that was sent under e received a 429 with this cooldown.
// acceptedAges are the ages of the recent accepted calls when that call was sent, in ascending order.
// sinceCooldown is the age, at the same moment, of the end of the previous 429's cooldown.
func (e RateEstimate) deriveNext(acceptedAges []time.Duration, sinceCooldown, cooldown time.Duration) RateEstimate {
	next := RateEstimate{Version: e.Version + 1, QuotaWindow: max(e.QuotaWindow, time.Second), SteadyWindows: initialSteadyWindows}
	allowedRate := e.allowedRate()
	wasUnlimited := math.IsInf(allowedRate, 1)
	hasLongWindow := cooldown > 2*retryAfterResolution // The provider counts calls over more than a second.
	countSinceCooldown, _ := slices.BinarySearch(acceptedAges, min(sinceCooldown, TokenLogRetention)+maxReordering)

	// Select the accepted calls that are evidence of the quota.
	var agesBeforeCooldown []time.Duration
	if wasUnlimited {
		repeatCount := countRepeats(e.RepeatCount, countSinceCooldown, sinceCooldown, cooldown)
		isWeakEvidence := hasLongWindow && countSinceCooldown < minSampleSize && repeatCount < minRepeatCount
		if repeatCount == 0 || countSinceCooldown == 0 || isWeakEvidence {
			// The new Version supersedes a rate that a concurrent 429 derived from calls which were then rejected too.
			return RateEstimate{Version: next.Version, RepeatCount: repeatCount}
		}
		acceptedAges, agesBeforeCooldown = acceptedAges[:countSinceCooldown], acceptedAges[countSinceCooldown:]
	}
	if countUnderEstimate, _ := slices.BinarySearch(acceptedAges, e.Used); e.FromBurst && allowedRate == e.Rate && countUnderEstimate > 0 {
		acceptedAges = acceptedAges[:countUnderEstimate] // The earlier burst has already caused one overestimate.
	}

	// Compute an upper bound on the quota, and the quota's window.
	peakRate, peakInterval := findPeakRate(acceptedAges, cooldown-retryAfterResolution)
	switch {
	case cooldown > 2*maxQuotaWindow: // This is a ban or a daily limit, which implies no rate.
		return RateEstimate{Version: next.Version}
	case peakRate == 0, countSinceCooldown == 0 && e.DecreaseFactor*decreaseGrowth > maxDecrease:
		// Another consumer is using the quota. The first few decreases let a Workspace detect that; more would only slow the recovery.
		return e
	case hasLongWindow:
		next.QuotaWindow = clamp(peakInterval, next.QuotaWindow, maxQuotaWindow)
	}

	// Compute the new rate, according to the phase in which the 429 occurred.
	var rate float64
	switch {
	case wasUnlimited:
		// The only evidence is the bursts before the last two 429s. The later one may span
		// two of the provider's windows, so the earlier is the better estimate if they roughly agree.
		if earlierRate := getLatestRate(agesBeforeCooldown, next.QuotaWindow); earlierRate <= peakRate && peakRate < earlierRate*confirmationRatio {
			peakRate, next.SteadyWindows = earlierRate, initialSteadyWindows*steadyWindowsGrowth
		}
		next.Rate, next.FromBurst = max(headroom*peakRate, minRate), true
		return next
	case allowedRate > e.Rate:
		// The probe exceeded the quota. Both e.Rate and the rate accepted in the last window are still safe.
		countInWindow, _ := slices.BinarySearch(acceptedAges, next.QuotaWindow)
		acceptedRate := min(float64(countInWindow)/next.QuotaWindow.Seconds(), e.getAllowedRateAt(e.Used-e.QuotaWindow))
		rate = max(e.Rate, headroom*acceptedRate)
		if rate < e.Rate*confirmationRatio {
			next.SteadyWindows = min(e.SteadyWindows*steadyWindowsGrowth, maxSteadyWindows)
		}
	default:
		// The steady rate exceeded the quota. A token bucket accepts that until it is empty,
		// and its refill rate is then the average from the end of one cooldown to the end of the next.
		sustainedRate := e.Rate * e.Used.Seconds() / (e.Used + cooldown).Seconds()
		next.DecreaseFactor = clamp(e.DecreaseFactor*decreaseGrowth, initialDecrease, maxDecrease)
		rate = max(headroom*sustainedRate, e.Rate*(1-next.DecreaseFactor))
		if rate > e.Rate/confirmationRatio {
			next.SteadyWindows = e.SteadyWindows
		}
		if !e.FromBurst && e.DecreaseFactor == 0 {
			peakRate = math.Inf(1) // Another consumer may have caused this one 429, so peakRate is no bound.
		}
	}
	next.Rate = max(min(rate, headroom*peakRate), minRate)
	next.SteadyWindows = max(next.SteadyWindows, minSteadyCalls/(next.Rate*next.QuotaWindow.Seconds()))
	return next
}

// getRecoveryInterval returns the interval between tokens at sinceCooldown after the end of a 429's cooldown, or 0 for no limit.
func getRecoveryInterval(sinceCooldown time.Duration) time.Duration {
	if sinceCooldown >= recoveryDuration {
		return 0
	}
	doublings := max(sinceCooldown, 0).Seconds() / recoveryDoublingTime.Seconds()
	return time.Duration(float64(time.Second) / (initialRecoveryRate * math.Exp2(doublings)))
}

// countRepeats returns the number of consecutive recoveries that have ended in a 429, given the previous count and a new 429
// with this cooldown. Its call was sent sinceCooldown after the previous cooldown ended, and acceptedCount calls were accepted in between.
func countRepeats(previousCount uint, acceptedCount int, sinceCooldown, cooldown time.Duration) uint {
	isHeavyTraffic := float64(acceptedCount) >= initialRecoveryRate*sinceCooldown.Seconds()
	switch {
	case sinceCooldown < recoveryDuration && acceptedCount == 0: // With no accepted call, there is no rate to measure.
		return previousCount
	case sinceCooldown < recoveryDuration, isHeavyTraffic && sinceCooldown < recoveryDuration+maxCooldownMultiple*cooldown:
		return previousCount + 1
	}
	return 0
}

// findPeakRate returns the highest rate of accepted calls over any interval of at least a second that ends at the quota's
// reset, and that interval. The provider's own window is one of these intervals, so its quota is no higher.
func findPeakRate(acceptedAges []time.Duration, untilReset time.Duration) (peakRate float64, peakInterval time.Duration) {
	for i, age := range acceptedAges {
		interval := max(time.Second, age+max(0, untilReset))
		if rate := float64(i+1) / interval.Seconds(); rate > peakRate {
			peakRate, peakInterval = rate, interval
		}
	}
	return peakRate, peakInterval
}

// getLatestRate returns the calls per second in the window that ends at the latest of acceptedAges, or 0 if that is empty.
func getLatestRate(acceptedAges []time.Duration, window time.Duration) float64 {
	if len(acceptedAges) == 0 {
		return 0
	}
	count, _ := slices.BinarySearch(acceptedAges, acceptedAges[0]+window)
	return float64(count) / window.Seconds()
}

func clamp[T cmp.Ordered](value, lowest, highest T) T { return min(max(value, lowest), highest) }
