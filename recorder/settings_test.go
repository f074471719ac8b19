package recorder_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/provider"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/resolvers"
	"switchboard/upstream/simulator"
)

const maxAge = 15 * time.Minute

func TestReasonsAndSettings(t *testing.T) {
	runWithHarness(t, smallConfig, func(h *harness) {
		h.startReplica(credentials)
		h.expectEvents("the baseline", 0)
		id, _ := h.AddReason()
		h.SetSettings(id, "linear", simulator.PluginSettings{Mode: "member"})
		h.expectEvents("a new Reason", 75*time.Second, "REASON_ADDED "+id)
		h.RenameReason(id, "Renamed")
		h.expectEvents("a new name", 75*time.Second, "REASON_CHANGED "+id)

		h.SetSettings(id, "linear", simulator.PluginSettings{Mode: "shared", ConnectionRecordID: "r1"})
		changedAt := time.Now()
		changed := h.expectEvents("new settings", maxAge, "SETTINGS_CHANGED linear")[0]
		h.expectChanges(changed, `mode "MEMBER" "SHARED"`, `reasonConnectionId null "r1"`)
		h.expectInterval(changed, changedAt, maxAge)
		if changed.ReasonID != id || changed.SubjectName != "Renamed" || changed.ServiceID != "linear" {
			h.Errorf("the event has the wrong subject: %+v", changed)
		}

		h.SetFault(simulator.Match{Resource: simulator.Reasons}, simulator.Fault{Body: `{"items":[],"has_next_page":false,"end_cursor":null}`, Times: 1})
		for _, status := range []int{http.StatusNotFound, http.StatusForbidden, http.StatusServiceUnavailable} {
			remove := h.SetFault(simulator.Match{Resource: simulator.Settings}, simulator.Fault{Status: status})
			h.expectEvents(fmt.Sprint("settings return ", status), maxAge)
			remove()
		}
		h.expectEvents("they return", maxAge)
		h.RemoveReason(id)
		h.expectEvents("a removal", 3*time.Minute, "REASON_REMOVED "+id)
	})
}

func TestAffectedReasons(t *testing.T) {
	runWithHarness(t, simulator.Config{Services: 3, ConnectionsPerService: 1, Reasons: 5, NonPlugins: 1}, func(h *harness) {
		connections := h.Connections()
		for i, settings := range []simulator.PluginSettings{
			{Mode: "shared", ConnectionRecordID: connections[0].RecordID},
			{Mode: "member"},
			{Mode: "member", ConnectionRecordID: "another"},
			{Mode: "shared", ConnectionRecordID: "another"},
			{Mode: "shared", ConnectionRecordID: connections[0].RecordID, Excluded: true},
		} {
			h.SetSettings(simulator.ReasonID(i), "linear", settings)
		}
		h.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.ServerError, PathContains: connections[1].ServiceID + "/reasons/" + simulator.ReasonID(2)})
		h.startReplica(credentials)
		for i, expected := range []map[string]bool{
			{simulator.ReasonID(0): true, simulator.ReasonID(1): false, simulator.ReasonID(2): false},
			nil, // One pair is unknown.
			nil, // It is not a plugin.
		} {
			h.RemoveConnection(connections[i].ID)
			got := h.expectEvents("a removal", 2*ttl, "CONNECTION_REMOVED "+connections[i].ID)[0].AffectedReasons
			if (got == nil) != (expected == nil) || len(got) != len(expected) || slices.ContainsFunc(got, func(r history.AffectedReason) bool {
				isOwn, isExpected := expected[r.ReasonID]
				return !isExpected || r.Own != isOwn || r.Name == ""
			}) {
				h.Errorf("%s affects %v, expected %v", connections[i].ID, got, expected)
			}
		}
	})
}

func TestReplicasShareThePollRate(t *testing.T) {
	const pairCount, rate = 20 * 10, 0.25 // One pass takes 800 s, and longer with the calls for the Reasons.
	runWithHarness(t, simulator.Config{Services: 20, ConnectionsPerService: 1, Reasons: 10}, func(h *harness) {
		h.pollRate = rate
		startedAt := time.Now()
		first := h.startReplica(credentials)
		h.startReplica(credentials)
		h.startReplica(credentials)
		synctest.Sleep(20 * time.Minute)
		first.stop()
		synctest.Sleep(20 * time.Minute)

		calls, polledAt := h.takeSettingsCalls(), map[string]time.Time{}
		if total := len(calls) + h.Calls(simulator.Match{Resource: simulator.Reasons}); float64(total) > rate*time.Since(startedAt).Seconds()+2 {
			h.Errorf("%d calls in %v exceed the rate", total, time.Since(startedAt))
		}
		for _, call := range calls {
			if previous, found := polledAt[call.path]; found && call.at.Sub(previous) > maxAge {
				h.Errorf("%s was polled after %v", call.path, call.at.Sub(previous))
			}
			polledAt[call.path] = call.at
		}
		for path, at := range polledAt {
			if time.Since(at) > maxAge {
				h.Errorf("%s was last polled %v ago", path, time.Since(at))
			}
		}
		if len(polledAt) != pairCount {
			h.Errorf("%d pairs were polled, expected %d", len(polledAt), pairCount)
		}
	})
}

