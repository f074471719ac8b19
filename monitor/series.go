package monitor

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"github.com/prometheus/client_golang/prometheus"

	"switchboard/graph"
	"switchboard/resolvers"
)

// A provider controls the number and names of connections, so these limits bound the series that Prometheus must store.
const (
	maxUnhealthy     = 100
	maxKeptUnhealthy = 1000
	maxSignIns       = 1000
	maxLabelLength   = 200
)

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"account", "provider"}, labels...), nil)
}

var (
	sourceState         = newDesc("switchboard_source_state", "1 for the current state of a monitored account's data from a provider.", "state")
	connectionCount     = newDesc("switchboard_connections", "Last known number of a monitored account's connections.", "status")
	unhealthyConnection = newDesc("switchboard_connection_unhealthy", "1 for each connection that is not connected, up to a limit.", "service", "key", "status")
	signInExpiry        = newDesc("switchboard_sign_in_expiry_timestamp_seconds", "Time at which a sign-in expires unless it is renewed.", "service", "key")
	pendingObservations = newDesc("switchboard_history_pending_observations", "Provider responses that are not yet recorded in the database.")
	droppedObservations = newDesc("switchboard_history_dropped_observations_total", "Provider responses that were not recorded, because too many were pending.")
)

type state string

const (
	stateStarting     state = "starting"
	stateFresh        state = "fresh"
	stateStale        state = "stale"
	stateFailed       state = "failed"
	stateRejected     state = "rejected"
	stateNoCredential state = "no_credential"
)

var allStates = []state{stateStarting, stateFresh, stateStale, stateFailed, stateRejected, stateNoCredential}

func getState(snapshot *resolvers.Snapshot) state {
	switch {
	case snapshot.State == graph.SourceStateFresh:
		return stateFresh
	case snapshot.State == graph.SourceStateStale:
		return stateStale
	case snapshot.IsRejected():
		return stateRejected
	}
	return stateFailed
}

// connectionSeries are the series of one snapshot's connections. They are immutable.
type connectionSeries struct {
	metrics       []prometheus.Metric
	unhealthyKeys map[string]bool // of the connections that have an unhealthyConnection series
}

type labeledConnection struct {
	graph.ConnectionSummary
	serviceLabel string
}

// buildSeries gives a series to the maxUnhealthy most urgent connections. One that has a series in previous keeps it while it
// is unhealthy, since its alert would otherwise resolve. At maxKeptUnhealthy series, no connection gets a new one.
func buildSeries(id sourceID, connections []graph.Connection, previous connectionSeries) connectionSeries {
	series := connectionSeries{unhealthyKeys: map[string]bool{}}
	add := func(description *prometheus.Desc, value float64, labels ...string) {
		series.metrics = append(series.metrics, newGauge(description, value, id.getLabelValues(labels...)))
	}
	byStatus := map[graph.ConnectionStatus][]labeledConnection{}
	for _, c := range connections {
		summary := graph.SummarizeConnection(c)
		byStatus[summary.Status] = append(byStatus[summary.Status], labeledConnection{summary, getServiceLabel(c)})
	}
	var unhealthy []labeledConnection
	for _, status := range graph.StatusesByUrgency {
		add(connectionCount, float64(len(byStatus[status])), formatStatus(status))
		if status != graph.ConnectionStatusConnected {
			unhealthy = append(unhealthy, byStatus[status]...)
		}
	}

	kept := slices.DeleteFunc(slices.Clone(unhealthy), func(c labeledConnection) bool { return !previous.unhealthyKeys[c.Key] })
	for _, c := range append(kept, unhealthy[:min(len(unhealthy), maxUnhealthy)]...) {
		if !series.unhealthyKeys[c.Key] && len(series.unhealthyKeys) < maxKeptUnhealthy {
			series.unhealthyKeys[c.Key] = true
			add(unhealthyConnection, 1, c.serviceLabel, truncateLabel(c.Key), formatStatus(c.Status))
		}
	}
	signIns := listSignIns(connections)
	for _, s := range signIns[:min(len(signIns), maxSignIns)] {
		add(signInExpiry, float64(s.expiresAt.Unix()), getServiceLabel(s.connection), truncateLabel(s.connection.Key))
	}
	return series
}

type signIn struct {
	connection *graph.TurnZeroConnection
	expiresAt  time.Time
}

// listSignIns returns the connections that have a valid expiry, soonest first.
func listSignIns(connections []graph.Connection) (signIns []signIn) {
	for _, c := range connections {
		if c, isSignIn := c.(*graph.TurnZeroConnection); isSignIn && c.ExpiresAt != nil {
			if expiresAt, err := c.ExpiresAt.Time(); err == nil {
				signIns = append(signIns, signIn{c, expiresAt})
			}
		}
	}
	slices.SortStableFunc(signIns, func(a, b signIn) int { return a.expiresAt.Compare(b.expiresAt) })
	return signIns
}

func getServiceLabel(connection graph.Connection) string {
	switch c := connection.(type) {
	case *graph.ServiceConnection:
		return truncateLabel(c.ServiceID)
	case *graph.TurnZeroConnection:
		return truncateLabel(c.ClientID)
	}
	return ""
}

func formatStatus(status graph.ConnectionStatus) string { return strings.ToLower(string(status)) }

// truncateLabel shortens a label that exceeds maxLabelLength or is not UTF-8, and appends its hash so that labels stay distinct.
func truncateLabel(label string) string {
	if len(label) <= maxLabelLength && utf8.ValidString(label) {
		return label
	}
	return fmt.Sprintf("%s…%x", strings.ToValidUTF8(label[:min(len(label), maxLabelLength)], ""), xxhash.Sum64String(label))
}

func newGauge(description *prometheus.Desc, value float64, labels []string) prometheus.Metric {
	return prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...)
}
