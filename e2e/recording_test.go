package e2e

import (
	"flag"
	"slices"
	"testing"

	"switchboard/graph"
	"switchboard/internal/testutil/databasetest"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/historytest"
	"switchboard/internal/testutil/redistest"
)

var recordingSeed = flag.Uint64("recording-seed", 1, "the seed of TestRecordingMatchesTheModel")

// The replicas on PostgreSQL share Redis, and so their responses. Those on SQLite each make their own calls.
func TestRecordingMatchesTheModel(t *testing.T) {
	t.Parallel()
	databasetest.ForEach(t, func(t *testing.T, database databasetest.Database) {
		options := historytest.Options{Seed: *recordingSeed, Database: database}
		if database.Server != nil {
			options.Flags = []string{"--redis-url=" + redistest.Start(t).URL()}
		}
		deployment := historytest.Start(t, options)
		if events := deployment.WaitForConvergence(); len(events) > 0 {
			t.Fatalf("the baseline has events: %+v", events)
		}
		deployment.MakeChange()
		getProgress := deployment.Subscribe(deployment.WaitForConvergence()[0].ID)
		deployment.RunSteps(100)

		events := deployment.WaitForConvergence()
		var expectedIDs []string
		countByKind := map[graph.EventKind]int{}
		for _, event := range events[1:] {
			expectedIDs = append(expectedIDs, event.ID)
			countByKind[event.Kind]++
		}
		gatewaytest.WaitUntil(t, "the subscriber to get the last event", func() bool {
			ids, _ := getProgress()
			return slices.Contains(ids, expectedIDs[len(expectedIDs)-1])
		})
		ids, streamCount := getProgress()
		if !slices.Equal(ids[:min(len(ids), len(expectedIDs))], expectedIDs) {
			t.Errorf("the subscriber got %q, expected %q", ids, expectedIDs)
		}
		t.Logf("%d SIGKILLs, %d streams, and %d events: %v", deployment.KillCount, streamCount, len(events), countByKind)
	})
}

func TestDemoRecordsEvents(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t, "--demo", "--cache-ttl=1s")
	var nobody gatewaytest.Credentials
	gatewaytest.WaitUntil(t, "a break whose affected Reasons are known", func() bool {
		response := gateway.Query(t, nobody, `{ events(filter: {kinds: [CONNECTION_BROKEN]}) { nodes { affectedReasons { name } } } }`).RequireOK(t)
		return slices.ContainsFunc(gatewaytest.Decode[struct{ Events struct{ Nodes []graph.Event } }](t, response).Events.Nodes,
			func(event graph.Event) bool { return len(event.AffectedReasons) > 0 })
	})
	assertContains(t, string(gateway.Query(t, nobody, `{ connections { nodes { statusSince } } }`).RequireOK(t).Data), `"statusSince":"2`)
}
