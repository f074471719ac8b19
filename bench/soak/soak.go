package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/results"
	"switchboard/internal/wait"
	"switchboard/upstream/simulator"
)

// The soak's durations are short, so that entries expire and become stale many times.
const (
	soakTTL          = 3 * time.Second
	soakStaleIfError = 5 * time.Second
	soakTimeout      = 2 * time.Second
	minDuration      = 15 * time.Second

	clientCount        = 32
	regularCallerCount = 24
	// One request in oneTimeCallerPeriod comes from a one-time caller, which fills the cache.
	oneTimeCallerPeriod = 25
	thinkTime           = 10 * time.Millisecond
)

var soakFlags = []string{
	"--cache-ttl=" + soakTTL.String(), "--stale-if-error=" + soakStaleIfError.String(), "--timeout=" + soakTimeout.String(),
	"--cache-size=16MiB", "--max-upstream-body=1MiB", "--drain-delay=1s",
}

// Each response contains a provider timestamp, which gives its age, and markers, which identify its owner. Plugin settings
// have no timestamp, so the query selects their freshness to show which of them made a response stale.
var soakQueries = []string{
	gatewaytest.ReasonTimestampQuery,
	gatewaytest.TurnZeroTimestampQuery,
	`{ connections { totalCount nodes { id name status ... on ServiceConnection { accountName service { name } } } } }`,
	`{ organization {
	  service(id: "linear") { connections { accountName } }
	  reasons { name pluginSettings(slug: "linear") { reasonId mode allowance connection { id } freshness { fetchedAt stale } } }
	} }`,
	`{ organization {
	  service(id: "linear") { connections { accountName } }
	  services { totalCount nodes { id name status } }
	  unconnected: services(first: 50, filter: {hasConnections: false, search: "a"}) { totalCount nodes { description offerings { id } } }
	} }`,
}

// newSoakConfig adds services that all callers share. They are enough for several chunks in Redis.
func newSoakConfig() simulator.Config {
	config := simulator.DefaultConfig()
	config.UnconnectedServices = 400
	return config
}

// soak is one run of load and faults.
type soak struct {
	*deployment
	seed           uint64
	balancer       *balancer
	regularCallers []*caller
	checker        *checker
	events         counter
}

func (b *runner) runSoak(ctx context.Context, duration time.Duration, seed uint64) error {
	return b.withDeployment(ctx, deploymentConfig{config: newSoakConfig(), replicaCount: defaultReplicaCount, flags: soakFlags}, func(r *deployment) error {
		s := &soak{deployment: r, seed: seed, balancer: newBalancer(r.replicas), checker: newChecker()}
		for range regularCallerCount {
			s.regularCallers = append(s.regularCallers, &caller{Credentials: r.newCaller()})
		}
		if err := s.recordExpectedData(ctx); err != nil {
			return err
		}
		before, err := s.countIdleGoroutines(ctx)
		if err != nil {
			return err
		}

		results.PrintSubtable(fmt.Sprintf("Soak of %s, seed %d: the replica that is never restarted", duration, seed), usageColumns...)
		samples, err := s.run(ctx, duration)
		if err != nil {
			return err
		}
		wait.Sleep(ctx, soakTimeout+soakTTL) // Calls and renewals in flight finish.
		after, err := s.countIdleGoroutines(ctx)
		if err != nil {
			return err
		}

		s.events.print("Injected events")
		s.checker.responses.print("Responses")
		b.startTable("Violations and leaks")
		for _, kind := range violations {
			b.addCount(string(kind), 0, s.checker.violations.getCount(string(kind)), s.checker.getExample(kind))
		}
		b.checkUsage(samples, before, after)
		return nil
	})
}

func (s *soak) recordExpectedData(ctx context.Context) error {
	caller := s.newCaller()
	for _, query := range soakQueries {
		result := sendQuery(ctx, s.replicas[0], caller, query)
		if err := result.expectFresh(); err != nil {
			return err
		}
		s.checker.expectedData[query] = normalizeData(result.Data)
	}
	return nil
}

// run returns the usage samples. Requests in flight at the end of duration may finish, so that none counts as failed.
func (s *soak) run(ctx context.Context, duration time.Duration) ([]usage, error) {
	group, ctx := errgroup.WithContext(ctx)
	runCtx, stop := context.WithTimeout(ctx, duration)
	defer stop()

	actors := append(s.newFaultInjectors(ctx), s.newOverloadInjectors(ctx)...)
	for range clientCount {
		actors = append(actors, actor{2 * thinkTime, func(_ context.Context, rng *rand.Rand) error {
			s.sendRandomRequest(ctx, rng)
			return nil
		}})
	}
	for i, actor := range actors {
		rng := rand.New(rand.NewPCG(s.seed, uint64(i)))
		group.Go(func() error {
			for wait.Sleep(runCtx, pickDuration(rng, actor.maxDelay)) {
				if err := actor.run(runCtx, rng); err != nil {
					return err
				}
			}
			return nil
		})
	}
	var samples []usage
	group.Go(func() (err error) {
		samples, err = s.sampleUsage(ctx, duration)
		return err
	})
	err := group.Wait()
	return samples, err
}

func (s *soak) sendRandomRequest(ctx context.Context, rng *rand.Rand) {
	target := pickRandom(rng, s.regularCallers)
	if rng.IntN(oneTimeCallerPeriod) == 0 {
		target = &caller{Credentials: s.newCaller(), isOneTime: true}
	}
	request := gatewaytest.Request{Query: pickRandom(rng, soakQueries), Get: rng.IntN(2) == 0}
	s.sendAndCheck(ctx, target, s.balancer.pickReplica(rng), request)
}

func (s *soak) sendAndCheck(ctx context.Context, target *caller, replica *gatewaytest.Process, request gatewaytest.Request) {
	request.Credentials = target.Credentials
	refresh := target.lastRefresh.Load()
	s.checker.checkObservation(observation{target, request.Query, replica, refresh, sendRequest(ctx, replica, request)})
}

func pickRandom[T any](rng *rand.Rand, choices []T) T { return choices[rng.IntN(len(choices))] }

func pickDuration(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)))
}
