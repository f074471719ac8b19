package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const updatesQuery = `subscription($filter: ConnectionFilter) {
  connectionUpdates(filter: $filter) {
    connections { id status }
    changes { kind previousStatus changedFields connection { id status ... on ServiceConnection { service { status } } } }
    sources { provider state }
  }
}`

// fastRenewalFlag makes a change at the provider visible within a second.
const fastRenewalFlag = "--cache-ttl=600ms"

var (
	watcher           = gatewaytest.NewCaller("watcher")
	allUpdatesRequest = gatewaytest.Request{Credentials: watcher, Query: updatesQuery}
	reasonDown        = simulator.Match{Provider: simulator.Reason}
)

func newFilteredUpdatesRequest(filter gatewaytest.Object) gatewaytest.Request {
	return gatewaytest.Request{Credentials: watcher, Query: updatesQuery, Variables: gatewaytest.Object{"filter": filter}}
}

// startSmallSimulator starts a simulator with three services of one connection each. linear-c0 is connected.
func startSmallSimulator(t *testing.T) *gatewaytest.Providers {
	return gatewaytest.StartSimulator(t, simulator.Config{Services: 3, ConnectionsPerService: 1, Reasons: 2})
}

type update struct {
	frame
	Connections []struct{ ID, Status string }
	Changes     []struct {
		Kind, PreviousStatus string
		ChangedFields        []string
		Connection           struct {
			ID, Status string
			Service    struct{ Status string }
		}
	}
	Sources []struct{ Provider, State string }
}

func (s stream) readUpdate(t *testing.T) update {
	t.Helper()
	f := s.expect(t, "next")
	u := gatewaytest.Decode[struct{ ConnectionUpdates update }](t, &f.Response).ConnectionUpdates
	u.frame = f
	return u
}

// expectChanges skips events with no changes, because a source may briefly become stale on a loaded machine.
func (s stream) expectChanges(t *testing.T, expected ...string) update {
	t.Helper()
	u := s.readUpdate(t)
	for len(u.Changes) == 0 {
		u = s.readUpdate(t)
	}
	var got []string
	for _, c := range u.Changes {
		got = append(got, fmt.Sprintf("%s %s %s>%s", c.Kind, c.Connection.ID, c.PreviousStatus, c.Connection.Status))
	}
	if !slices.Equal(got, expected) {
		t.Fatalf("got changes %q, expected %q", got, expected)
	}
	return u
}

// waitForReasonState waits for Reason's source to reach state, and requires that no change is reported before that.
func (s stream) waitForReasonState(t *testing.T, state string) update {
	t.Helper()
	for {
		u := s.readUpdate(t)
		if len(u.Changes) > 0 {
			t.Fatalf("expected no changes while Reason becomes %s, got %s", state, u.Body)
		}
		if u.getSourceState("REASON") == state {
			return u
		}
	}
}

func (u update) getSourceState(provider string) string {
	for _, source := range u.Sources {
		if source.Provider == provider {
			return source.State
		}
	}
	return ""
}

const linearFailureChange = "CHANGED linear-c0 CONNECTED>NEEDS_ATTENTION"

