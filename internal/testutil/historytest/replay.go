package historytest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"switchboard/graph"
	"switchboard/upstream/simulator"
)

// replay applies events to the baseline. It returns an error for the first that is repeated or invented, or is of the wrong
// kind. Otherwise it returns the keys of the subjects whose state is not the provider's yet.
func (m *model) replay(events []Event, reasonKeys []string) (outdatedKeys []string, _ error) {
	r := replayer{model: m, reasonKeys: reasonKeys, indexes: map[string]int{}, lastValues: map[[2]string]string{}, isFailed: map[string]bool{}}
	for i, event := range events {
		if i > 0 && (event.ID <= events[i-1].ID || event.ObservedAt.Before(events[i-1].ObservedAt)) {
			return nil, fmt.Errorf("event %d is out of order: %+v", i, event)
		}
		if err := r.applyEvent(event); err != nil {
			return nil, fmt.Errorf("event %d %w: %+v\nthe subject's states: %v", i, err, event, m.states[event.SubjectKey])
		}
	}
	for key, states := range m.states {
		if !maps.Equal(states[r.indexes[key]], states[len(states)-1]) {
			outdatedKeys = append(outdatedKeys, key)
		}
	}
	for provider, isFailed := range r.isFailed {
		if isFailed {
			outdatedKeys = append(outdatedKeys, provider)
		}
	}
	return outdatedKeys, nil
}

// replayer is the state that a consumer of the events has.
type replayer struct {
	*model
	reasonKeys []string
	indexes    map[string]int       // of each subject's state in model.states
	lastValues map[[2]string]string // by key and field, including the fields that the model does not change
	isFailed   map[string]bool      // by provider
}

func (r *replayer) applyEvent(event Event) error {
	if isFailed := event.Kind == graph.EventKindSourceFailed; isFailed || event.Kind == graph.EventKindSourceRecovered {
		if r.isFailed[event.Provider] == isFailed {
			return errors.New("repeats the source's state")
		}
		r.isFailed[event.Provider] = isFailed
		return nil
	}
	if len(event.Changes) == 0 || !event.PreviousObservedAt.Before(event.ObservedAt) {
		return errors.New("has no change, or no interval")
	}
	states, index := r.states[event.SubjectKey], r.indexes[event.SubjectKey]
	for _, change := range event.Changes {
		id := [2]string{event.SubjectKey, change.Field}
		if last, isKnown := r.lastValues[id]; isKnown && last != string(change.Before) {
			return fmt.Errorf("does not continue from %s = %s", change.Field, last)
		}
		if before, after := r.findKeyIndex(string(change.Before)), r.findKeyIndex(string(change.After)); after >= 0 && after < before {
			return fmt.Errorf("returns %s to what an earlier key saw", change.Field)
		}
		r.lastValues[id] = string(change.After)
	}
	if states == nil && event.Kind == graph.EventKindSettingsChanged && len(event.Changes) == 1 && event.Changes[0].Field == "allowance" {
		return nil // The model does not have the settings of an added Reason. A new key changes this field of them.
	}
	if states == nil {
		return errors.New("has an unknown subject")
	}

	before, after := states[index], state{}
	maps.Copy(after, before)
	for _, change := range event.Changes {
		if value, isModeled := before[change.Field]; isModeled && value != removeMarkers(string(change.Before)) {
			return fmt.Errorf("does not continue from %s = %s", change.Field, value)
		}
		if slices.ContainsFunc(states, func(s state) bool { return s[change.Field] != "" }) {
			after[change.Field] = removeMarkers(string(change.After))
		}
	}
	maps.DeleteFunc(after, func(_, value string) bool { return value == "null" })
	offset := slices.IndexFunc(states[index:], func(s state) bool { return maps.Equal(s, after) })
	if offset < 0 {
		return fmt.Errorf("leads to %v, which is not a later state of the subject", after)
	}
	r.indexes[event.SubjectKey] += offset
	if suffix := getKindSuffix(before, after); !strings.HasSuffix(string(event.Kind), suffix) {
		return fmt.Errorf("should have a kind that ends in %s", suffix)
	}
	return nil
}

// findKeyIndex returns the index of the Reason key whose marker value has, or -1.
func (r *replayer) findKeyIndex(value string) int {
	return slices.IndexFunc(r.reasonKeys, func(key string) bool { return strings.Contains(value, simulator.Marker(key)) })
}

func getKindSuffix(before, after state) string {
	const connected = `"CONNECTED"`
	switch {
	case len(before) == 0:
		return "_ADDED"
	case len(after) == 0:
		return "_REMOVED"
	case before["status"] == connected && after["status"] != connected:
		return "_BROKEN"
	case before["status"] != connected && after["status"] == connected:
		return "_RECOVERED"
	}
	return "_CHANGED"
}
