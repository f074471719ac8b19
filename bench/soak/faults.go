package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"syscall"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/poll"
	"switchboard/internal/testutil/redistest"
	"switchboard/internal/wait"
	"switchboard/upstream/simulator"
)

// A grace period is how long a fault may affect responses after it ends.
const (
	redisGrace = maxResumeTime
	// A hung call lasts until its timeout, and its entry then backs off.
	providerFaultGrace = 2*soakTimeout + soakTTL/3
	// A 401 is cached for the TTL.
	revocationGrace = soakTTL + time.Second
)

// actor calls run repeatedly, each time after a random delay of up to maxDelay. runCtx ends when the soak's duration has elapsed.
type actor struct {
	maxDelay time.Duration
	run      func(runCtx context.Context, rng *rand.Rand) error
}

func (s *soak) newFaultInjectors(ctx context.Context) []actor {
	return []actor{
		{12 * time.Second, s.injectRedisFault},
		{30 * time.Second, s.injectProviderFault},
		{2 * time.Second, s.injectCallerFault},
		{20 * time.Second, s.injectSustained429},
		s.newStray429Injector(),
		{4 * time.Second, s.revokeCredential},
		{400 * time.Millisecond, func(_ context.Context, rng *rand.Rand) error { s.sendRefresh(ctx, rng); return nil }},
		{15 * time.Second, func(_ context.Context, rng *rand.Rand) error { return s.restartReplica(ctx, rng) }},
		{10 * time.Second, s.blockLog},
	}
}

// pickFaultDuration returns a duration that often exceeds soakTTL, and sometimes soakTTL + soakStaleIfError.
func pickFaultDuration(rng *rand.Rand) time.Duration { return pickDuration(rng, 3*soakTTL) }

func (s *soak) injectRedisFault(runCtx context.Context, rng *rand.Rand) error {
	fault := pickRandom(rng, redistest.Faults)
	s.events.increment("Redis " + fault.Name)
	defer s.checker.redisFaults.begin(fault.Name, redisGrace)()
	// SAVE makes a killed Redis restart with entries that have since been invalidated.
	if err := s.redis.Client().Save(context.WithoutCancel(runCtx)).Err(); err != nil {
		return err
	}
	if err := fault.Begin(s.redis); err != nil {
		return err
	}
	wait.Sleep(runCtx, pickDuration(rng, soakTTL))
	return fault.End(s.redis)
}

func (s *soak) injectProviderFault(runCtx context.Context, rng *rand.Rand) error {
	fault := pickRandom(rng, gatewaytest.ProviderFaults)
	s.events.increment("A provider " + fault.Name + ", for all callers")
	provider := pickRandom(rng, []simulator.Provider{simulator.Reason, simulator.TurnZero})
	defer s.checker.providerFaults.begin(string(provider)+" "+fault.Name, providerFaultGrace)()
	defer s.providers.SetFault(simulator.Match{Provider: provider}, simulator.Fault{Kind: fault.Kind})()
	wait.Sleep(runCtx, pickFaultDuration(rng))
	return nil
}

func (s *soak) injectCallerFault(runCtx context.Context, rng *rand.Rand) error {
	fault := pickRandom(rng, gatewaytest.ProviderFaults)
	s.events.increment("A provider " + fault.Name + ", for one caller")
	target := pickRandom(rng, s.regularCallers)
	defer target.providerFaults.begin(fault.Name, providerFaultGrace)()
	defer s.providers.SetFault(simulator.Match{Credential: pickRandom(rng, []string{target.Reason, target.TurnZero})}, simulator.Fault{Kind: fault.Kind})()
	wait.Sleep(runCtx, pickFaultDuration(rng))
	return nil
}

func (s *soak) revokeCredential(runCtx context.Context, rng *rand.Rand) error {
	target := pickRandom(rng, s.regularCallers)
	s.events.increment("A credential is revoked, and later restored")
	defer target.revocations.begin("revoked", revocationGrace)()
	credential := pickRandom(rng, []string{target.Reason, target.TurnZero})
	s.providers.Revoke(credential)
	defer s.providers.Restore(credential)
	wait.Sleep(runCtx, pickFaultDuration(rng))
	return nil
}

// blockLog opens no fault window, since a blocked log must not affect any response.
func (s *soak) blockLog(runCtx context.Context, rng *rand.Rand) error {
	s.events.increment("A replica's standard error is not read")
	defer s.balancer.pickReplica(rng).BlockLog()()
	wait.Sleep(runCtx, pickFaultDuration(rng))
	return nil
}

func (s *soak) sendRefresh(ctx context.Context, rng *rand.Rand) {
	target, replica := pickRandom(rng, s.regularCallers), s.balancer.pickReplica(rng)
	s.events.increment("A caller sends `refresh`")
	result := sendQuery(ctx, replica, target.Credentials, gatewaytest.RefreshMutation)
	if result.err = result.expectFresh(); result.err != nil {
		s.checker.recordViolation(requestFailed, observation{caller: target, query: gatewaytest.RefreshMutation, replica: replica, timedResponse: result})
		return
	}
	target.lastRefresh.Store(&refresh{replica, result.start, time.Now()})
}

// restartReplica replaces a replica as an orchestrator does: the replica receives requests until /readyz returns 503.
// Replica 0 is never restarted, because that would hide its leaks.
func (s *soak) restartReplica(ctx context.Context, rng *rand.Rand) error {
	i := 1 + rng.IntN(len(s.replicas)-1)
	old := s.replicas[i]
	s.events.increment("A replica gets SIGTERM, and is replaced")
	if err := old.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("%w; its log ends:\n%s", err, old.LogTail())
	}
	if err := poll.Until(ctx, "/readyz to return 503", pollInterval, func() (bool, error) {
		response, err := old.Fetch(ctx, old.URL+"/readyz")
		return err == nil && response.Status == http.StatusServiceUnavailable, err
	}); err != nil {
		return fmt.Errorf("draining a replica: %w", err)
	}
	s.balancer.remove(old)
	if err := old.Wait(); err != nil {
		return fmt.Errorf("a replica exited with %w; its log ends:\n%s", err, old.LogTail())
	}
	replacement, err := s.launchReplica()
	if err != nil {
		return err
	}
	s.replicas[i] = replacement
	s.balancer.add(replacement)
	return nil
}
