package strictjson_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"switchboard/upstream/strictjson"
)

func normalizeTimestamp(text string) string {
	parsed, ok := strictjson.ParseTimestamp(strictjson.Timestamp(strconv.Quote(text)))
	if !ok {
		return "unreadable"
	}
	return parsed.UTC().Format(time.RFC3339Nano)
}

func TestTimestampFormats(t *testing.T) {
	for expected, inputs := range map[string][]string{
		"2090-10-16T12:00:00Z": {
			"2090-10-16T12:00:00Z", " 2090-10-16t12:00:00z\n", "2090-10-16 12:00:00+00", "2090-10-16T12:00:00+0000", "2090-10-16T12:00:00-00:00",
			"20901016T120000Z", "2090-10-16T12:00Z", "2090-10-16T12Z", "2090-289T12:00Z", "2090289T12Z", "2090-W42-1T12:00Z", "2090W421T1200Z",
			"2090-10-16 17:30:00.0000000 +05:30", "2090-10-16 04:00:00 -8:00", "2090-10-16T07:00:00−05:00", "2090-10-16 12:19:32+00:19:32",
			"2090-10-16 12:00:00 UTC", "2090-10-16 12:00:00 GMT", "2090-10-16 14:00:00 +0200 CEST", "2090-10-16 16:00:00 +0400 +04",
			"2090-10-16T14:00+02:00[Europe/Paris]", "2090-10-16T12:00Z[UTC]", "2090-10-16T12,5+00:30", "2090-10-15T24:00:00-12",
		},
		"2090-10-16T12:00:00.123456789Z": {"2090-10-16 12:00:00,123456789+00", "2090-10-16 12:00:00.123456789012 Z"},
		"2090-10-16T12:00:15Z":           {"2090-10-16T12:00.25Z"},
		"2017-01-01T00:00:00Z":           {"2016-12-31T23:59:60Z", "2016-12-31T23:59:60+0000", "2016-W52-7T00Z"},
		"unreadable": {
			"", "never", "infinity", "1767225600", "2090-10-16", "2090-10-16Z", "2090-10-16T12:00:00", "2090-10-16 12:00:00.5", "2090-10T12:00Z",
			"2090-10-16 12:00:00 CST", "2090-10-16 12:00:00 UTC+2", "2090-10-16 12:00:00+530", "10/11/2090 12:00:00Z", "10-11-2090 12:00:00Z",
			"2090-02-30 12:00:00Z", "2090-366T12Z", "2090-W53-1T12Z", "2090-W00-1T12Z", "2090-10-16 24:00:01Z", "2090-10-16 12:60:00Z",
			"2090-10-16 12:00:61Z", "2090-10-16 12:00:00+25", "2090-10-16 12:00:00+00 BC", "9999-12-31 23:00:00-02",
		},
	} {
		for _, text := range inputs {
			if got := normalizeTimestamp(text); got != expected {
				t.Errorf("%q is %s, expected %s", text, got, expected)
			}
		}
	}
}

func TestRandomTimesRoundTripInEachFormat(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		parsed := time.Unix(rng.Int64N(1<<33), rng.Int64N(1e9)).In(time.FixedZone("", (rng.IntN(105)-48)*15*60))
		year, week := parsed.ISOWeek()
		dates := []string{
			parsed.Format(time.DateOnly), parsed.Format("20060102"), parsed.Format("2006-002"), parsed.Format("2006002"),
			fmt.Sprintf("%d-W%02d-%d", year, week, (parsed.Weekday()+6)%7+1),
		}
		for _, date := range dates {
			for _, clock := range []string{"T150405.999999999Z0700", " 15:04:05,000000000 -07:00"} {
				text := date + parsed.Format(clock)
				if got, expected := normalizeTimestamp(text), parsed.UTC().Format(time.RFC3339Nano); got != expected {
					t.Fatalf("%q is %s, expected %s", text, got, expected)
				}
			}
		}
	}
}
