package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const orderedPages = `query($filter: ConnectionFilter, $orderBy: ConnectionOrder!, $first: Int, $after: String) {
	page: connections(filter: $filter, orderBy: $orderBy, first: $first, after: $after) {
		edges { cursor node { key name status provider ... on ServiceConnection { lastSuccessfulCheckAt } ... on TurnZeroConnection { expiresAt } } }
		pageInfo { endCursor }
	}
}`

type orderedNode struct {
	Key, Name, Status, Provider      string
	LastSuccessfulCheckAt, ExpiresAt time.Time
}

type orderedEdge struct {
	Cursor string
	Node   orderedNode
}

// Each comparison follows the schema's description. A missing time is the zero time, which sorts first.
var describedOrders = map[string]func(a, b orderedNode) int{
	"NAME": func(_, _ orderedNode) int { return 0 },
	"STATUS": func(a, b orderedNode) int {
		statuses := []string{"NEEDS_ATTENTION", "NOT_CONNECTED", "UNKNOWN", "CONNECTED"}
		return slices.Index(statuses, a.Status) - slices.Index(statuses, b.Status)
	},
	"EXPIRES_AT": func(a, b orderedNode) int {
		return cmp.Or(cmp.Compare(b.Provider, a.Provider), a.ExpiresAt.Compare(b.ExpiresAt))
	},
	"LAST_SUCCESS": func(a, b orderedNode) int {
		return cmp.Or(cmp.Compare(a.Provider, b.Provider), a.LastSuccessfulCheckAt.Compare(b.LastSuccessfulCheckAt))
	},
}

func TestEveryEdgeContinuesItsOrder(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 5))
	gateway, providers := startSimulated(t, "--cache-ttl=10m")
	for i := range 30 { // These times are equal, differ by a nanosecond, or differ by centuries.
		at := time.Date([]int{1500, 2020, 9999}[random.IntN(3)], 1, 1, 0, 0, 0, random.IntN(3), time.UTC)
		providers.AddConnection(simulator.Connection{
			ID: fmt.Sprint("added-", i), ServiceID: "sentry", Name: []string{"same", "Same", "other"}[random.IntN(3)],
			Status: []string{simulator.Connected, simulator.NeedsAttention, "paused"}[random.IntN(3)], LastSuccessfulCheckAt: &at,
		})
	}
	sendQuery := func(variables gatewaytest.Object) []orderedEdge {
		page := gatewaytest.Decode[struct {
			Page struct {
				Edges    []orderedEdge
				PageInfo struct{ EndCursor string }
			}
		}](t, gateway.Send(t, newPageRequest(orderedPages, variables)).RequireOK(t)).Page
		if len(page.Edges) > 0 {
			assertEqual(t, "endCursor", page.PageInfo.EndCursor, page.Edges[len(page.Edges)-1].Cursor)
		}
		return page.Edges
	}

	for _, filter := range []gatewaytest.Object{nil, {"search": "o"}} {
		named := sendQuery(gatewaytest.Object{"filter": filter, "orderBy": "NAME"})
		for order, compare := range describedOrders {
			complete, expected := sendQuery(gatewaytest.Object{"filter": filter, "orderBy": order}), slices.Clone(named)
			slices.SortStableFunc(expected, func(a, b orderedEdge) int { return compare(a.Node, b.Node) })
			if !slices.EqualFunc(complete, expected, func(a, b orderedEdge) bool { return a.Node.Key == b.Node.Key }) {
				t.Fatalf("%s gave %v\nexpected %v", order, complete, expected)
			}

			gateway.Query(t, supportTeam, gatewaytest.RefreshMutation).RequireOK(t)
			for i := 0; i < len(complete); i += 1 + random.IntN(8) {
				page := sendQuery(gatewaytest.Object{"filter": filter, "orderBy": order, "first": 9, "after": complete[i].Cursor})
				assertEqual(t, fmt.Sprint(order, " after ", i), page, complete[i+1:min(i+10, len(complete))])
			}

			other := map[bool]string{true: "STATUS", false: "NAME"}[order == "NAME"]
			rejected := gateway.Send(t, newPageRequest(orderedPages, gatewaytest.Object{"orderBy": other, "after": complete[0].Cursor}))
			assertErrorsAt(t, rejected, "BAD_USER_INPUT at page")
			if message := rejected.Errors[0].Message; !strings.Contains(message, order+", not "+other) {
				t.Errorf("the rejection does not name the orders: %s", message)
			}
		}
	}
}