func TestStreamSendsTheCurrentConnectionsThenEachChange(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		providers := startSmallSimulator(t)
		g := gatewaytest.Start(t, providers.URL, fastRenewalFlag)
		events := subscribe(t, g, allUpdatesRequest)

		first := events.readUpdate(t)
		page := gatewaytest.Decode[struct {
			Connections struct{ Nodes []struct{ ID, Status string } }
		}](t, g.Query(t, watcher, `{ connections { nodes { id status } } }`).RequireOK(t))
		if diff := cmp.Diff(page.Connections.Nodes, first.Connections); diff != "" || len(first.Connections) != 7 {
			t.Errorf("the first event differs from the query's 7 connections:\n%s", diff)
		}
		if len(first.Changes)+len(first.Errors) > 0 || first.getSourceState("REASON") != "FRESH" || first.getSourceState("TURNZERO") != "FRESH" {
			t.Errorf("expected a fresh baseline, got %s", first.Body)
		}

		breakLinear(providers)
		change := events.expectChanges(t, linearFailureChange).Changes[0]
		if !slices.Contains(change.ChangedFields, "status") || slices.Contains(change.ChangedFields, "name") {
			t.Errorf("changedFields is %q", change.ChangedFields)
		}
		if change.Connection.Service.Status != "NEEDS_ATTENTION" {
			t.Errorf("the nested service is old: %+v", change.Connection)
		}

		providers.UpdateConnection("linear-c0", func(c *simulator.Connection) { c.CheckedAt = new(time.Now().Add(time.Hour)) })
		change = events.expectChanges(t, "CHANGED linear-c0 NEEDS_ATTENTION>NEEDS_ATTENTION").Changes[0]
		if !slices.Equal(change.ChangedFields, []string{"checkedAt"}) {
			t.Errorf("changedFields is %q, expected only checkedAt", change.ChangedFields)
		}

		providers.AddConnection(simulator.Connection{ID: "extra", ServiceID: "linear"})
		if u := events.expectChanges(t, "ADDED extra >CONNECTED"); len(u.Connections) != 8 {
			t.Errorf("expected 8 connections, got %s", u.Body)
		}
		providers.RemoveConnection("extra")
		if u := events.expectChanges(t, "REMOVED extra CONNECTED>CONNECTED"); len(u.Connections) != 7 {
			t.Errorf("expected 7 connections, got %s", u.Body)
		}

		var removedID string
		providers.EditSignIns(func(all []simulator.SignIn) []simulator.SignIn {
			removedID = all[0].ID
			return all[1:]
		})
		index := slices.IndexFunc(first.Connections, func(c struct{ ID, Status string }) bool { return strings.Contains(c.ID, removedID) })
		events.expectChanges(t, "REMOVED "+first.Connections[index].ID+" CONNECTED>CONNECTED")
	})
}

func TestStreamSendsNoEventWhileNothingChanges(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		providers := startSmallSimulator(t)
		events := subscribe(t, gatewaytest.Start(t, providers.URL, fastRenewalFlag), allUpdatesRequest)
		previous := events.readUpdate(t)
		gatewaytest.WaitUntil(t, "three renewals", func() bool { return providers.Calls(simulator.Match{Resource: simulator.Connections}) > 3 })
		breakLinear(providers)
		for u := events.readUpdate(t); len(u.Changes) == 0; previous, u = u, events.readUpdate(t) {
			if slices.Equal(u.Sources, previous.Sources) {
				t.Fatalf("an event with nothing new: %s", u.Body)
			}
		}
	})
}

func TestStreamChangesAreRelativeToTheFilter(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	request := newFilteredUpdatesRequest(gatewaytest.Object{"providers": []string{"REASON"}, "statuses": []string{"CONNECTED"}})
	request.Get = true
	events := subscribeOverSSE(t, gatewaytest.Start(t, providers.URL, fastRenewalFlag), request)
	if first := events.readUpdate(t); len(first.Sources) != 1 {
		t.Errorf("expected Reason as the only source, got %s", first.Body)
	}
	breakLinear(providers)
	events.expectChanges(t, "REMOVED linear-c0 CONNECTED>NEEDS_ATTENTION")
	providers.SetConnectionStatus("linear-c0", simulator.Connected)
	events.expectChanges(t, "ADDED linear-c0 NEEDS_ATTENTION>CONNECTED")
	if calls := providers.Calls(simulator.Match{Provider: simulator.TurnZero}); calls != 0 {
		t.Errorf("TurnZero, which the filter excludes, got %d calls", calls)
	}
}