func TestPairsOfABrokenConnectionGoFirst(t *testing.T) {
	runWithHarness(t, simulator.Config{Services: 7, ConnectionsPerService: 1, Reasons: 40}, func(h *harness) {
		h.startReplica(credentials)
		h.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		brokenAt := h.expectEvents("a break", 2*ttl, "CONNECTION_BROKEN linear-c0")[0].ObservedAt
		calls := slices.DeleteFunc(h.takeSettingsCalls(), func(c settingsCall) bool { return c.at.Before(brokenAt.Add(time.Second)) })
		if i := slices.IndexFunc(calls, func(c settingsCall) bool { return !strings.HasPrefix(c.path, "linear/") }); i < 38 || i > 40 {
			h.Errorf("%d of the plugin's 40 pairs were polled first", i)
		}
	})
}

// runSurvey runs `pluginSurvey` for a client of the account.
func (r *replica) runSurvey(h *harness, filter *graph.PluginSurveyFilter) graph.Coverage {
	h.Helper()
	caller := r.root.NewCaller(credentials, true)
	caller.HistoryAccount = account
	s := r.root.Begin(h.Context(), resolvers.Request{Caller: caller, Limits: resolvertest.HighLimits})
	defer s.End()
	for {
		survey, err := r.root.Organization().PluginSurvey(s, nil, filter, int(maxAge.Seconds()), nil, nil)
		if err == nil {
			return survey.Coverage
		}
		if !errors.Is(err, graph.ErrPending) {
			h.Fatal(err)
		}
		s.Park(func() {})
		s.Wait()
	}
}

func TestPollsKeepSurveysWarm(t *testing.T) {
	runWithHarness(t, simulator.Config{Services: 5, ConnectionsPerService: 1, Reasons: 4}, func(h *harness) {
		r := h.startReplica(credentials)
		for range 4 {
			synctest.Sleep(7 * time.Minute)
			h.takeSettingsCalls()
			// One call confirms that the key may still read settings.
			if coverage, calls := r.runSurvey(h, nil), h.takeSettingsCalls(); coverage.Checked != 20 || len(calls) > 1 {
				h.Errorf("a survey checked %d of 20 pairs, with %d calls", coverage.Checked, len(calls))
			}
		}
	})
}

func TestPollsWaitBehindCallers(t *testing.T) {
	runWithHarness(t, simulator.Config{Services: 30, ConnectionsPerService: 1, Reasons: 10, Quota: 5, QuotaKind: simulator.BySecond}, func(h *harness) {
		h.pollRate = 100
		r := h.startReplica(credentials)
		h.takeSettingsCalls()
		r.runSurvey(h, &graph.PluginSurveyFilter{Slugs: []string{"plugin-1", "plugin-2", "plugin-3", "plugin-4"}})
		calls := h.takeSettingsCalls()
		isCallers := func(c settingsCall) bool { return strings.HasPrefix(c.path, "plugin-") }
		calls = calls[slices.IndexFunc(calls, isCallers):]
		if total, pollCount := len(calls), len(slices.DeleteFunc(calls, isCallers)); total < 40 || pollCount > 2 {
			h.Errorf("%d of the %d calls during a caller's survey of 40 pairs were polls", pollCount, total)
		}
	})
}

func TestPluginStaysWhileStoredSettingsNameAConnection(t *testing.T) {
	runWithHarness(t, smallConfig, func(h *harness) {
		hasPlugin := func(r *replica) bool { return slices.Contains(r.runSurvey(h, nil).Slugs, "linear") }
		h.SetSettings(simulator.ReasonID(0), "linear", simulator.PluginSettings{Mode: "shared", ConnectionRecordID: h.Connections()[0].RecordID})
		h.startReplica(credentials).stop()
		h.RemoveConnection("linear-c0")
		r := h.startReplica(credentials)
		h.expectEvents("a removal during a restart", maxAge, "CONNECTION_REMOVED linear-c0")
		if !hasPlugin(r) {
			h.Error("the survey lacks a plugin whose connection a Reason still names")
		}
		h.SetSettings(simulator.ReasonID(0), "linear", simulator.PluginSettings{})
		h.expectEvents("no Reason names it", maxAge, "SETTINGS_CHANGED linear")
		r.stop()
		if hasPlugin(h.startReplica(credentials)) {
			h.Error("the survey has a plugin that nothing refers to")
		}
	})
}

func TestStoredPluginSurvivesFaults(t *testing.T) {
	for name, runFault := range map[string]func(h *harness) *replica{
		"settings return 404": func(h *harness) *replica {
			remove := h.SetFault(simulator.Match{Resource: simulator.Settings}, simulator.Fault{Status: http.StatusNotFound, Body: `{"error":{"code":"not_found"}}`})
			r := h.startReplica(credentials)
			synctest.Sleep(3 * maxAge)
			remove()
			synctest.Sleep(maxAge)
			return r
		},
		"the recorder has had no snapshot": func(h *harness) *replica {
			hangingKey := simulator.ReasonKey("hanging")
			h.SetFault(simulator.Match{Credential: hangingKey}, simulator.Fault{Kind: simulator.Hang})
			return h.startReplica(provider.Array[string]{hangingKey})
		},
		"every write fails": func(h *harness) *replica {
			h.database.Execute(h.T, `CREATE TRIGGER reject BEFORE UPDATE ON history_sources BEGIN SELECT raise(ABORT, 'rejected'); END`)
			return h.startReplica(credentials)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithHarness(t, smallConfig, func(h *harness) {
				h.SetSettings(simulator.ReasonID(0), "linear", simulator.PluginSettings{Mode: "shared", ConnectionRecordID: h.Connections()[0].RecordID})
				h.startReplica(credentials).stop()
				h.RemoveConnection("linear-c0")
				if slugs := runFault(h).runSurvey(h, nil).Slugs; !slices.Contains(slugs, "linear") {
					h.Errorf("the survey has the plugins %q, expected linear too, whose connection a Reason still names", slugs)
				}
			})
		})
	}
}
