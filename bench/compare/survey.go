package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/internal/testutil/results"
	"switchboard/upstream/simulator"
)

const (
	coverageSubscription = "subscription { live { organization { pluginSurvey { coverage { checked done } } } } }"
	fullSurveyQuery      = "{ organization { pluginSurvey { " + gatewaytest.SurveyFields + " } } }"
)

var settingsCalls = simulator.Match{Resource: simulator.Settings}

// measureSurveys runs its two sizes sequentially, because the larger has no quota and is CPU-bound.
func (h *harness) measureSurveys() error {
	for _, config := range []simulator.Config{
		{Services: 300, ConnectionsPerService: 3, Reasons: 60, Quota: 50, Latency: 100 * time.Millisecond},
		{Services: 500, ConnectionsPerService: 3, Reasons: 100},
	} {
		title := fmt.Sprintf("A survey of %s pairs", formatInteger(float64(config.Services*config.Reasons)))
		if !h.isRowSelected(title) {
			continue
		}
		providers := "The providers have no quota or latency."
		if config.Quota > 0 {
			providers = fmt.Sprintf("Reason allows %d calls a second, which the gateway is not configured with, and responds in %s.", config.Quota, config.Latency)
		}
		results.PrintTable(title, "One `live` subscription fills it. "+providers, "Metric", "Measured", "Target", "Verdict")
		if err := h.measureSurvey(config); err != nil {
			return err
		}
	}
	return nil
}

func (h *harness) measureSurvey(config simulator.Config) error {
	redis, err := redistest.Launch(redistest.Options{})
	if err != nil {
		return err
	}
	defer redis.Close()
	p := startProviders(config)
	defer p.Close()
	expected := gatewaytest.GetExpectedSurveyRows(config)
	for replica, name := range []string{"all rows, from memory", "all rows, from Redis on a second replica"} {
		s, err := h.startGateway(cached, p, "--redis-url="+redis.URL())
		if err != nil {
			return err
		}
		defer s.stop()
		if replica == 0 {
			if err := s.timeLiveSurvey(p, config, h.queries["status"]); err != nil {
				return err
			}
		}
		p.ResetCalls()
		result, err := s.sendRequest(withReasonKey(gatewaytest.Request{Query: fullSurveyQuery}, getCallerName(0)))
		if err != nil {
			return err
		}
		survey, err := gatewaytest.ParseSurvey(result.body)
		if err != nil || !slices.Equal(survey.Nodes, expected) {
			return errors.Join(err, fmt.Errorf("%s: the rows differ from the simulator's; coverage: %+v", name, survey.Coverage))
		}
		peak, err := s.readPeakMemory()
		if err != nil {
			return err
		}
		calls := p.Calls(settingsCalls)
		results.PrintRow(name, fmt.Sprintf("%s, %d settings calls; peak memory %s", formatDuration(result.latency), calls, results.FormatMiB(peak)), "no call", formatVerdict(calls == 0))
	}
	return nil
}

// timeLiveSurvey subscribes to a survey until it is done, while the same key polls the status query.
func (s *server) timeLiveSurvey(p providers, config simulator.Config, status string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	var polling errgroup.Group
	var polls, degradedCount int
	var maxLatency time.Duration
	polling.Go(func() error {
		return s.poll(ctx, status, getCallerName(0), func(response *gatewaytest.Response, latency time.Duration) bool {
			polls, maxLatency = polls+1, max(maxLatency, latency)
			if response.Extensions.Stale || len(response.Errors) > 0 {
				degradedCount++
			}
			return false
		})
	})
	start, events := time.Now(), 0
	next, err := subscribeOverWebSocket(ctx, s, withReasonKey(gatewaytest.Request{Query: coverageSubscription}, getCallerName(0)))
	for event := []byte(nil); err == nil && !bytes.Contains(event, []byte(`"done":true`)); events++ {
		event, err = next()
	}
	latency := time.Since(start)
	cancel()
	if err := errors.Join(err, polling.Wait()); err != nil {
		return err
	}

	summary := fmt.Sprintf("%s, in %d events; %s settings calls, %d rate limited", formatDuration(latency), events,
		formatInteger(float64(p.Calls(settingsCalls))), p.CallsWithStatus(settingsCalls, http.StatusTooManyRequests))
	if config.Quota == 0 {
		results.PrintRow("until `done`", summary, "", "")
	} else {
		limit := time.Duration(config.Services*config.Reasons/config.Quota) * time.Second
		ratio := latency.Seconds() / limit.Seconds()
		results.PrintRow("until `done`", formatRatio(ratio)+": "+summary, "1.15x the quota's "+formatDuration(limit), formatVerdict(ratio <= 1.15))
	}
	results.PrintRow("the status query meanwhile", fmt.Sprintf("at most %s; %d of %d stale or partial", formatDuration(maxLatency), degradedCount, polls),
		"2 s, and none", formatVerdict(maxLatency < 2*time.Second && degradedCount == 0))
	return nil
}
