package resolvers_test

import (
	"fmt"
	"testing"

	"switchboard/upstream/simulator"
)

func BenchmarkSurvey(b *testing.B) {
	for _, c := range []struct{ name, query string }{
		{"page of 50", `{ organization { pluginSurvey(filter: {modes: SHARED, excluded: false}, first: 50) {
			totalCount nodes { slug mode reason { name } connection { name status } } pageInfo { endCursor } coverage { done } } } }`},
		{"health", `{ organization { reasons { name health { state problems { cause settings { slug } } coverage { done } } } } }`},
		{"dependents", `{ connections { nodes { ... on ServiceConnection { dependents { own { reasonId } coverage { done } } } } } }`},
	} {
		for _, services := range []int{30, 300, 3000} {
			b.Run(fmt.Sprint(c.name, "/", 60*services), func(b *testing.B) {
				b.ReportAllocs()
				benchmarkWarmIn(b, simulator.Config{Services: services, ConnectionsPerService: 3, Reasons: 60}, c.query)
			})
		}
	}
}

func BenchmarkMatrix(b *testing.B) {
	b.ReportAllocs()
	benchmarkWarmIn(b, simulator.DefaultConfig(), "{ organization { pluginSettings(slugs: ["+repeatNumbered(` "plugin-%d"`, 100)+"]) { mode } } }")
}
