package recorder_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/history"
	"switchboard/internal/provider"
	"switchboard/upstream/simulator"
)

func TestStatusChanges(t *testing.T) {
	runWithHarness(t, smallConfig, func(h *harness) {
		readStatusTimes := func() map[string]history.Subject {
			source := history.Source{Account: account, Provider: "REASON", WorkspaceID: simulator.OrgID}
			if err := h.store.ReadSource(h.Context(), &source); err != nil {
				h.Fatal(err)
			}
			return source.Subjects
		}
		const key = "reason:linear:linear-c0"
		h.startReplica(credentials)
		h.expectEvents("the baseline", 2*ttl)
		if subject, isStored := readStatusTimes()[key]; !isStored || !subject.StatusSince.IsZero() {
			h.Errorf("the baseline has %+v, expected no statusSince", subject)
		}
		h.SetConnectionStatus("linear-c0", simulator.Connected)
		h.expectEvents("a check", ttl)

		changedAt := time.Now()
		h.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		broken := h.expectEvents("a break", 3*ttl, "CONNECTION_BROKEN linear-c0")[0]
		h.expectInterval(broken, changedAt, ttl)
		h.expectChanges(broken, `auth {"type":"oauth","authorized":true} {"type":"oauth","authorized":false}`, `status "CONNECTED" "NEEDS_ATTENTION"`,
			`statusReason "The last check succeeded." "The authorization has expired. Reconnect to restore access."`)
		if broken.SubjectKey != key || broken.ServiceID != "linear" || broken.SubjectName != h.Connections()[0].Name {
			h.Errorf("the event has the wrong subject: %+v", broken)
		}

		h.UpdateConnection("linear-c0", func(c *simulator.Connection) { c.Name, c.OwnerUserID = "<b>\"\x00é", new("u1") })
		renamed := h.expectEvents("a new name", ttl, "CONNECTION_CHANGED linear-c0")[0]
		h.expectChanges(renamed, `name "`+broken.SubjectName+`" "<b>\"\u0000é"`, `ownerUserId null "u1"`)
		if since := readStatusTimes()[key].StatusSince; !since.Equal(broken.ObservedAt) {
			h.Errorf("statusSince is %v, expected %v", since, broken.ObservedAt)
		}
		h.SetConnectionStatus("linear-c0", simulator.NotConnected)
		h.expectEvents("another unhealthy status", ttl, "CONNECTION_CHANGED linear-c0")
		h.SetConnectionStatus("linear-c0", simulator.Connected)
		recovered := h.expectEvents("a recovery", ttl, "CONNECTION_RECOVERED linear-c0")[0]
		if since := readStatusTimes()[key].StatusSince; !since.Equal(recovered.ObservedAt) {
			h.Errorf("statusSince is %v, expected %v", since, recovered.ObservedAt)
		}
	})
}

func TestRemovalNeedsTwoFetches(t *testing.T) {
	runWithHarness(t, smallConfig, func(h *harness) {
		h.startReplica(credentials)
		h.SetFault(simulator.Match{Resource: simulator.Connections}, simulator.Fault{Body: `{"services":[]}`, Times: 1})
		h.expectEvents("one empty response", 4*ttl)

		h.AddConnection(simulator.Connection{ID: "new", ServiceID: "linear"})
		added := h.expectEvents("an addition", ttl, "CONNECTION_ADDED new")[0]
		removedAt := time.Now()
		h.RemoveConnection("new")
		h.expectEvents("the first fetch without it", ttl-time.Since(added.ObservedAt))
		removed := h.expectEvents("the second", ttl, "CONNECTION_REMOVED new")[0]
		h.expectInterval(removed, removedAt, 2*ttl)
		if len(added.Changes) < 10 || !slices.EqualFunc(added.Changes, removed.Changes, func(a, r history.FieldChange) bool {
			return a.Field == r.Field && a.Before == nil && r.After == nil && string(a.After) == string(r.Before)
		}) {
			h.Errorf("expected every field in both events, got %s and %s", added.Changes, removed.Changes)
		}
	})
}

