package resolvers_test

import (
	"fmt"
	"strings"
	"testing"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/resolvers"
	"switchboard/upstream/simulator"
)

// benchmarkWarm executes queries round-robin against a cached workspace of serviceCount services, and serializes the responses.
func benchmarkWarm(b *testing.B, serviceCount int, queries ...string) {
	config := simulator.DefaultConfig()
	config.Services = serviceCount
	benchmarkWarmIn(b, config, queries...)
}

func benchmarkWarmIn(b *testing.B, config simulator.Config, queries ...string) {
	root, _ := resolvertest.New(b, simulator.New(config))
	e := engine.New(graph.Bind(root), engine.Limits{Tokens: 1e6, Depth: 20, Aliases: 1e5, Selections: 1e5, Fields: 1e7, Bytes: 1e9})
	caller := root.NewCaller(provider.Array[string]{simulator.DemoReasonKey, simulator.DemoTurnZeroToken}, false)
	buffer := make([]byte, 4<<20)
	execute := func(plan *engine.Plan) []engine.Error {
		session := root.Begin(b.Context(), resolvers.Request{Caller: caller, Limits: resolvertest.HighLimits, Plan: plan})
		execution := plan.Execute(session, session)
		defer execution.Close()
		session.End()
		return execution.Write(b.Context(), buffer, "").Errors
	}
	plans := make([]*engine.Plan, len(queries))
	for i, query := range queries {
		document, errs := e.Parse(b.Context(), query)
		if errs == nil {
			plans[i], errs = e.Plan(b.Context(), document, "", nil, engine.SingleResponse)
		}
		if errs != nil {
			b.Fatal(errs)
		}
		for errs = execute(plans[i]); len(errs) > 0 && errs[0].Extensions.Pending > 0; { // A large survey needs several executions.
			errs = execute(plans[i])
		}
	}
	for i := 0; b.Loop(); i++ {
		if errs := execute(plans[i%len(plans)]); errs != nil {
			b.Fatal(errs)
		}
	}
}

func BenchmarkPageOf50(b *testing.B) {
	const page = `{ connections(filter: {%s}, orderBy: %s, first: 50) { totalCount pageInfo { endCursor } %s } }`
	const nodes, edges = `nodes { key name status }`, `edges { cursor node { key name status } }`
	for _, serviceCount := range []int{600, 6000} {
		for _, order := range graph.AllConnectionOrder {
			b.Run(fmt.Sprint(serviceCount, "/", order), func(b *testing.B) { benchmarkWarm(b, serviceCount, fmt.Sprintf(page, "", order, nodes)) })
		}
		b.Run(fmt.Sprint(serviceCount, "/edges"), func(b *testing.B) { benchmarkWarm(b, serviceCount, fmt.Sprintf(page, "", "STATUS", edges)) })

		var filteredQueries []string // more than catalog.maxCachedViews, so that each needs a scan
		for i := range 8 {
			filteredQueries = append(filteredQueries, fmt.Sprintf(page, fmt.Sprintf(`scopes: ORGANIZATION, capabilities: "tools", noSuccessWithinSeconds: %d`, i), "LAST_SUCCESS", nodes))
		}
		b.Run(fmt.Sprint(serviceCount, "/same filter"), func(b *testing.B) { benchmarkWarm(b, serviceCount, filteredQueries[0]) })
		b.Run(fmt.Sprint(serviceCount, "/new filter"), func(b *testing.B) { benchmarkWarm(b, serviceCount, filteredQueries...) })
	}
}

func BenchmarkNode(b *testing.B) {
	benchmarkWarm(b, 6000, `{ node(key: "reason:linear:linear-c0") { ... on Connection { name status } } }`)
}

func BenchmarkEntities(b *testing.B) {
	connections := simulator.New(simulator.Config{Services: 2000, ConnectionsPerService: 3}).Connections()
	for _, count := range []int{50, 500, 5000} {
		var list strings.Builder
		for _, c := range connections[:count] {
			fmt.Fprintf(&list, `{__typename: "ServiceConnection", key: "reason:%s:%s"}`, c.ServiceID, c.ID)
		}
		query := `{ _entities(representations: [` + list.String() + `]) { ... on ServiceConnection { name status } } }`
		b.Run(fmt.Sprint(count), func(b *testing.B) { benchmarkWarm(b, 6000, query) })
	}
}
