package graph

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// DateTime and JSON hold serialized JSON, so that writing one only copies bytes.

var errOutputOnly = errors.New("this scalar is not accepted as input")

// DateTime is a timestamp, or the error for a provider's value that is not a valid timestamp.
type DateTime struct {
	json string
	err  error
}

// NewDateTime formats t in UTC.
func NewDateTime(t time.Time) DateTime {
	return DateTime{json: t.UTC().Format(`"` + time.RFC3339Nano + `"`)}
}

// NewFetchTime truncates t to milliseconds, so that a fetch time is the same whether its entry came from memory or from Redis.
func NewFetchTime(t time.Time) DateTime { return NewDateTime(t.Truncate(time.Millisecond)) }

// NewInvalidDateTime returns a DateTime that serializes as null, with err at its field's path.
func NewInvalidDateTime(err error) DateTime { return DateTime{err: err} }

// Time returns the timestamp, or the error that was passed to NewInvalidDateTime.
func (d *DateTime) Time() (time.Time, error) {
	if d.err != nil {
		return time.Time{}, d.err
	}
	return time.Parse(time.RFC3339Nano, d.json[1:len(d.json)-1])
}

// AppendJSON appends the serialized value to out. The engine's bindings call it.
func (d *DateTime) AppendJSON(out []byte) ([]byte, error) { return append(out, d.json...), d.err }

// MarshalGQLContext implements graphql.ContextMarshaler.
func (d DateTime) MarshalGQLContext(_ context.Context, w io.Writer) error {
	_, _ = io.WriteString(w, d.json)
	return d.err
}

// UnmarshalGQLContext implements graphql.ContextUnmarshaler. It accepts RFC 3339, also in lower case or with a space for
// the T, and a date alone. A time without an offset is ambiguous, and is rejected.
func (d *DateTime) UnmarshalGQLContext(_ context.Context, value any) error {
	text := fmt.Sprint(value)
	normalized := strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, normalized); err == nil && t.UTC().Year() >= 0 && t.UTC().Year() <= 9999 {
			*d = NewDateTime(t)
			return nil
		}
	}
	return fmt.Errorf("%.40q is not a DateTime such as 2027-01-08T17:00:00Z, 2027-01-08T09:00:00-08:00 or 2027-01-08", text)
}

// JSON is a valid JSON value on one line.
type JSON string

// AppendJSON appends the serialized value to out. The engine's bindings call it.
func (j *JSON) AppendJSON(out []byte) ([]byte, error) { return append(out, *j...), nil }

// MarshalGQL implements graphql.Marshaler.
func (j JSON) MarshalGQL(w io.Writer) { _, _ = io.WriteString(w, string(j)) }

// UnmarshalGQL implements graphql.Unmarshaler, which gqlgen requires.
func (*JSON) UnmarshalGQL(any) error { return errOutputOnly }

// ParseEnum returns the element of values that equals a provider's text, ignoring case, or UNKNOWN if there is none.
func ParseEnum[E ~string](text string, values []E) E {
	for _, value := range values {
		if strings.EqualFold(text, string(value)) {
			return value
		}
	}
	return "UNKNOWN"
}