func TestSignIns(t *testing.T) {
	runWithHarness(t, smallConfig, func(h *harness) {
		setLifetime := func(lifetime time.Duration) {
			h.editSignIn("conn-2", func(s *simulator.SignIn) { s.ExpiresAt, s.RenewedAt = time.Now().Add(lifetime), new(time.Now()) })
		}
		setLifetime(24*time.Hour + time.Minute)
		first := h.startReplica(credentials)
		h.expectEvents("over a day", ttl)
		h.expectEvents("under a day", 2*ttl, "CONNECTION_EXPIRING conn-2")
		first.stop()
		h.startReplica(credentials)
		setLifetime(24*time.Hour - time.Second)
		h.expectEvents("a restart, and a renewal to under a day", 2*ttl)
		setLifetime(24*time.Hour + time.Minute)
		h.expectEvents("a renewal to over a day", ttl)
		h.expectEvents("under a day again", 2*ttl, "CONNECTION_EXPIRING conn-2")
		setLifetime(2 * ttl)
		h.expectEvents("a shorter lifetime", ttl, "CONNECTION_CHANGED conn-2")
		h.expectEvents("the expiry", 3*ttl, "CONNECTION_REMOVED conn-2")
	})
}

func TestSourceFailures(t *testing.T) {
	runWithHarness(t, smallConfig, func(h *harness) {
		first, second := h.startReplica(credentials), h.startReplica(credentials)
		h.SetFault(reasonCalls, simulator.Fault{Kind: simulator.Truncated})
		h.expectEvents("a short outage", 4*time.Minute)
		h.ClearFaults()
		h.expectEvents("its end", ttl)

		failedAt := time.Now()
		h.SetFault(reasonCalls, simulator.Fault{Kind: simulator.ServerError})
		h.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		h.expectEvents("an outage", 3*time.Minute)
		first.stop()
		second.stop()
		h.startReplica(credentials)
		h.expectEvents("a restart during it", 110*time.Second)
		h.expectInterval(h.expectEvents("five minutes", 2*ttl, "SOURCE_FAILED reason")[0], failedAt, 7*time.Minute)
		h.startReplica(credentials)
		h.expectEvents("another replica", 6*time.Minute)
		h.ClearFaults()
		recovered := h.expectEvents("the recovery", ttl, "SOURCE_RECOVERED reason", "CONNECTION_BROKEN linear-c0")[0]
		h.expectChanges(recovered, `state "FAILED" "FRESH"`, `error {"code":"UPSTREAM_UNAVAILABLE"} null`)

		h.Revoke(credentials[1])
		h.expectEvents("a rejection", 2*ttl, "SOURCE_FAILED turnzero")
		h.Restore(credentials[1])
		h.expectEvents("its end", 3*ttl, "SOURCE_RECOVERED turnzero")
	})
}

func TestOneReplicasFailureIsNotTheSources(t *testing.T) {
	runWithHarness(t, smallConfig, func(h *harness) {
		h.startReplica(credentials)
		unreachable := simulator.ReasonKey("unreachable")
		h.SetFault(simulator.Match{Credential: unreachable}, simulator.Fault{Kind: simulator.ServerError})
		h.startReplica(provider.Array[string]{unreachable})
		h.expectEvents("one of two replicas fails", 12*time.Minute)
	})
}

func TestChangeDuringARestart(t *testing.T) {
	runWithHarness(t, smallConfig, func(h *harness) {
		h.startReplica(credentials).stop()
		changedAt := time.Now()
		h.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		synctest.Sleep(time.Second)
		h.startReplica(credentials)
		h.expectInterval(h.expectEvents("a restart", 0, "CONNECTION_BROKEN linear-c0")[0], changedAt, ttl)
	})
}

