package main

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// maxDescribedViolations limits the descriptions of each kind, because one cause can affect thousands of responses.
const maxDescribedViolations = 3

// freshnessPattern matches an entry's fetchedAt and stale fields.
var freshnessPattern = regexp.MustCompile(`"fetchedAt":"([^"]*)","stale":(true|false)`)

// describeViolation formats o's request and response, and the faults near it in time.
func (c *checker) describeViolation(kind violation, o observation) string {
	var text strings.Builder
	writeLine := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "  %-17s%s\n", label+":", fmt.Sprintf(format, args...))
	}
	fmt.Fprintf(&text, "soak: %s\n", kind)
	writeLine("sent", "%s, the origin of the times below", o.start.Format(time.RFC3339Nano))
	writeLine("latency", "%s", o.latency)
	writeLine("replica", "%s, started at %s", o.replica.URL, formatOffset(o.replica.Started, o.start))
	writeLine("caller", "%s, one-time: %t", o.caller.Reason, o.caller.isOneTime)
	writeLine("query", "%s", strings.Join(strings.Fields(o.query), " "))
	writeLine("stale", "%t, with a TTL of %s", o.Extensions.Stale, soakTTL)
	writeLine("fetched", "%s", formatFetchTimes(o))
	writeLine("errors", "%s", formatErrors(o.timedResponse))
	if o.refresh != nil {
		writeLine("last refresh", "%s, on %s", formatOffset(o.refresh.start, o.start), o.refresh.replica.URL)
	}
	writeLine("provider faults", "%s", c.providerFaults.describeAround(o.start))
	writeLine("caller's faults", "%s", o.caller.providerFaults.describeAround(o.start))
	writeLine("revocations", "%s", o.caller.revocations.describeAround(o.start))
	writeLine("Redis faults", "%s", c.redisFaults.describeAround(o.start))
	writeLine("floods", "%s", c.floods.describeAround(o.start))
	writeLine("response", "%s", o.Response)
	return text.String()
}

// formatFetchTimes formats the provider's oldest timestamp, then each fetchedAt in the response.
func formatFetchTimes(o observation) string {
	var values []string
	if timestamp := o.FindOldestTimestamp(); !timestamp.IsZero() {
		values = append(values, formatOffset(timestamp, o.start)+" by the oldest timestamp")
	}
	for _, match := range freshnessPattern.FindAllStringSubmatch(string(o.Data), -1) {
		fetchedAt, _ := time.Parse(time.RFC3339Nano, match[1])
		text := formatOffset(fetchedAt, o.start)
		if match[2] == "true" {
			text += " (stale)"
		}
		values = append(values, text)
	}
	return formatList(values)
}

func formatErrors(r timedResponse) string {
	if r.err != nil {
		return r.err.Error()
	}
	var descriptions []string
	for _, o := range r.Errors {
		descriptions = append(descriptions, fmt.Sprintf("%s at %s: %s", o.Extensions.Code, o.Path, o.Message))
	}
	return formatList(descriptions)
}

// formatOffset formats t relative to from. Its precision distinguishes data that expired during a short request from data
// that expired before it.
func formatOffset(t, from time.Time) string { return fmt.Sprintf("%+.4fs", t.Sub(from).Seconds()) }

func formatList(items []string) string { return cmp.Or(strings.Join(items, "; "), "none") }
