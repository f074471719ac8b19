package shared

import (
	"strconv"
	"time"
)

// redisTime is a timestamp in microseconds on a partition's clock. That clock is the Redis server's, plus an offset
// that watermarks.lua increases whenever the sum would otherwise decrease, as it can after a failover.
// Replicas exchange only redisTime values and ages, so their own clocks need not agree.
type redisTime int64

func (t redisTime) String() string { return strconv.FormatInt(int64(t), 10) }

func (t redisTime) add(d time.Duration) redisTime { return t + redisTime(d.Microseconds()) }

func (t redisTime) sub(other redisTime) time.Duration {
	return time.Duration(t-other) * time.Microsecond
}

// parseNumber returns 0 for invalid text.
func parseNumber[T ~int64](text string) T {
	number, _ := strconv.ParseInt(text, 10, 64)
	return T(number)
}

// clockSample records that the partition's clock showed now at some local time between sentAt and receivedAt.
// A conversion therefore has a lower and an upper bound. Each caller uses the safe one: an
// entry's fetch time rounds down, and the time of an invalidation or the end of a cooldown rounds up.
type clockSample struct {
	now, offset        redisTime
	epoch              redisTime // when Redis created the current watermarks
	sentAt, receivedAt time.Time
}

func (s clockSample) isValid() bool { return s.epoch != 0 }

func (s clockSample) toEarliestRedisTime(t time.Time) redisTime {
	return s.now.add(t.Sub(s.receivedAt))
}

func (s clockSample) toEarliestLocalTime(t redisTime) time.Time { return s.sentAt.Add(t.sub(s.now)) }

func (s clockSample) toLatestLocalTime(t redisTime) time.Time { return s.receivedAt.Add(t.sub(s.now)) }

// getMaxDrift returns how far two working clocks can diverge during elapsed.
func getMaxDrift(elapsed time.Duration) time.Duration {
	return 10*time.Millisecond + elapsed.Abs()/1000
}

// getLowerBound returns the least that the partition's clock can show at t, unless the server's clock was set back.
func (s clockSample) getLowerBound(t time.Time) redisTime {
	if !s.isValid() {
		return 0
	}
	return max(s.now, s.toEarliestRedisTime(t).add(-getMaxDrift(t.Sub(s.receivedAt))))
}

// hasJumpedSince reports whether the server's clock was set back or forward between the two samples.
func (s clockSample) hasJumpedSince(earlier clockSample) bool {
	maxElapsed := s.receivedAt.Sub(earlier.sentAt)
	return earlier.isValid() && (s.offset != earlier.offset || s.now.sub(earlier.now) > maxElapsed+getMaxDrift(maxElapsed))
}