func TestKeyRotation(t *testing.T) {
	runWithHarness(t, simulator.Config{Services: 2, ConnectionsPerService: 2}, func(h *harness) {
		first, second := h.startReplica(credentials), h.startReplica(credentials)
		// These have the key's marker in their name or owner.
		changed := []string{"CONNECTION_CHANGED linear-c1", "CONNECTION_CHANGED personal-mcp-c1", "CONNECTION_CHANGED personal-mcp-c0"}
		rotated := provider.Array[string]{simulator.ReasonKey("rotated"), credentials[1]}
		first.useCredentials(rotated)
		h.expectEvents("one replica has the new key", 5*ttl, changed...)
		h.SetFault(reasonCalls, simulator.Fault{Kind: simulator.ServerError})
		synctest.Sleep(5 * ttl)
		h.ClearFaults()
		h.SetFault(simulator.Match{Credential: rotated[0]}, simulator.Fault{Kind: simulator.ServerError, Times: 3})
		h.expectEvents("the old key recovers first from the provider's outage", 2*ttl)
		restore := h.database.Interrupt(h.T)
		synctest.Sleep(5 * ttl)
		restore()
		h.expectEvents("both catch up after the database's", 2*ttl)
		h.Revoke(firstKey)
		h.expectEvents("the other's is revoked", 5*ttl)
		second.useCredentials(rotated)
		h.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		h.expectEvents("both have the new key", 2*ttl, "CONNECTION_BROKEN linear-c0")

		first.useCredentials(provider.Array[string]{simulator.OtherWorkspacePrefix + "key"})
		h.cursor = history.Cursor{}
		h.expectEvents("another workspace", 5*ttl)
		h.SetConnectionStatus("linear-c0", simulator.Connected)
		h.expectEvents("a change there", ttl, "CONNECTION_RECOVERED linear-c0")
	})
}

func TestOlderKeyIsRecordedWhenTheNewerIsGone(t *testing.T) {
	runWithHarness(t, simulator.Config{Services: 2, ConnectionsPerService: 1}, func(h *harness) {
		h.RemoveConnection("personal-mcp-c0") // Its name depends on the key.
		h.startReplica(credentials)
		h.startReplica(provider.Array[string]{simulator.ReasonKey("rolled-back")}).stop()
		h.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		h.expectEvents("a break", 5*ttl, "CONNECTION_BROKEN linear-c0")
	})
}

func TestDatabaseOutageLosesNoChange(t *testing.T) {
	runWithHarness(t, smallConfig, func(h *harness) {
		h.startReplica(credentials)
		restore := h.database.Interrupt(h.T)
		var changeTimes []time.Time
		for _, change := range []func(){
			func() { h.SetConnectionStatus("linear-c0", simulator.NeedsAttention) },
			func() { h.SetConnectionStatus("linear-c0", simulator.Connected) },
			func() { h.RemoveConnection("linear-c0") },
		} {
			synctest.Sleep(5 * ttl)
			change()
			changeTimes = append(changeTimes, time.Now())
		}
		h.SetSettings(simulator.ReasonID(0), "linear", simulator.PluginSettings{Excluded: true})
		synctest.Sleep(15 * time.Minute)
		h.startReplica(credentials) // It has not seen the changes, and must not overtake the other.
		restore()
		events := h.expectEvents("the database returns", 3*time.Second,
			"CONNECTION_BROKEN linear-c0", "CONNECTION_RECOVERED linear-c0", "CONNECTION_REMOVED linear-c0", "SETTINGS_CHANGED linear")
		for i, changedAt := range changeTimes {
			h.expectInterval(events[i], changedAt, 2*ttl)
		}
	})
}

func TestRecordingCostsNoMoreCallsThanMonitoring(t *testing.T) {
	runWithHarness(t, smallConfig, func(h *harness) {
		h.pollRate = 0
		h.startReplica(credentials)
		monitored := h.startReplica(provider.Array[string]{})
		accounts, _ := monitored.accounts.Current()
		accounts = slices.Clone(accounts)
		accounts[0].History, accounts[0].Credentials[0] = false, simulator.ReasonKey("monitored")
		monitored.accounts.Set(accounts)
		synctest.Sleep(time.Second)
		h.ResetCalls()
		synctest.Sleep(10 * time.Minute)
		got, expected := h.Calls(simulator.Match{Credential: firstKey}), h.Calls(simulator.Match{Credential: accounts[0].Credentials[0]})
		if got > expected+1 || got > 22 || got < 20 {
			h.Errorf("%d calls in 20 TTLs with history, and %d without", got, expected)
		}
		h.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		if event := h.expectEvents("a break", ttl, "CONNECTION_BROKEN linear-c0")[0]; event.AffectedReasons != nil {
			h.Errorf("affectedReasons is %v without polls, expected nil", event.AffectedReasons)
		}
	})
}
