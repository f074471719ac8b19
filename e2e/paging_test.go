package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const (
	pageFields      = `totalCount pageInfo { hasNextPage hasPreviousPage startCursor endCursor }`
	connectionPages = `query($filter: ConnectionFilter, $first: Int, $after: String) {
		page: connections(filter: $filter, first: $first, after: $after) {
			nodes { key name status } counts { CONNECTED: connected NEEDS_ATTENTION: needsAttention NOT_CONNECTED: notConnected } ` + pageFields + `
		}
	}`
	servicePages = `query($filter: ServiceFilter, $first: Int, $after: String) {
		organization { page: services(filter: $filter, first: $first, after: $after) { nodes { key: id name status } ` + pageFields + ` } }
	}`
)

func newPageRequest(query string, variables gatewaytest.Object) gatewaytest.Request {
	return gatewaytest.Request{Credentials: supportTeam, Query: query, Variables: variables}
}

func TestPagesOfAnySizeConcatenateToTheSortedList(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(7, 11))
	gateway, providers := startSimulated(t, "--cache-ttl=10m")
	// These names repeat, differ only in case, or contain characters that a cursor might use as a separator.
	names := []string{"same", "same", "Same", "SAME", "same same", "a:b", "a\x00b", "a|b", `"`, "é", "É", "ci-runner"}
	for i := range 30 {
		providers.AddConnection(simulator.Connection{ID: fmt.Sprint("added-", i), ServiceID: "sentry", Name: names[random.IntN(len(names))]})
	}

	for round := range 24 {
		query := []string{connectionPages, servicePages}[round%2]
		statuses := slices.DeleteFunc([]string{"CONNECTED", "NEEDS_ATTENTION", "NOT_CONNECTED"}, func(string) bool { return random.IntN(4) == 0 })
		filter := gatewaytest.Object{"statuses": statuses, "search": []string{"", "", "a", "S", "é"}[random.IntN(5)]}
		t.Run(fmt.Sprint(round, filter), func(t *testing.T) {
			sendQuery := func(variables gatewaytest.Object) listedPage {
				return readPage(t, gateway.Send(t, newPageRequest(query, variables)))
			}
			complete := sendQuery(gatewaytest.Object{"filter": filter})
			if !slices.IsSortedFunc(complete.Nodes, func(a, b listedNode) int {
				return cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name))
			}) {
				t.Errorf("not sorted by name: %q", complete.Nodes)
			}
			assertEqual(t, "totalCount", complete.TotalCount, len(complete.Nodes))
			for status, count := range complete.Counts {
				others := func(node listedNode) bool { return node.Status != status }
				assertEqual(t, "count of "+status, count, len(slices.DeleteFunc(slices.Clone(complete.Nodes), others)))
			}

			var after *string
			for seen, more := 0, true; more && !t.Failed(); {
				first := 1 + random.IntN(20)
				page := sendQuery(gatewaytest.Object{"filter": filter, "first": first, "after": after})
				end := min(seen+first, len(complete.Nodes))
				assertEqual(t, "nodes", page.Nodes, complete.Nodes[seen:end])
				assertEqual(t, "totalCount", page.TotalCount, complete.TotalCount)
				assertEqual(t, "counts", page.Counts, complete.Counts)
				assertEqual(t, "hasPreviousPage", page.PageInfo.HasPreviousPage, seen > 0)
				assertEqual(t, "hasNextPage", page.PageInfo.HasNextPage, end < len(complete.Nodes))
				seen, more, after = end, page.PageInfo.HasNextPage, page.PageInfo.EndCursor
			}
		})
	}
}

func TestCursorSurvivesARefreshThatRemovesItsConnection(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	add := func(name string) {
		providers.AddConnection(simulator.Connection{ID: name, ServiceID: "linear", Name: "queue " + name})
	}
	sendQuery := func(after *string) listedPage {
		variables := gatewaytest.Object{"filter": gatewaytest.Object{"search": "queue "}, "first": 2, "after": after}
		return readPage(t, gateway.Send(t, newPageRequest(connectionPages, variables)))
	}
	for _, name := range []string{"c", "d", "f", "g"} {
		add(name)
	}
	first := sendQuery(nil)
	assertEqual(t, "the item after startCursor", sendQuery(first.PageInfo.StartCursor).Nodes[0].Name, "queue d")

	providers.RemoveConnection("d")
	for _, name := range []string{"a", "b", "e"} {
		add(name)
	}
	gateway.Query(t, supportTeam, gatewaytest.RefreshMutation).RequireOK(t)
	second := sendQuery(first.PageInfo.EndCursor)
	assertEqual(t, "the second page", []string{second.Nodes[0].Name, second.Nodes[1].Name}, []string{"queue e", "queue f"})
}

func TestPagingArguments(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	for query, path := range map[string]string{connectionPages: "page", servicePages: "organization.page"} {
		for _, variables := range []gatewaytest.Object{{"first": -1}, {"after": "not a cursor"}, {"after": "AAAA"}} {
			assertErrorsAt(t, gateway.Send(t, newPageRequest(query, variables)), "BAD_USER_INPUT at "+path)
		}
	}
	assertNewCalls(t, providers, callCounts{simulator.Self: 1})

	empty := readPage(t, gateway.Send(t, newPageRequest(servicePages, gatewaytest.Object{"first": 0})))
	if len(empty.Nodes) != 0 || empty.TotalCount != 40 || !empty.PageInfo.HasNextPage || empty.PageInfo.EndCursor != nil {
		t.Errorf("first: 0 gave %+v", empty)
	}
	all := readPage(t, gateway.Send(t, newPageRequest(servicePages, gatewaytest.Object{"first": 1<<31 - 1})))
	assertEqual(t, "nodes of the largest page", len(all.Nodes), 40)
	past := readPage(t, gateway.Send(t, newPageRequest(servicePages, gatewaytest.Object{"after": all.PageInfo.EndCursor})))
	if len(past.Nodes) != 0 || past.PageInfo.HasNextPage || !past.PageInfo.HasPreviousPage {
		t.Errorf("the page past the end is %+v", past)
	}
}

func TestEveryPageOfReasonsIsFetched(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartSimulator(t, simulator.Config{Reasons: 450})
	gateway := gatewaytest.Start(t, providers.URL)
	var expected []string
	for i := range 450 {
		expected = append(expected, `{"id": "`+simulator.ReasonID(i)+`"}`)
	}
	assertResponse(t, gateway.Query(t, supportTeam, `{ organization { reasons { id } } }`),
		`{"organization": {"reasons": [`+strings.Join(expected, ",")+`]}}`)
	assertNewCalls(t, providers, callCounts{simulator.Self: 1, simulator.Reasons: 3})
}
