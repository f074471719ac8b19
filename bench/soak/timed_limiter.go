package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/poll"
	"switchboard/internal/wait"
	"switchboard/upstream/simulator"
)

const (
	strayRetryAfter = 5 * time.Second
	// maxRateLimitRecovery is how long after its cooldown a stray 429 may still delay a caller.
	maxRateLimitRecovery = 10 * time.Second
	maxHealthyPairsDelay = 5 * time.Second
	maxSingleReadDelay   = 500 * time.Millisecond
	providerLatency      = 50 * time.Millisecond
)

// timeStray429 sends one 429 to a credential that has made two calls, and polls its matrix until that is complete.
func (b *runner) timeStray429(ctx context.Context) error {
	matrix, err := gatewaytest.ReadQuery("matrix")
	if err != nil {
		return err
	}
	return b.withDeployment(ctx, deploymentConfig{replicaCount: 1}, func(r *deployment) error {
		caller := r.newCaller()
		r.providers.SetLatency(providerLatency)
		r.providers.SetRetryAfter(fmt.Sprint(strayRetryAfter.Seconds()))
		r.providers.SetFault(simulator.Match{Resource: simulator.Settings}, simulator.Fault{Status: http.StatusTooManyRequests, Times: 1})
		cooldownEnd := time.Now().Add(strayRetryAfter) // a lower bound, so the measured delay is an upper bound
		result := sendQuery(ctx, r.replicas[0], caller, matrix)
		for result.err == nil && result.CountSettings() < 200 && time.Since(cooldownEnd) < 2*maxRateLimitRecovery && wait.Sleep(ctx, pollInterval) {
			result = sendQuery(ctx, r.replicas[0], caller, matrix)
		}
		b.addDuration("One stray 429: all 200 settings, from the end of its cooldown", maxRateLimitRecovery, time.Since(cooldownEnd),
			result.expect("200 settings", result.CountSettings() == 200))
		return nil
	})
}

// timeHangingPlugin starts a survey of 10 plugins by 60 Reasons, in which every call for the first plugin hangs.
func (b *runner) timeHangingPlugin(ctx context.Context) error {
	const pluginCount, reasonCount = 10, 60
	config := simulator.DefaultConfig()
	config.Reasons, config.Latency = reasonCount, providerLatency
	slugs := make([]string, pluginCount)
	for i := range slugs {
		slugs[i] = strconv.Quote(fmt.Sprint("plugin-", i))
	}
	query := "{ organization { pluginSurvey(filter: {slugs: [" + strings.Join(slugs, " ") + "]}) { totalCount } } }"
	return b.withDeployment(ctx, deploymentConfig{replicaCount: 1, config: config}, func(r *deployment) error {
		caller, settingsCalls := r.newCaller(), simulator.Match{Resource: simulator.Settings}
		r.providers.SetFault(settingsCalls, simulator.Fault{Kind: simulator.Hang, PathContains: "/plugin-0/"})
		start := time.Now()
		go sendQuery(ctx, r.replicas[0], caller, query) // It waits for the hanging pairs, so the provider's counts measure the progress.
		err := poll.Until(ctx, "the healthy pairs", pollInterval, func() (bool, error) {
			return r.providers.CallsWithStatus(settingsCalls, http.StatusOK) >= (pluginCount-1)*reasonCount, nil
		})
		b.addDuration("One of a survey's 10 plugins hangs: the 540 healthy pairs", maxHealthyPairsDelay, time.Since(start)+providerLatency, err)

		var maxLatency time.Duration
		var failure error
		for i := 0; i < 12 && wait.Sleep(ctx, time.Second); i++ { // This spans the hanging calls' timeouts and retries.
			result := sendQuery(ctx, r.replicas[0], caller,
				fmt.Sprintf(`{ organization { pluginSettings(reasonIds: %q, slugs: "plugin-%d") { mode } } }`, simulator.ReasonID(0), pluginCount+i))
			maxLatency, failure = max(maxLatency, result.latency), cmp.Or(failure, result.expectFresh())
		}
		b.addDuration("The same: the slowest cold single read", maxSingleReadDelay, maxLatency, failure)
		return nil
	})
}
