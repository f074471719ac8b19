package historytest

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"sync"
	"time"

	"switchboard/graph"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/poll"
	"switchboard/internal/wait"
)

// Event is an event as a client reads it.
type Event struct {
	ID                 string          `json:"id"`
	Kind               graph.EventKind `json:"kind"`
	Provider           string          `json:"provider"`
	ObservedAt         time.Time       `json:"observedAt"`
	PreviousObservedAt time.Time       `json:"previousObservedAt"`
	SubjectKey         string          `json:"subjectKey"`
	Changes            []struct {
		Field  string         `json:"field"`
		Before jsontext.Value `json:"before"`
		After  jsontext.Value `json:"after"`
	} `json:"changes"`
}

// readEvents returns the account's whole log.
func (d *Deployment) readEvents() (events []Event, _ error) {
	const query = `query ($after: String) { events(after: $after, first: 1000, orderBy: OLDEST_FIRST) {
		nodes { id kind provider observedAt previousObservedAt subjectKey changes { field before after } } pageInfo { hasNextPage } } }`
	for variables := (gatewaytest.Object{}); ; variables["after"] = events[len(events)-1].ID {
		response := d.GetReplica(0).Send(d.t, gatewaytest.Request{Credentials: d.Client, Query: query, Variables: variables})
		if len(response.Errors) > 0 {
			return nil, fmt.Errorf("cannot read the events: %s", response)
		}
		page := gatewaytest.Decode[struct {
			Events struct {
				Nodes    []Event
				PageInfo struct{ HasNextPage bool }
			}
		}](d.t, response).Events
		if events = append(events, page.Nodes...); !page.PageInfo.HasNextPage {
			return events, nil
		}
	}
}

// WaitForConvergence returns the log once replaying it over the baseline gives the providers' present state.
// It fails the test if an event is repeated or invented.
func (d *Deployment) WaitForConvergence() (events []Event) {
	d.t.Helper()
	var outdatedKeys []string
	var readErr error
	if err := poll.Until(d.t.Context(), "the events to reach the providers' state", stepInterval, func() (_ bool, err error) {
		if events, readErr = d.readEvents(); readErr != nil { // The database may still be recovering.
			return false, nil //nolint:nilerr // It is reported after a timeout.
		}
		outdatedKeys, err = d.model.replay(events, d.reasonKeys)
		return len(outdatedKeys) == 0, err
	}); err != nil {
		d.requireNoError(fmt.Errorf("%w\noutdated subjects: %q; the last read's error: %w", err, outdatedKeys, readErr))
	}
	return events
}

// Subscribe follows the events after a cursor until the test ends. Whenever its stream breaks, it continues from its last id
// on the next replica. getProgress returns the ids that it has received, and the number of streams that had any.
func (d *Deployment) Subscribe(after string) (getProgress func() (ids []string, streamCount int)) {
	var (
		mu          sync.Mutex
		ids         []string
		streamCount int
		running     sync.WaitGroup
	)
	readStream := func(ctx context.Context, replica *gatewaytest.Gateway) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := replica.OpenEventStream(ctx, gatewaytest.Request{
			Credentials: d.Client, Query: `subscription ($after: String) { events(after: $after) { id } }`, Variables: gatewaytest.Object{"after": after},
		})
		for isFirst := true; err == nil; isFirst = false {
			var message struct{ Data struct{ Events Event } }
			_, data, err := stream.Next()
			if err != nil || json.Unmarshal(data, &message, json.MatchCaseInsensitiveNames(true)) != nil || message.Data.Events.ID == "" {
				return
			}
			after = message.Data.Events.ID
			mu.Lock()
			if ids = append(ids, after); isFirst {
				streamCount++
			}
			mu.Unlock()
		}
	}
	running.Go(func() {
		for i := 0; wait.Sleep(d.t.Context(), stepInterval); i++ {
			readStream(d.t.Context(), d.GetReplica(i))
		}
	})
	d.t.Cleanup(running.Wait)
	return func() ([]string, int) {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(ids), streamCount
	}
}
