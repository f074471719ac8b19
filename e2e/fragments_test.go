package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// Each page spreads every panel at every position, and every widget in every panel. Its result must equal the plain query's.
func TestPagesOfSharedFragmentsRun(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	const (
		apollo = "__typename key id"
		relay  = "__isConnection: __typename key id ... on ServiceConnection { service { __typename id } } ... on Connection { __isNode: __typename id }"
	)
	for _, page := range []struct {
		positions, panels, widgets int
		widget                     string
	}{
		{1, 10, 10, apollo},
		{1, 100, 100, apollo},
		{2, 10, 900, apollo},
		{30, 5, 200, apollo},
		{10, 10, 300, relay},
		{300, 2, 5, relay},
	} {
		t.Run(fmt.Sprintf("%d positions, %d panels, %d widgets", page.positions, page.panels, page.widgets), func(t *testing.T) {
			query := func(selections string) string {
				return "{" + repeatFormat(page.positions, "list%d: connections(first: 2) { nodes { "+selections+" } }") + "}"
			}
			shared := query(repeatFormat(page.panels, "...Panel%d")) +
				repeatFormat(page.panels, "fragment Panel%d on Connection { __typename "+repeatFormat(page.widgets, "...Widget%d")+" }") +
				repeatFormat(page.widgets, "fragment Widget%d on Connection { "+page.widget+" }")
			expected := gateway.Query(t, supportTeam, query("__typename "+page.widget)).RequireOK(t)
			assertEqual(t, "data", string(gateway.Query(t, supportTeam, shared).RequireOK(t).Data), string(expected.Data))
		})
	}
}

// repeatFormat joins copies of format, each formatted with its index.
func repeatFormat(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format+" ", i)
	}
	return text.String()
}
