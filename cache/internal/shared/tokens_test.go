package shared

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"switchboard/internal/testutil/redistest"
	"switchboard/telemetry"
	"switchboard/upstream/ratelimit"
)

var verified = State{Trust: Verified, WatermarkTTL: time.Minute}

// newReplicas returns one credential's Partition on each of two connections.
func newReplicas(t *testing.T, url string) (replicas [2]*Partition) {
	for i := range replicas {
		client := must(Open(url, 10*time.Second, telemetry.NewMetrics()))
		t.Cleanup(client.Close)
		replicas[i] = client.NewPartition("provider", "key")
	}
	return replicas
}

func TestReplicasGetTokensByPriorityAndThenByWaitTime(t *testing.T) {
	redis := redistest.StartMini(t)
	replicas := newReplicas(t, redis.URL())
	takeTokens := func(replica int, priority ratelimit.Priority, expected int) ratelimit.TokenResponse {
		t.Helper()
		response, _, ok := replicas[replica].TakeTokens(verified, ratelimit.TokenRequest{LimiterID: uint64(replica), Priority: priority, Count: 5, Interval: time.Hour})
		if !ok || response.Count != expected || (response.Wait > 0) != (expected == 0) {
			t.Fatalf("got %+v and %t, expected %d tokens", response, ok, expected)
		}
		return response
	}
	first := takeTokens(0, ratelimit.PriorityFanOut, 1)
	takeTokens(0, ratelimit.PriorityFanOut, 0)
	takeTokens(1, ratelimit.PriorityList, 0)

	replicas[0].ReturnToken(verified, first.FirstTokenTime)
	takeTokens(0, ratelimit.PriorityFanOut, 0)
	second := takeTokens(1, ratelimit.PriorityList, 1)

	replicas[1].ReturnToken(verified, second.FirstTokenTime)
	takeTokens(1, ratelimit.PriorityFanOut, 0)
	takeTokens(0, ratelimit.PriorityFanOut, 1)
}

func TestReplicasShareTheTokenLogAndTheRateEstimate(t *testing.T) {
	redis := redistest.Start(t)
	replicas := newReplicas(t, redis.URL())
	a, _, _ := replicas[0].TakeTokens(verified, ratelimit.TokenRequest{Count: 2})
	b, _, _ := replicas[1].TakeTokens(verified, ratelimit.TokenRequest{Count: 2})
	if remaining, _ := replicas[1].RemoveThrottledToken(verified, b.FirstTokenTime+1); !slices.Equal(remaining, []ratelimit.TokenTime{a.FirstTokenTime, a.FirstTokenTime + 1, b.FirstTokenTime}) {
		t.Errorf("got the tokens %v, after %+v and %+v", remaining, a, b)
	}

	estimate := ratelimit.RateEstimate{Version: 1, Rate: 2.925, QuotaWindow: time.Second, SteadyWindows: 4, Used: time.Second}
	replicas[1].TakeTokens(verified, ratelimit.TokenRequest{Estimate: estimate})
	if response, _, ok := replicas[0].TakeTokens(verified, ratelimit.TokenRequest{Count: 1}); !ok || response.Count != 0 || response.Estimate != estimate {
		t.Errorf("got %+v, expected no token and the estimate %+v", response, estimate)
	}

	for _, corrupt := range []string{"garbage", `{"version":9,"rate":1e-9}`} {
		redis.Client().HSet(t.Context(), replicas[0].formatTokenKeys()[0], "version", 9, "estimate", corrupt)
		if response, _, ok := replicas[0].TakeTokens(verified, ratelimit.TokenRequest{Count: 1}); ok {
			t.Errorf("got %+v from the estimate %s", response, corrupt)
		}
	}
}

// TestRedisAndLocalTokenStoresAgree applies seeded random operations to take_tokens.lua and remove_token.lua, and to ratelimit.LocalTokenStore.
func TestRedisAndLocalTokenStoresAgree(t *testing.T) {
	intervals := []time.Duration{0, time.Millisecond, 30 * time.Millisecond, 200 * time.Millisecond, time.Second}
	for seed := range uint64(3) {
		rng, redis := rand.New(rand.NewPCG(seed, 0)), redistest.StartMini(t)
		now := time.Now().Add(time.Hour).Truncate(time.Second)
		redis.SetTime(now)
		remote := newReplicas(t, redis.URL())[0]
		var local ratelimit.LocalTokenStore
		var granted []ratelimit.TokenTime
		var interval, lastWait time.Duration
		for step := range 250 {
			// The delays include each boundary: a token's due time, a waiter's expiry and a stored token's expiry.
			delays := []time.Duration{0, 0, time.Microsecond, lastWait, lastWait, lastWait + ratelimit.WaiterGracePeriod, time.Duration(rng.IntN(150)) * time.Millisecond}
			now = now.Add(delays[rng.IntN(len(delays))])
			if step%100 == 99 {
				now = now.Add(ratelimit.TokenLogRetention - time.Second)
			}
			if step%25 == 0 {
				interval = intervals[(int(seed)+step/25)%len(intervals)]
			}
			redis.SetTime(now)
			// Otherwise watermarks.lua would advance the stopped clock by the real time since the last script.
			remote.mu.Lock()
			remote.clock = clockSample{}
			remote.mu.Unlock()

			operation := rng.IntN(10)
			if operation < 8 || len(granted) == 0 {
				request := ratelimit.TokenRequest{LimiterID: rng.Uint64N(3), Priority: ratelimit.Priority(rng.IntN(2)), Count: rng.IntN(6), Interval: interval, Grace: time.Duration(rng.IntN(3)) * 5 * time.Millisecond}
				expected := local.TakeTokens(request, ratelimit.TokenTime(now.UnixMicro()))
				actual, _, ok := remote.TakeTokens(verified, request)
				if !ok || actual.Count != expected.Count || actual.Wait != expected.Wait || actual.Count > 0 && actual.FirstTokenTime != expected.FirstTokenTime {
					t.Fatalf("seed %d, step %d: TakeTokens(%+v) = %+v, %t; expected %+v", seed, step, request, actual, ok, expected)
				}
				for i := range ratelimit.TokenTime(expected.Count) {
					granted = append(granted, expected.FirstTokenTime+i)
				}
				lastWait = expected.Wait
				continue
			}
			token := granted[max(0, len(granted)-1-rng.IntN(2))]
			if operation == 8 {
				local.ReturnToken(token)
				remote.ReturnToken(verified, token)
				continue
			}
			expected := local.RemoveThrottledToken(token)
			if actual, _ := remote.RemoveThrottledToken(verified, token); !slices.Equal(actual, expected) {
				t.Fatalf("seed %d, step %d: RemoveThrottledToken(%d) = %v; expected %v", seed, step, token, actual, expected)
			}
		}
	}
}
