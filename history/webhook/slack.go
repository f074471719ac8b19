package webhook

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"switchboard/graph"
	"switchboard/history"
)

// These limits are in bytes, after escaping. They keep a message under the 4,000 characters at which Slack splits one.
const (
	maxEntriesBytes = 3200 // One entry always fits.
	maxListBytes    = 1100
	maxValueBytes   = 160
)

type slackMessage struct {
	Text string `json:"text"`
	// These are always false, so that a provider's text is neither formatted nor fetched.
	Markdown    bool `json:"mrkdwn"`
	UnfurlLinks bool `json:"unfurl_links"`
	UnfurlMedia bool `json:"unfurl_media"`
}

// urgentKinds get the space first in a message that cannot describe every event.
var urgentKinds = []graph.EventKind{graph.EventKindConnectionBroken, graph.EventKindConnectionRemoved, graph.EventKindSourceFailed}

func encodeSlackMessage(account string, events []history.Event) ([]byte, error) {
	entries, size := make([]string, len(events)), 0
	for _, isUrgent := range []bool{true, false} {
		for i := range events {
			if size <= maxEntriesBytes && slices.Contains(urgentKinds, events[i].Kind) == isUrgent {
				entry := describeEvent(&events[i]) + "\n\n"
				if size += len(entry); size <= maxEntriesBytes {
					entries[i] = entry
				}
			}
		}
	}
	text := strings.Join(entries, "")
	omittedCounts := map[graph.EventKind]int{}
	for i, entry := range entries {
		if entry == "" {
			omittedCounts[events[i].Kind]++
		}
	}
	if len(omittedCounts) > 0 {
		var counts []string
		for _, kind := range graph.AllEventKind {
			if count := omittedCounts[kind]; count > 0 {
				counts = append(counts, fmt.Sprintf("%s (%d)", describeKind(kind), count))
			}
		}
		text += "More events are in the history: " + strings.Join(counts, ", ") + "\n\n"
	}
	return json.Marshal(slackMessage{Text: text + "Account: " + escapeText(account)}, jsonOptions)
}

// describeKind converts CONNECTION_BROKEN to "Connection broken".
func describeKind(kind graph.EventKind) string {
	return string(kind[:1]) + strings.ToLower(strings.ReplaceAll(string(kind[1:]), "_", " "))
}

func describeEvent(event *history.Event) string {
	text := describeKind(event.Kind) + ": " + escapeText(event.SubjectName)
	if event.ServiceID != "" {
		text += " (" + escapeText(event.ServiceID) + ")"
	}
	changesLabel, timeLabel := "\nChanges: ", "\nAt: "
	if event.Kind == graph.EventKindConnectionBroken || event.Kind == graph.EventKindSourceFailed {
		changesLabel, timeLabel = "\nCause: ", "\nSince: "
	}
	if changes := describeChanges(event); len(changes) > 0 {
		text += changesLabel + joinItems(changes, "; ")
	}
	since := event.ObservedAt
	if event.Kind == graph.EventKindSourceFailed { // It is recorded minutes after the last fresh data.
		since = cmp.Or(event.PreviousObservedAt, since)
	}
	text += timeLabel + since.UTC().Format("2006-01-02 15:04:05 MST")
	if event.AffectedReasons != nil || event.Kind == graph.EventKindConnectionBroken && event.Provider == graph.ProviderReason {
		text += "\nAffected Reasons: " + describeReasons(event.AffectedReasons)
	}
	return text
}

// describeChanges puts the status and its reason first. It omits the other fields of a subject that was added or removed.
func describeChanges(event *history.Event) []string {
	isWholeSubject := strings.HasSuffix(string(event.Kind), "_ADDED") || strings.HasSuffix(string(event.Kind), "_REMOVED")
	var statuses, others []string
	for _, change := range event.Changes {
		before, after := describeValue(change.Before), describeValue(change.After)
		text := change.Field + " " + before + " → " + after
		if before == after {
			text = change.Field + " changed"
		}
		if strings.HasPrefix(change.Field, "status") {
			statuses = append(statuses, text)
		} else if !isWholeSubject {
			others = append(others, text)
		}
	}
	return append(statuses, others...)
}

// describeValue quotes a phrase. It elides an object, unless it is the error of a source.
func describeValue(value jsontext.Value) string {
	text := string(value)
	switch value.Kind() {
	case '"':
		_ = json.Unmarshal(value, &text, jsonOptions)
	case '{':
		var sourceError struct {
			Code    string `json:"code"`
			Message string `json:"message"`
		}
		_ = json.Unmarshal(value, &sourceError, jsonOptions)
		text = cmp.Or(sourceError.Message, sourceError.Code, "{…}")
	}
	if strings.Contains(text, " ") {
		return "“" + escapeText(text) + "”"
	}
	return escapeText(cmp.Or(text, "none"))
}

// describeReasons puts the Reasons that use the connection as their own first.
func describeReasons(reasons []history.AffectedReason) string {
	if reasons == nil {
		return "not known"
	}
	var own, others []string
	for _, reason := range reasons {
		if reason.Own {
			own = append(own, escapeText(reason.Name)+" (own connection)")
		} else {
			others = append(others, escapeText(reason.Name))
		}
	}
	return cmp.Or(joinItems(append(own, others...), ", "), "none")
}

// joinItems joins the items that fit in maxListBytes, and counts the rest.
func joinItems(items []string, separator string) string {
	size := 0
	for i, item := range items {
		if size += len(item) + len(separator); size > maxListBytes {
			return fmt.Sprintf("%s and %d more", strings.Join(items[:i], separator), len(items)-i)
		}
	}
	return strings.Join(items, separator)
}

// markupEscaper escapes Slack's three control characters. Compatible servers also act on a plain @channel or [text](URL),
// and all of them link a URL, so a zero-width space interrupts those.
var markupEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "](", "]\u200b(", "://", ":\u200b//")

// escapeText returns text as one line of at most maxValueBytes, which notifies nobody.
func escapeText(text string) string {
	escaped := markupEscaper.Replace(strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			return ' '
		}
		return r
	}, text))
	if len(escaped) <= maxValueBytes {
		return escaped
	}
	escaped = strings.ToValidUTF8(escaped[:maxValueBytes-len("…")], "")
	if index := strings.LastIndexAny(escaped, "&;"); index >= 0 && escaped[index] == '&' { // An entity was truncated.
		escaped = escaped[:index]
	}
	return escaped + "…"
}
