package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"switchboard/internal/wait"
	"switchboard/upstream/simulator"
)

const (
	// The first throttledCallerCount regular callers get sustained 429s. All the others get only stray ones.
	throttledCallerCount = regularCallerCount / 4
	// sustained429Grace is how long the rate limiter may keep the low rate that it estimated from sustained 429s.
	sustained429Grace = 20 * time.Minute
)

// injectSustained429 makes a provider return 429 for every call with one credential of a throttled caller.
// Its fault window covers only that caller, so the checker fails if the rest of the workspace is affected.
func (s *soak) injectSustained429(runCtx context.Context, rng *rand.Rand) error {
	s.events.increment("A provider returns 429 for every call, for one caller")
	target := pickRandom(rng, s.regularCallers[:throttledCallerCount])
	defer target.providerFaults.begin("sustained 429", sustained429Grace)()
	defer s.providers.SetFault(
		simulator.Match{Credential: pickRandom(rng, []string{target.Reason, target.TurnZero})},
		simulator.Fault{Status: http.StatusTooManyRequests},
	)()
	wait.Sleep(runCtx, pickFaultDuration(rng))
	return nil
}

// newStray429Injector returns an actor that sends a single 429 to each unthrottled regular caller in round-robin order,
// alternating the provider. The order keeps one credential's 429s far apart: two within seconds are evidence of a real quota.
func (s *soak) newStray429Injector() actor {
	callers, injectedCount := s.regularCallers[throttledCallerCount:], 0
	return actor{2 * time.Second, func(runCtx context.Context, rng *rand.Rand) error {
		index, cycle := injectedCount%len(callers), injectedCount/len(callers)
		injectedCount++
		target, retryAfterSeconds := callers[index], 1+rng.IntN(7)
		s.events.increment("A provider returns 429 for one call")
		defer target.providerFaults.begin("stray 429", time.Duration(retryAfterSeconds)*time.Second+providerFaultGrace)()
		defer s.providers.SetFault(
			simulator.Match{Credential: []string{target.Reason, target.TurnZero}[(index+cycle)%2]},
			simulator.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {fmt.Sprint(retryAfterSeconds)}}, Times: 1},
		)()
		wait.Sleep(runCtx, soakTTL) // The credential makes a call within one TTL.
		return nil
	}}
}
