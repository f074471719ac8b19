package webhook

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"
	"time"

	"switchboard/graph"
	"switchboard/history"
)

// jsonOptions accept any text that history does.
var jsonOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

type standardMessage struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      eventData `json:"data"`
}

// eventData has every field of the graph's Event, including those that are null.
type eventData struct {
	Account            string                    `json:"account"`
	ID                 string                    `json:"id"`
	Kind               string                    `json:"kind"`
	Provider           string                    `json:"provider"`
	ObservedAt         time.Time                 `json:"observedAt"`
	PreviousObservedAt *time.Time                `json:"previousObservedAt"`
	SubjectKey         *string                   `json:"subjectKey"`
	SubjectName        string                    `json:"subjectName"`
	ServiceID          *string                   `json:"serviceId"`
	Changes            []changeData              `json:"changes"`
	AffectedReasons    *[]history.AffectedReason `json:"affectedReasons"`
}

type changeData struct {
	Field  string         `json:"field"`
	Before jsontext.Value `json:"before"`
	After  jsontext.Value `json:"after"`
}

func encodeStandardMessage(account, id string, event *history.Event) ([]byte, error) {
	data := eventData{
		Account: account, ID: id, Kind: string(event.Kind), Provider: string(event.Provider),
		ObservedAt: event.ObservedAt, PreviousObservedAt: newOptional(event.PreviousObservedAt.UTC()),
		SubjectKey: newOptional(event.SubjectKey), SubjectName: event.SubjectName, ServiceID: newOptional(event.ServiceID),
	}
	for _, change := range event.Changes {
		data.Changes = append(data.Changes, changeData(change))
	}
	if event.AffectedReasons != nil {
		data.AffectedReasons = &event.AffectedReasons
	}
	return json.Marshal(standardMessage{formatType(event.Kind), event.ObservedAt, data}, jsonOptions)
}

// formatType converts CONNECTION_BROKEN to connection.broken.
func formatType(kind graph.EventKind) string {
	return strings.ToLower(strings.Replace(string(kind), "_", ".", 1))
}

// newOptional returns nil for the zero value.
func newOptional[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}
