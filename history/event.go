package history

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/jsontext"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"switchboard/graph"
)

// Event is an entry of the log. Its JSON encoding is the stored format of history_events.details.
type Event struct {
	// Cursor, whose String is the event's id, and Provider are set when the event is read. Commit ignores them.
	Cursor   Cursor         `json:"-"`
	Provider graph.Provider `json:"-"`

	Kind graph.EventKind `json:"-"`
	// ObservedAt is stored in milliseconds. Commit raises it to that of the account's previous event, if that is later.
	ObservedAt         time.Time `json:"-"`
	PreviousObservedAt time.Time `json:"previousObservedAt,omitzero"`

	SubjectKey  string `json:"subjectKey,omitzero"`
	SubjectName string `json:"subjectName"`
	ServiceID   string `json:"serviceId,omitzero"`
	// ReasonID is the Reason that is the subject, or that has the settings. The filter reasonIds matches it.
	ReasonID string        `json:"reasonId,omitzero"`
	Changes  []FieldChange `json:"changes,omitempty"`
	// AffectedReasons is nil if they are unknown or do not apply, and empty if there are none.
	AffectedReasons []AffectedReason `json:"affectedReasons,omitzero"`
}

// FieldChange is the change of one field of the graph. A nil value is null.
type FieldChange struct {
	Field  string         `json:"field"`
	Before jsontext.Value `json:"before,omitzero"`
	After  jsontext.Value `json:"after,omitzero"`
}

// AffectedReason is a Reason that depended on the event's connection.
type AffectedReason struct {
	ReasonID string `json:"reasonId"`
	Name     string `json:"name"`
	Own      bool   `json:"own"`
}

// counterBits is the width of the part of a sequence that orders the events of one millisecond.
const counterBits = 20

// getFirstSequence returns the lowest sequence of t's millisecond. It clamps t to the range of sequences, the years 1970 to 2248.
func getFirstSequence(t time.Time) int64 {
	return min(max(t.UnixMilli(), 0), 1<<(63-counterBits)-1) << counterBits
}

func getObservedAt(sequence int64) time.Time { return time.UnixMilli(sequence >> counterBits).UTC() }

// Cursor is a position in an account's log. The zero Cursor precedes the oldest event of every log.
type Cursor struct {
	logID    string
	sequence int64
}

// String returns the id of the event at c. Ids sort as text in the order of their log.
func (c Cursor) String() string { return fmt.Sprintf("evt_%s_%016x", c.logID, c.sequence) }

var cursorPattern = regexp.MustCompile(`^evt_([a-z2-7]{16})_([0-9a-f]{16})$`)

// ParseCursor reverses Cursor.String.
func ParseCursor(id string) (_ Cursor, ok bool) {
	match := cursorPattern.FindStringSubmatch(id)
	if match == nil {
		return Cursor{}, false
	}
	sequence, err := strconv.ParseInt(match[2], 16, 64)
	return Cursor{strings.Clone(match[1]), sequence}, err == nil && sequence < math.MaxInt64
}

// IsBefore reports whether c has a lower sequence than other.
func (c Cursor) IsBefore(other Cursor) bool { return c.sequence < other.sequence }

// IsInLogOf reports whether c is a position in the same log as other.
func (c Cursor) IsInLogOf(other Cursor) bool { return c == Cursor{} || c.logID == other.logID }

// The fields that have terms. These values and hashTerm are part of the stored format.
const (
	subjectField = "subject"
	serviceField = "service"
	reasonField  = "reason"
	pairField    = "pair" // a service and a Reason, each of which may have many events when the two together have few
)

// universalTerm is a term of every event.
const universalTerm int64 = 0

// hashTerm returns the term for a value of field. A hash keeps the index's rows small, whatever the provider's ids contain.
func hashTerm(field, value string) int64 {
	sum := sha256.Sum256([]byte(field + ":" + value))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// listTerms returns the distinct terms under which e is indexed.
func (e *Event) listTerms() []int64 {
	terms := []int64{universalTerm}
	addTerm := func(field, value string) {
		if value != "" {
			terms = append(terms, hashTerm(field, value))
		}
	}
	addTerm(subjectField, e.SubjectKey)
	addTerm(serviceField, e.ServiceID)
	addReason := func(id string) {
		addTerm(reasonField, id)
		if id != "" && e.ServiceID != "" {
			addTerm(pairField, graph.JoinKey(e.ServiceID, id))
		}
	}
	addReason(e.ReasonID)
	for _, reason := range e.AffectedReasons {
		addReason(reason.ReasonID)
	}
	slices.Sort(terms)
	return slices.Compact(terms)
}
