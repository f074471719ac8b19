package catalog

import (
	"encoding/base64"
	"errors"
	"testing"
	"unicode/utf8"

	"switchboard/graph"
)

func FuzzCursor(f *testing.F) {
	f.Add("Linear · Données", "reason:linear:c1", uint8(byName), int64(0), "WyJzZXJ2aWNlcyIsImEiLCJiIl0")
	f.Add(`"quoted\`, "\x00", uint8(byStatus), int64(3), "WyJzZXJ2aWNlcyIsImEiXQ")
	f.Add("", "", uint8(byExpiry), sortKeysByState[timeInapplicable].major, "not base64!")
	f.Add("a", "b", uint8(byLastSuccess), sortKeysByState[timeNull].major, "WyJzZXJ2aWNlcyIsImEiLCJiIiwiYyJd")
	f.Add("a", "b", uint8(byName), int64(0), "bnVsbA")
	f.Add("a", "b", uint8(byName), int64(0), base64.RawURLEncoding.EncodeToString([]byte(`["services","a","b","SIZE","1","2"]`)))
	f.Fuzz(func(t *testing.T, name, key string, orderIndex uint8, major int64, arbitraryText string) {
		o := order(orderIndex % uint8(orderCount))
		if _, err := parseCursor("services", o, arbitraryText); err != nil {
			if graphErr, ok := errors.AsType[*graph.Error](err); !ok || graphErr.Code != graph.CodeBadUserInput || len(graphErr.Message) > 1000 {
				t.Errorf("parseCursor(%q) = %v", arbitraryText, err)
			}
		}
		if !utf8.ValidString(name) || !utf8.ValidString(key) {
			return // Decoding a provider's response replaces invalid UTF-8.
		}
		expected := Cursor{order: o, NameKey: NewNameKey(name, key)}
		if o != byName {
			expected.sortKey = sortKey{major, major / 7}
		}
		text := expected.encode("services")
		if actual, err := parseCursor("services", o, text); err != nil || actual != expected {
			t.Errorf("%+v was decoded as %+v, %v", expected, actual, err)
		}
		if _, err := parseCursor("connections", o, text); err == nil {
			t.Error("another list accepted the cursor")
		}
		if _, err := parseCursor("services", (o+1)%orderCount, text); err == nil {
			t.Error("another order accepted the cursor")
		}
		if _, err := parseCursor("services", o, text[:len(text)-2]); err == nil {
			t.Error("a truncated cursor was accepted")
		}
	})
}

// Clients store cursors, so their encoding must not change.
func TestCursorEncodingIsStable(t *testing.T) {
	key := NewNameKey("Linear", "reason:linear:c1")
	for text, expected := range map[string]Cursor{
		"WyJjb25uZWN0aW9ucyIsIkxpbmVhciIsInJlYXNvbjpsaW5lYXI6YzEiXQ":                                           {NameKey: key},
		"WyJjb25uZWN0aW9ucyIsIkxpbmVhciIsInJlYXNvbjpsaW5lYXI6YzEiLCJMQVNUX1NVQ0NFU1MiLCIxODkzNDU2MDAwIiwiNSJd": {byLastSuccess, sortKey{1893456000, 5}, key},
	} {
		if actual, err := parseCursor("connections", expected.order, text); err != nil || actual != expected {
			t.Errorf("%s was decoded as %+v, %v; expected %+v", text, actual, err, expected)
		}
		if actual := expected.encode("connections"); actual != text {
			t.Errorf("%+v was encoded as %s, expected %s", expected, actual, text)
		}
	}
}
