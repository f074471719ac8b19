package recorder

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"maps"
	"slices"
	"strings"
	"time"

	"switchboard/history"
)

// sourceState is the stored format of history.Source.State.
type sourceState struct {
	Connections listTimes      `json:"connections,omitzero"`
	Reasons     listTimes      `json:"reasons,omitzero"`
	Status      providerStatus `json:"status,omitzero"`
	Lease       lease          `json:"lease,omitzero"`
}

// listTimes are the times of the last list that was applied. They are zero before the baseline.
type listTimes struct {
	FetchedAt  time.Time `json:"fetchedAt"`
	ReceivedAt time.Time `json:"receivedAt"`
}

// storedSource is a history.Source with its subjects decoded.
type storedSource struct {
	history.Source
	decoded        map[string]decodedSubject
	decodedVersion int64
}

type decodedSubject struct {
	*subject
	text jsontext.Value
}

// decodeSubjects updates s.decoded after a read or a commit. It decodes only the subjects that have changed.
func (s *storedSource) decodeSubjects() {
	if s.decoded != nil && s.decodedVersion == s.Version {
		return
	}
	if s.decodedVersion = s.Version; s.decoded == nil {
		s.decoded = map[string]decodedSubject{}
	}
	maps.DeleteFunc(s.decoded, func(key string, _ decodedSubject) bool { return s.Subjects[key].State == nil })
	for key, stored := range s.Subjects {
		if old := s.decoded[key]; !bytes.Equal(old.text, stored.State) || !old.statusSince.Equal(stored.StatusSince) {
			decoded := decodeState[subject](stored.State)
			decoded.key, decoded.status, decoded.statusSince = key, stored.Status, stored.StatusSince
			s.decoded[key] = decodedSubject{decoded, stored.State}
		}
	}
}

// draft is a storedSource with uncommitted changes.
type draft struct {
	source *storedSource
	sourceState
	initialState sourceState
	changed      map[string]*subject // nil for a removed subject
	events       []history.Event
}

// newDraft reads the latest version of s.
func (s *storedSource) newDraft(ctx context.Context, store *history.Store) (*draft, error) {
	if err := store.ReadSource(ctx, &s.Source); err != nil {
		return nil, err
	}
	s.decodeSubjects()
	state := decodeState[sourceState](s.State)
	return &draft{source: s, sourceState: *state, initialState: *state, changed: map[string]*subject{}}, nil
}

// getSubject returns nil if there is no such subject.
func (d *draft) getSubject(key string) *subject {
	if s, isChanged := d.changed[key]; isChanged {
		return s
	}
	return d.source.decoded[key].subject
}

// listSubjects returns the subjects of one kind, in no order.
func (d *draft) listSubjects(kind subjectKind) (subjects []*subject) {
	for key, s := range d.source.decoded {
		if _, isChanged := d.changed[key]; s.Kind == kind && !isChanged {
			subjects = append(subjects, s.subject)
		}
	}
	for _, s := range d.changed {
		if s != nil && s.Kind == kind {
			subjects = append(subjects, s)
		}
	}
	return subjects
}

func sortByKey(subjects []*subject) []*subject {
	slices.SortFunc(subjects, func(a, b *subject) int { return strings.Compare(a.key, b.key) })
	return subjects
}

// commit stores d, unless it has no change.
func (d *draft) commit(ctx context.Context, store *history.Store) error {
	if d.sourceState == d.initialState && len(d.changed) == 0 {
		return nil
	}
	change := history.Change{State: encodeState(&d.sourceState), Subjects: map[string]history.Subject{}, Events: d.events}
	if d.Connections != d.initialState.Connections {
		change.FetchedAt = d.Connections.FetchedAt
	}
	for key, s := range d.changed {
		if s == nil {
			change.Removed = append(change.Removed, key)
		} else {
			change.Subjects[key] = history.Subject{State: encodeState(s), StatusSince: s.statusSince, Status: s.status}
		}
	}
	return store.Commit(ctx, &d.source.Source, change)
}
