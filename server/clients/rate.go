package clients

import (
	"math"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"switchboard/graph"
	"switchboard/internal/memcache"
)

const (
	minRate = 0.001
	maxRate = 1e9
)

// rateKey identifies a token bucket. Buckets belong to the Directory, so that a reload does not give every client a new burst.
type rateKey struct {
	client    string
	subject   string // of the OIDC token; empty for a gateway key
	perSecond float64
}

func (key rateKey) burst() int { return int(math.Ceil(key.perSecond)) }

// newLimiterCache evicts a limiter once it has been idle long enough to refill.
// Only authenticated callers get a limiter, so the cache needs no size limit.
func newLimiterCache() *memcache.Cache[rateKey, *rate.Limiter] {
	return memcache.New(memcache.Options[rateKey, *rate.Limiter]{
		ExtendOnRead: true,
		TTL: func(key rateKey, _ *rate.Limiter) time.Duration {
			return time.Minute + time.Duration(float64(time.Second)/key.perSecond)
		},
	})
}

// ChargeRate takes operationCount tokens from principal's rate limit, if it has one. A rejected request takes no tokens.
func (d *Directory) ChargeRate(principal *Principal, operationCount int) *graph.Error {
	key := principal.rateKey
	switch {
	case key.perSecond == 0:
		return nil
	case operationCount > key.burst():
		err := graph.Errorf(graph.CodeTooManyRequests,
			"The batch has %d operations, and this client's rate allows %d at once. Send smaller batches, or have the operator raise its rate in the clients file.", operationCount, key.burst())
		err.RetryAfter, err.Limit = 1, key.burst()
		return err
	}
	limiter := d.limiters.GetOrCreate(key, func() *rate.Limiter { return rate.NewLimiter(rate.Limit(key.perSecond), key.burst()) })
	now := d.now()
	if limiter.AllowN(now, operationCount) {
		return nil
	}
	seconds := max(1, int(math.Ceil((float64(operationCount)-limiter.TokensAt(now))/key.perSecond)))
	err := graph.Errorf(graph.CodeTooManyRequests,
		"This client exceeded its rate of %g operations per second. Retry in %d s, or have the operator raise its rate in the clients file.", key.perSecond, seconds)
	err.RetryAfter = seconds
	return err
}

func readRate(n node) float64 {
	const expected = "a number of operations per second, such as 20 or 0.5, from 0.001 to 1000000000; omit it for no limit"
	perSecond, err := strconv.ParseFloat(n.readString(expected), 64)
	if inRange := perSecond >= minRate && perSecond <= maxRate; err != nil || !inRange {
		n.recordError("must be %s", expected)
	}
	return perSecond
}
