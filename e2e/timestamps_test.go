package e2e

import (
	"maps"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
)

// In the default replies one sign-in has expired, and the other expires at farExpiry.
const farExpiry = `"2999-01-01T00:00:00Z"`

func TestFiltersOverTimestamps(t *testing.T) {
	t.Parallel()
	filtered := func(expiry, filter, nodes string, errors ...string) graphCase {
		return graphCase{
			name: expiry + filter, replies: editReply(turnZeroRoute, farExpiry, expiry), errors: errors,
			query: `{ connections(filter: {providers: [TURNZERO], ` + filter + `}) { nodes { status } } }`,
			data:  `{"connections": {"nodes": [` + nodes + `]}}`,
		}
	}
	const (
		noZone, timestampError    = `"2090-10-16 12:00:00"`, "UPSTREAM_INVALID at connections"
		live, expired, unreadable = `{"status": "CONNECTED"}`, `{"status": "NOT_CONNECTED"}`, `{"status": "UNKNOWN"}`
	)
	runGraphCases(t, []graphCase{
		filtered(`"2090-10-16 12:00:00+00"`, `expiresWithinSeconds: 2147483647`, live+","+expired),
		filtered(noZone, `expiresWithinSeconds: 60`, expired, timestampError),
		filtered(`1767225600`, `expiresWithinSeconds: 60, statuses: [UNKNOWN]`, ``, timestampError),
		filtered(noZone, `statuses: [CONNECTED]`, ``, timestampError),
		filtered(noZone, `statuses: [NOT_CONNECTED]`, expired, timestampError),
		// These results are complete whatever the invalid timestamp means.
		filtered(noZone, `statuses: [NEEDS_ATTENTION]`, ``),
		filtered(noZone, `statuses: [CONNECTED, UNKNOWN]`, unreadable),
		filtered(noZone, `expiresWithinSeconds: 60, search: "nothing"`, ``),
	})
}

func TestReviewsOverInvalidTimestamps(t *testing.T) {
	t.Parallel()
	var (
		success = editReply(connectionsRoute, `"2026-02-28T09:00:00.25Z"`, `"yesterday"`) // of Roadmap
		renewal = editReply(turnZeroRoute, `"2026-02-01T00:00:00Z"`, `"never"`)           // of Build runner
		expiry  = editReply(turnZeroRoute, `"2020-02-01T00:00:00Z"`, `0`)                 // of outil-réseau
	)
	listed := func(replies replyScript, arguments, names string, errors ...string) graphCase {
		return graphCase{
			name: arguments, replies: replies, errors: errors, query: `{ connections(` + arguments + `) { nodes { name } } }`,
			data: `{"connections": {"nodes": [{"name": "` + strings.ReplaceAll(names, ", ", `"}, {"name": "`) + `"}]}}`,
		}
	}
	const timestampError = "UPSTREAM_INVALID at connections"
	runGraphCases(t, []graphCase{
		listed(success, `filter: {noSuccessWithinSeconds: 60}`, "alerts", timestampError),
		listed(renewal, `filter: {renewed: false}`, "outil-réseau", timestampError),
		listed(success, `orderBy: LAST_SUCCESS`, "alerts, Roadmap, Build runner, outil-réseau", timestampError),
		listed(expiry, `orderBy: EXPIRES_AT`, "Build runner, outil-réseau, alerts, Roadmap", timestampError),
		// These results do not depend on the invalid timestamp.
		listed(success, `filter: {noSuccessWithinSeconds: 60, adapters: NATIVE}, orderBy: LAST_SUCCESS`, "alerts"),
		listed(success, `orderBy: EXPIRES_AT`, "outil-réseau, Build runner, alerts, Roadmap"),
		listed(renewal, `filter: {expiresWithinSeconds: 60}`, "outil-réseau"),
		listed(expiry, `orderBy: STATUS`, "alerts, outil-réseau, Build runner, Roadmap"),
	})
}

func TestSubscriberGetsAnErrorWhenItsFilterIsUndecided(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t, "--cache-ttl=1h")
	caller := gateway.newCaller(nil)
	events := subscribeOverWebSocket(t, gateway.Gateway, gatewaytest.Request{
		Credentials: caller, Query: updatesQuery, Variables: gatewaytest.Object{"filter": gatewaytest.Object{"expiresWithinSeconds": 60}},
	})
	assertEqual(t, "errors at first", events.readUpdate(t).Errors, nil)
	for _, step := range []struct {
		expiry string
		codes  []string
	}{{`"soon"`, []string{"UPSTREAM_INVALID"}}, {farExpiry, nil}} {
		script := maps.Clone(defaultReplies)
		maps.Copy(script, editReply(turnZeroRoute, farExpiry, step.expiry))
		gateway.mu.Lock()
		gateway.scripts["Bearer "+caller.TurnZero] = script
		gateway.mu.Unlock()
		gateway.Query(t, caller, gatewaytest.RefreshMutation).RequireOK(t)
		u := events.readUpdate(t)
		assertEqual(t, "codes, connections and changes", []any{u.Codes(), len(u.Connections), len(u.Changes)}, []any{step.codes, 1, 0})
	}
}
