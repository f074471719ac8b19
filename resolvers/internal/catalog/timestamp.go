package catalog

import (
	"time"

	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/upstream/strictjson"
)

// invalidDateTimes holds, for each provider, the DateTime that all of its invalid timestamps share.
var invalidDateTimes = provider.Map(func(p provider.Descriptor) *graph.DateTime {
	err := graph.ProviderErrorf(p.Enum, graph.CodeUpstreamInvalid, "%s sent a timestamp that is not a date and time with a zone. The rest of the response is valid.", p.Name)
	return new(graph.NewInvalidDateTime(err))
})

// parseDateTime parses a required timestamp. If raw is invalid or absent, the result serializes as null with an error.
func parseDateTime(providerEnum graph.Provider, raw strictjson.Timestamp) *graph.DateTime {
	parsed, ok := strictjson.ParseTimestamp(raw)
	if !ok {
		return invalidDateTimes[provider.IndexOf(providerEnum)]
	}
	return new(graph.NewDateTime(parsed))
}

func parseNullableDateTime(providerEnum graph.Provider, raw strictjson.Timestamp) *graph.DateTime {
	if len(raw) == 0 {
		return nil
	}
	return parseDateTime(providerEnum, raw)
}

// timeState says whether a timestamp has a value and, if not, why.
type timeState int8

const (
	timeInapplicable timeState = iota // The provider has no such field.
	timeNull                          // The provider sent null: the event has never happened.
	timeValid
	timeInvalid
)

// evaluate returns the result of a condition on a timestamp in state s. isMet is used only for timeNull and timeValid.
func (s timeState) evaluate(isMet bool) matchResult {
	switch {
	case s == timeInvalid:
		return undecided
	case s != timeInapplicable && isMet:
		return match
	}
	return mismatch
}

// timestampKey is a provider's timestamp, parsed for filtering and sorting. The numbers are zero unless state is timeValid.
type timestampKey struct {
	sinceFetch  time.Duration // negative if the timestamp precedes the fetch
	unixSeconds int64
	nanoseconds int32
	state       timeState
}

func newTimestampKey(value *graph.DateTime, fetchedAt time.Time) timestampKey {
	if value == nil {
		return timestampKey{state: timeNull}
	}
	parsed, err := value.Time()
	if err != nil {
		return timestampKey{state: timeInvalid}
	}
	return timestampKey{parsed.Sub(fetchedAt), parsed.Unix(), int32(parsed.Nanosecond()), timeValid}
}

func (k timestampKey) isAtMost(sinceFetch time.Duration) matchResult {
	return k.state.evaluate(k.state == timeValid && k.sinceFetch <= sinceFetch)
}

func (k timestampKey) isNullOrOlderThan(age time.Duration) matchResult {
	return k.state.evaluate(k.state == timeNull || k.sinceFetch < -age)
}

func (k timestampKey) sortKey() sortKey {
	if k.state == timeValid {
		return sortKey{k.unixSeconds, int64(k.nanoseconds)}
	}
	return sortKeysByState[k.state]
}
