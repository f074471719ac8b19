package catalog

import (
	"testing"
	"time"

	"switchboard/graph"
	"switchboard/upstream/reason"
	"switchboard/upstream/strictjson"
)

func TestUnchangedConnectionIsAddedWhenItStartsToMatchATimeFilter(t *testing.T) {
	lastSuccess := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	payload := &reason.Catalog{Services: []reason.Service{{ID: "linear", Connections: []reason.Connection{
		{ID: "c1", LastSuccessfulCheckAt: strictjson.Timestamp(`"2030-01-01T00:00:00Z"`)},
	}}}}
	before, after := New(payload, lastSuccess.Add(time.Minute)).Connections(), New(payload, lastSuccess.Add(time.Minute+time.Second)).Connections()
	if changes := after.Diff(before, Filter{}); len(changes) > 0 {
		t.Errorf("got the change %+v with no filter, expected none", changes[0])
	}
	filter, _, _ := NewConnectionFilter(&graph.ConnectionFilter{NoSuccessWithinSeconds: new(60)})
	if changes := after.Diff(before, filter); len(changes) != 1 || changes[0].Kind != graph.ChangeKindAdded {
		t.Errorf("got %d changes, expected one ADDED", len(changes))
	}
}
