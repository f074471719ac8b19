package strictjson

import (
	"encoding/json/jsontext"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Timestamp is an unparsed JSON value, so that an invalid one fails only its own field and not the whole response. It is
// empty if the member was null or missing.
type Timestamp = jsontext.Value

// ParseTimestamp parses a JSON string with a date, a time and a zone, in ISO 8601 or an SQL database's format. It rejects
// ambiguous input: a time with no zone, an abbreviation such as CST, or a number.
func ParseTimestamp(raw Timestamp) (parsed time.Time, ok bool) {
	unquoted, err := jsontext.AppendUnquote(nil, raw)
	if err != nil {
		return time.Time{}, false
	}
	text := strings.ToUpper(strings.TrimSpace(string(unquoted)))
	// RFC 3339 is tried first, since a catalog has thousands of timestamps and the regular expression is slow.
	if parsed, err = time.Parse(time.RFC3339, text); err != nil {
		if parsed, ok = parseISO8601(text); !ok {
			return time.Time{}, false
		}
	}
	year := parsed.UTC().Year()
	return parsed, year >= 0 && year <= 9999
}

var iso8601 = regexp.MustCompile(`^(?P<date>[-\dW]{7,10})(?:T| +)` +
	`(?P<hour>\d\d)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d))?)?(?P<fraction>[.,]\d+)? *` +
	// After an offset, Go adds the zone's abbreviation and Java its name in brackets. Neither changes the instant.
	`(?:Z|UTC|GMT|(?P<sign>[-+−])(?P<offset>\d\d(?::?\d\d){0,2}|\d(?::\d\d)?)(?: [A-Z]{3,5}| [-+]\d{2,4})?)(?:\[[^\]]+\])*$`)

func parseISO8601(text string) (parsed time.Time, ok bool) {
	parts := iso8601.FindStringSubmatch(text)
	if parts == nil {
		return time.Time{}, false
	}
	part := func(name string) string { return parts[iso8601.SubexpIndex(name)] }
	day, dayOK := parseDate(part("date"))
	clock, clockOK := parseClock(part("hour")+part("minute")+part("second"), part("fraction"))
	offset, offsetOK := parseClock(strings.ReplaceAll(part("offset"), ":", ""), "")
	if part("sign") == "+" {
		offset = -offset
	}
	return day.Add(clock + offset), dayOK && clockOK && offsetOK
}

var weekDate = regexp.MustCompile(`^(\d{4})-?W(\d\d)-?([1-7])$`)

// parseDate reads a calendar date (2090-10-16), an ordinal date (2090-289) or a week date (2090-W42-1), with or without hyphens.
func parseDate(text string) (midnight time.Time, ok bool) {
	for _, layout := range []string{time.DateOnly, "20060102", "2006-002", "2006002"} {
		if day, err := time.Parse(layout, text); err == nil {
			return day, true
		}
	}
	parts := weekDate.FindStringSubmatch(text)
	if parts == nil {
		return time.Time{}, false
	}
	year, week, weekday := parseDigits(parts[1]), parseDigits(parts[2]), parseDigits(parts[3])
	// Week 1 is the one with 4 January in it, and weeks begin on Monday.
	fourth := time.Date(year, time.January, 4, 0, 0, 0, 0, time.UTC)
	daysSinceMonday := (int(fourth.Weekday()) + 6) % 7
	day := fourth.AddDate(0, 0, 7*(week-1)+(weekday-1)-daysSinceMonday)
	_, actualWeek := day.ISOWeek()
	return day, actualWeek == week
}

// parseClock reads hh, hhmm or hhmmss, and a decimal fraction of the last of those.
// 24:00 is the end of the day, and a leap second is read as the second after it.
func parseClock(digits, fraction string) (sinceMidnight time.Duration, ok bool) {
	if len(digits)%2 == 1 { // SQL may leave out an offset's leading zero.
		digits = "0" + digits
	}
	fields := []struct {
		unit string
		most int
	}{{"h", 24}, {"m", 59}, {"s", 60}}[:len(digits)/2]
	for i, field := range fields {
		value := digits[2*i : 2*i+2]
		if parseDigits(value) > field.most {
			return 0, false
		}
		if i == len(fields)-1 {
			value += strings.Replace(fraction, ",", ".", 1)
		}
		duration, _ := time.ParseDuration(value + field.unit) // It is a number below 61.
		sinceMidnight += duration
	}
	return sinceMidnight, sinceMidnight <= 24*time.Hour || !strings.HasPrefix(digits, "24")
}

// parseDigits converts digits that a regular expression has already validated.
func parseDigits(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}