func TestStreamNeverReportsAnOutageAsRemoval(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		providers := startSmallSimulator(t)
		events := subscribe(t, gatewaytest.Start(t, providers.URL, fastRenewalFlag, "--stale-if-error=3s"), allUpdatesRequest)
		first := events.readUpdate(t)

		clearFault := providers.SetFault(reasonDown, simulator.Fault{Kind: simulator.ServerError})
		if stale := events.waitForReasonState(t, "STALE"); !stale.Extensions.Stale || !slices.Equal(stale.Connections, first.Connections) {
			t.Errorf("expected the same connections, marked stale, got %s", stale.Body)
		}
		failed := events.waitForReasonState(t, "FAILED")
		if !slices.Equal(failed.Connections, first.Connections) || !slices.Equal(failed.Codes(), []string{"UPSTREAM_UNAVAILABLE"}) {
			t.Errorf("expected the last known connections and one error, got %s", failed.Body)
		}

		breakLinear(providers)
		clearFault()
		if recovered := events.expectChanges(t, linearFailureChange); recovered.getSourceState("REASON") != "FRESH" || len(recovered.Errors) > 0 {
			t.Errorf("expected Reason fresh again, got %s", recovered.Body)
		}
	})
}

func TestStreamUsesAProvidersFirstResponseAsItsBaseline(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	clearFault := providers.SetFault(reasonDown, simulator.Fault{Kind: simulator.ServerError})
	events := subscribeOverWebSocket(t, gatewaytest.Start(t, providers.URL, fastRenewalFlag), allUpdatesRequest)
	if u := events.waitForReasonState(t, "FAILED"); len(u.Connections) != 4 || len(u.Errors) != 1 {
		t.Errorf("expected TurnZero's 4 connections and one error, got %s", u.Body)
	}
	clearFault()
	if u := events.waitForReasonState(t, "FRESH"); len(u.Connections) != 7 {
		t.Errorf("expected all 7 connections, got %s", u.Body)
	}
}

func TestStreamWithOneCredentialWatchesOneProvider(t *testing.T) {
	t.Parallel()
	request := gatewaytest.Request{Credentials: gatewaytest.Credentials{Reason: watcher.Reason}, Query: updatesQuery}
	u := subscribeOverSSE(t, gatewaytest.Start(t, startSmallSimulator(t).URL), request).readUpdate(t)
	if len(u.Connections) != 3 || u.getSourceState("TURNZERO") != "NO_CREDENTIAL" || len(u.Errors) > 0 {
		t.Errorf("got %s", u.Body)
	}
}

func TestStreamsOfTwoCallersAreIsolated(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, startSmallSimulator(t).URL)
	for _, caller := range []gatewaytest.Credentials{gatewaytest.NewCaller("first"), gatewaytest.NewCaller("second")} {
		u := subscribeOverWebSocket(t, g, gatewaytest.Request{Credentials: caller, Query: updatesQuery}).readUpdate(t)
		if own := strings.Count(string(u.Body), simulator.Marker(caller.TurnZero)); own != 4 {
			t.Errorf("expected 4 sign-ins of the caller's own, got %s", u.Body)
		}
	}
}

func TestStreamEndsWithTheCodeOfAnAuthError(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		providers := startSmallSimulator(t)
		g := gatewaytest.Start(t, providers.URL, fastRenewalFlag)
		subscribe(t, g, gatewaytest.Request{Query: updatesQuery}).expectEndWithCode(t, "UNAUTHENTICATED")
		subscribe(t, g, gatewaytest.Request{Credentials: gatewaytest.Credentials{Reason: "wrong"}, Query: updatesQuery}).expectEndWithCode(t, "UNAUTHENTICATED")

		events := subscribe(t, g, allUpdatesRequest)
		events.readUpdate(t)
		providers.Revoke(watcher.Reason)
		events.expectEndWithCode(t, "UNAUTHENTICATED")
		waitForSubscriberCount(t, g, 0)
	})
}

func TestStreamRespectsRetryAfter(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	events := subscribeOverSSE(t, gatewaytest.Start(t, providers.URL, fastRenewalFlag), allUpdatesRequest)
	events.readUpdate(t)
	providers.SetFault(reasonDown, simulator.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3600"}}})
	events.waitForReasonState(t, "STALE")
	providers.ResetCalls()
	gatewaytest.WaitUntil(t, "three renewals at TurnZero", func() bool { return providers.Calls(simulator.Match{Provider: simulator.TurnZero}) >= 3 })
	if calls := providers.Calls(reasonDown); calls > 2 { // self and connections may have been in flight
		t.Errorf("Reason got %d calls during its Retry-After", calls)
	}
}
