// Package monitor polls the accounts' connections, exports their health as Prometheus metrics for the rules in
// deploy/alerts.yaml, and passes the same snapshots to the recorder of each account that has history.
//
// It reads the cache as a connectionUpdates subscription does, so it shares the account's entries and provider calls.
// A source is one account at one provider.
//
// Lock order: Monitor.mu, and then the lock of a recorder's queue. Neither is held during a read.
package monitor

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/internal/wait"
	"switchboard/recorder"
	"switchboard/resolvers"
	"switchboard/server/clients"
)

// rejectionDelay is the time until a rejected credential is tried again.
const rejectionDelay = 5 * time.Second

// Options configure a Monitor.
type Options struct {
	recorder.Options
	Timeout time.Duration // of one read
}

// Monitor is a prometheus.Collector.
type Monitor struct {
	options Options
	tasks   sync.WaitGroup

	mu      sync.Mutex // guards sources, and the fields of each
	sources map[sourceID]*source
}

type sourceID struct {
	account  string
	provider int // index in provider.All
}

func (id sourceID) getLabelValues(extraValues ...string) []string {
	return append([]string{id.account, provider.All[id.provider].ID()}, extraValues...)
}

// source is the latest state of one account at one provider.
type source struct {
	credential  string
	stopPolling context.CancelFunc
	state       state
	// series are kept after a failure. Otherwise a provider outage would resolve their alerts.
	series connectionSeries

	recorder      *recorder.Recorder // nil without history
	stopRecording context.CancelFunc
}

// New returns a Monitor that has no sources until Run is called.
func New(options Options) *Monitor { return &Monitor{options: options} }

// Run monitors the accounts that getAccounts returns until ctx is canceled.
// It calls getAccounts again whenever activeCtx is canceled.
func (m *Monitor) Run(ctx context.Context, getAccounts func() (_ []clients.Account, activeCtx context.Context)) error {
	defer m.tasks.Wait()
	for ctx.Err() == nil {
		accounts, activeCtx := getAccounts()
		m.reconcileSources(ctx, accounts)
		select {
		case <-ctx.Done():
		case <-activeCtx.Done():
		}
	}
	return nil
}

// reconcileSources starts and stops polls and recorders to match the accounts that have Monitor set.
func (m *Monitor) reconcileSources(ctx context.Context, accounts []clients.Account) {
	m.mu.Lock()
	defer m.mu.Unlock()
	previous := m.sources
	m.sources = map[sourceID]*source{}
	for _, account := range accounts {
		if !account.Monitor {
			continue
		}
		for providerIndex, credential := range account.Credentials {
			id := sourceID{account.Name, providerIndex}
			if m.sources[id] = previous[id]; m.sources[id] == nil {
				m.sources[id] = &source{state: stateNoCredential, stopPolling: func() {}, stopRecording: func() {}}
			}
			delete(previous, id)
			m.configureSource(ctx, id, credential, account.History && credential != "")
		}
	}
	for _, s := range previous {
		s.stopPolling()
		s.stopRecording()
	}
}

// configureSource requires m.mu. A recorder outlasts a change of the credential, with the observations that it has not committed.
func (m *Monitor) configureSource(ctx context.Context, id sourceID, credential string, hasHistory bool) {
	s, providerEnum := m.sources[id], provider.All[id.provider].Enum
	if s.credential == credential && hasHistory == (s.recorder != nil) {
		return
	}
	s.stopPolling()
	if !hasHistory {
		s.stopRecording()
		s.recorder = nil
	} else if s.recorder == nil {
		newRecorder := recorder.New(m.options.Options, id.account, providerEnum)
		s.recorder, s.stopRecording = newRecorder, m.startTask(ctx, newRecorder.Run)
	}
	if s.credential = credential; credential == "" {
		s.state, s.series = stateNoCredential, connectionSeries{}
		return
	}
	poller := m.options.Root.NewPoller(providerEnum, credential, m.options.Timeout)
	var observer *recorder.Observer
	if s.recorder != nil {
		observer = s.recorder.NewObserver(credential, poller)
	}
	s.state, s.stopPolling = stateStarting, m.startTask(ctx, func(ctx context.Context) { m.pollSource(ctx, id, poller, observer) })
}

func (m *Monitor) startTask(ctx context.Context, run func(context.Context)) context.CancelFunc {
	ctx, cancel := context.WithCancel(ctx)
	m.tasks.Go(func() { run(ctx) })
	return cancel
}

// pollSource takes a snapshot whenever the connections may have changed, until ctx is canceled. observer may be nil.
func (m *Monitor) pollSource(ctx context.Context, id sourceID, poller *resolvers.Poller, observer *recorder.Observer) {
	for readCtx := ctx; ; readCtx = cache.WithAutomaticRetry(ctx) {
		snapshot, validity := poller.ReadSnapshot(readCtx)
		if !m.updateMetrics(ctx, id, &snapshot) {
			return
		}
		if observer != nil {
			observer.Observe(snapshot)
		}
		if snapshot.IsRejected() && !wait.Sleep(ctx, rejectionDelay) || !snapshot.IsRejected() && validity.Wait(ctx) != nil {
			return
		}
	}
}

// updateMetrics returns false, and does nothing, if ctx is canceled: the source may have been replaced or removed.
func (m *Monitor) updateMetrics(ctx context.Context, id sourceID, snapshot *resolvers.Snapshot) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	s, state := m.sources[id], getState(snapshot)
	if state != s.state && state != stateFresh {
		slog.Warn("a monitored account has no fresh data", "account", id.account, "provider", provider.All[id.provider].ID(), "state", state, "cause", snapshot.Err.Message)
	}
	if s.state = state; snapshot.State != graph.SourceStateFailed {
		s.series = buildSeries(id, snapshot.Connections, s.series)
	}
	return true
}

// Describe implements prometheus.Collector.
func (*Monitor) Describe(out chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{sourceState, connectionCount, unhealthyConnection, signInExpiry, pendingObservations, droppedObservations} {
		out <- description
	}
}

// Collect implements prometheus.Collector.
func (m *Monitor) Collect(out chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, s := range m.sources {
		for _, state := range allStates {
			var value float64
			if state == s.state {
				value = 1
			}
			out <- newGauge(sourceState, value, id.getLabelValues(string(state)))
		}
		for _, series := range s.series.metrics {
			out <- series
		}
		if s.recorder != nil {
			pendingCount, droppedCount := s.recorder.GetQueueCounts()
			out <- newGauge(pendingObservations, float64(pendingCount), id.getLabelValues())
			out <- prometheus.MustNewConstMetric(droppedObservations, prometheus.CounterValue, float64(droppedCount), id.getLabelValues()...)
		}
	}
}
