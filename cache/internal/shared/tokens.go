package shared

import (
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"math"
	"strconv"
	"time"

	"switchboard/upstream/ratelimit"
)

// maxMicroseconds keeps a corrupt number from overflowing a time.Duration, even after another is added to it.
const maxMicroseconds = math.MaxInt64 / 2000

var estimateFormat = jsonv1.FormatDurationAsNano(true)

func (p *Partition) formatTokenKeys() []string {
	return []string{p.getSealer().formatKey(rateEstimateSuffix), p.getSealer().formatKey(tokenLogSuffix)}
}

// TakeTokens is ratelimit.TokenStore.TakeTokens. ok is false if Redis is unavailable, is full or holds a corrupt estimate.
func (p *Partition) TakeTokens(state State, request ratelimit.TokenRequest) (response ratelimit.TokenResponse, _ Update, ok bool) {
	estimate := request.Estimate
	estimateJSON, _ := json.Marshal(estimate, estimateFormat)
	reply, update := p.runScript(state, takeTokensScript, p.formatTokenKeys(),
		strconv.FormatUint(request.LimiterID, 36), strconv.Itoa(int(request.Priority)), strconv.Itoa(request.Count),
		formatMicroseconds(request.Interval), formatMicroseconds(request.Grace),
		string(estimateJSON), strconv.FormatInt(estimate.Version, 10), strconv.FormatFloat(estimate.Rate, 'f', -1, 64),
		formatMicroseconds(estimate.Used), formatMilliseconds(estimate.Retention()),
		formatMicroseconds(ratelimit.WaiterGracePeriod), strconv.Itoa(ratelimit.MaxLoggedTokens),
		formatMicroseconds(ratelimit.TokenLogRetention), formatMicroseconds(ratelimit.MaxYieldDelay))
	if reply == nil || !reply.isStored {
		return response, update, false
	}
	if newerEstimate := reply.values[4]; newerEstimate != "" {
		if json.Unmarshal([]byte(newerEstimate), &estimate, estimateFormat) != nil || !estimate.IsValid() || !estimate.Supersedes(request.Estimate) {
			return response, update, false
		}
	}
	estimate.Used = min(max(parseNumber[time.Duration](reply.values[3]), 0), maxMicroseconds) * time.Microsecond
	return ratelimit.TokenResponse{
		Count: int(parseNumber[int64](reply.values[0])), Wait: parseNumber[time.Duration](reply.values[1]) * time.Microsecond,
		FirstTokenTime: parseNumber[ratelimit.TokenTime](reply.values[2]), Estimate: estimate,
	}, update, true
}

// ReturnToken is ratelimit.TokenStore.ReturnToken.
func (p *Partition) ReturnToken(state State, token ratelimit.TokenTime) Update {
	_, update := p.runScript(state, removeTokenScript, p.formatTokenKeys(), redisTime(token).String(), "returned")
	return update
}

// RemoveThrottledToken is ratelimit.TokenStore.RemoveThrottledToken. remaining is empty if Redis did not reply.
func (p *Partition) RemoveThrottledToken(state State, token ratelimit.TokenTime) (remaining []ratelimit.TokenTime, _ Update) {
	reply, update := p.runScript(state, removeTokenScript, p.formatTokenKeys(), redisTime(token).String(), "throttled")
	if reply != nil {
		for _, value := range reply.values {
			remaining = append(remaining, parseNumber[ratelimit.TokenTime](value))
		}
	}
	return remaining, update
}
