package recorder

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"switchboard/graph"
	"switchboard/history"
)

// subjectKind is part of the stored format.
type subjectKind string

const (
	connectionKind subjectKind = "connection"
	reasonKind     subjectKind = "reason"
	settingsKind   subjectKind = "settings"
)

// subject is a connection, a Reason or a pair's settings. Its JSON encoding is the stored format of history.Subject.State.
// One that is in an observation or a storedSource is immutable.
type subject struct {
	key         string
	status      graph.ConnectionStatus
	statusSince time.Time

	Kind      subjectKind `json:"kind"`
	Name      string      `json:"name,omitzero"`
	ServiceID string      `json:"serviceId,omitzero"` // of settings, the slug
	ReasonID  string      `json:"reasonId,omitzero"`
	// Fields is an object with the graph's names and spelling. It is nil for settings that have never been found.
	Fields jsontext.Value `json:"fields,omitzero"`

	// MissingAt is the time of the first fetch that lacked the subject, or zero if the latest had it.
	MissingAt time.Time `json:"missingAt,omitzero"`
	// SeenAt is the time of the last fetch that had it. A member of a list has one only while it is missing.
	SeenAt time.Time `json:"seenAt,omitzero"`

	// These are for connections.
	MCPRecordID string    `json:"mcpRecordId,omitzero"` // set if it can be a Reason's own
	ExpiresAt   time.Time `json:"expiresAt,omitzero"`
	IsExpiring  bool      `json:"isExpiring,omitzero"`

	// These are for settings.
	PolledAt     time.Time `json:"polledAt,omitzero"`
	ConnectionID *string   `json:"connectionId,omitzero"`
	IsExcluded   bool      `json:"isExcluded,omitzero"`
	IsShared     bool      `json:"isShared,omitzero"`
	IsNotFound   bool      `json:"isNotFound,omitzero"` // Reason has no such settings. They are kept, for a comparison if they return.
}

// jsonOptions accept any text that a provider has sent.
var jsonOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func encodeState[T subject | sourceState](state *T) jsontext.Value {
	text, _ := json.Marshal(state, jsonOptions) // Its only raw JSON is from encodeFields, and its times are in UTC.
	return text
}

// decodeState returns the zero T if text is not valid. The next observation then replaces it.
func decodeState[T subject | sourceState](text jsontext.Value) *T {
	state := new(T)
	if json.Unmarshal(text, state, jsonOptions) != nil {
		return new(T)
	}
	return state
}

// newConnectionSubject copies connection's strings. Each would otherwise retain an arena of the catalog, which maxQueueBytes does not count.
func newConnectionSubject(connection graph.Connection) *subject {
	summary := graph.SummarizeConnection(connection)
	s := &subject{Kind: connectionKind, key: strings.Clone(summary.Key), status: summary.Status, Name: strings.Clone(summary.Name), Fields: encodeFields(connection)}
	switch c := connection.(type) {
	case *graph.ServiceConnection:
		if s.ServiceID = strings.Clone(c.Service.ID); c.Adapter == graph.AdapterMcp {
			s.MCPRecordID = strings.Clone(c.RecordID)
		}
	case *graph.TurnZeroConnection:
		if c.ExpiresAt != nil {
			s.ExpiresAt, _ = c.ExpiresAt.Time() // An invalid timestamp is zero.
		}
	}
	return s
}

func newReasonSubject(reason *graph.Reason) *subject {
	return &subject{Kind: reasonKind, key: reason.Key, Name: reason.Name, ReasonID: reason.ID, Fields: encodeFields(reason)}
}

func formatSettingsKey(reasonID, slug string) string {
	return graph.JoinKey(graph.SettingsKind, reasonID, slug)
}

// newSettingsSubject accepts nil settings, for a 404.
func newSettingsSubject(reasonID, slug string, settings *graph.PluginSettings) *subject {
	s := &subject{Kind: settingsKind, key: formatSettingsKey(reasonID, slug), ServiceID: slug, ReasonID: reasonID, IsNotFound: settings == nil}
	if settings != nil {
		s.Fields, s.ConnectionID, s.IsExcluded = encodeFields(settings), settings.ReasonConnectionID, settings.Excluded
		s.IsShared = settings.Mode != nil && *settings.Mode == graph.PluginModeShared
	}
	return s
}

// unrecordedFields are the fields of the models that identify a subject, refer to another model, or change without an event.
var unrecordedFields = []string{"-", "id", "key", "provider", "slug", "reasonId", "service", "freshness", "checkedAt", "lastSuccessfulCheckAt", "renewedAt"}

// encodeFields returns the recorded fields of a pointer to a model. It uses reflection, so that a new field is recorded too.
func encodeFields[Model graph.Node](model Model) jsontext.Value {
	return appendValue(nil, reflect.ValueOf(model))
}

// appendValue spells value as a response does. The models' own JSON tags would omit nulls.
func appendValue(out []byte, value reflect.Value) []byte {
	if value.Kind() == reflect.Pointer {
		if value.IsNil() {
			return append(out, "null"...)
		}
		value = value.Elem()
	}
	var text []byte
	switch typed := value.Addr().Interface().(type) {
	case *graph.DateTime:
		if text, err := typed.AppendJSON(out); err == nil {
			return text
		}
		return append(out, "null"...)
	case *graph.JSON: // The order of an object's members is not a change.
		text, _ = jsontext.AppendFormat(nil, []byte(*typed), jsonOptions, jsontext.ReorderRawObjects(true))
		return append(out, text...)
	}
	if value.Kind() != reflect.Struct {
		text, _ = json.Marshal(value.Interface(), jsonOptions) // It is a scalar, an enum or a list of them.
		return append(out, text...)
	}
	out = append(out, '{')
	for field, fieldValue := range value.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !slices.Contains(unrecordedFields, name) {
			out = append(appendValue(append(out, `"`+name+`":`...), fieldValue), ',')
		}
	}
	return append(bytes.TrimSuffix(out, []byte(",")), '}')
}

// compareFields returns the fields that differ, by name. If before or after is nil, every field of the other that is not null does.
// Otherwise a field that only one has is ignored: it was added or removed by an upgrade.
func compareFields(before, after jsontext.Value) (changes []history.FieldChange) {
	beforeFields, afterFields := decodeFields(before), decodeFields(after)
	names := slices.AppendSeq(slices.Collect(maps.Keys(beforeFields)), maps.Keys(afterFields))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		beforeValue, isInBefore := beforeFields[name]
		afterValue, isInAfter := afterFields[name]
		if (isInBefore || before == nil) && (isInAfter || after == nil) && !bytes.Equal(beforeValue, afterValue) {
			changes = append(changes, history.FieldChange{Field: name, Before: beforeValue, After: afterValue})
		}
	}
	return changes
}

// decodeFields returns nil for a field that is null.
func decodeFields(object jsontext.Value) (fields map[string]jsontext.Value) {
	_ = json.Unmarshal(object, &fields, jsonOptions) // A nil object has no fields.
	for name, value := range fields {
		if value.Kind() == 'n' {
			fields[name] = nil
		}
	}
	return fields
}
