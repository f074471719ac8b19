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

// gateway runs the resolvers under the engine for one caller, on the real clock.
type gateway struct {
	t         *testing.T
	providers *simulator.Simulator
	root      *resolvers.Root
	limits    resolvers.Limits
}

func newGateway(t *testing.T, config simulator.Config) *gateway {
	g := &gateway{t: t, providers: simulator.New(config), limits: resolvertest.HighLimits}
	g.root, _ = resolvertest.New(t, g.providers)
	return g
}

// countingLoader counts the fields that had to wait.
type countingLoader struct {
	*resolvers.Session
	parkCount int
}

func (l *countingLoader) Park(retry func()) {
	l.parkCount++
	l.Session.Park(retry)
}

// query returns the code of the first error, if any, and the number of fields that had to wait.
func (g *gateway) query(text string) (code graph.Code, parkCount int) {
	e := engine.New(graph.Bind(g.root), engine.Limits{Tokens: 1e5, Depth: 20, Aliases: 1e5, Selections: 1e5, Fields: 1e7, Bytes: 1e9})
	document, errs := e.Parse(g.t.Context(), text)
	if errs != nil {
		g.t.Fatal(errs)
	}
	plan, errs := e.Plan(g.t.Context(), document, "", nil, engine.SingleResponse)
	if errs != nil {
		g.t.Fatal(errs)
	}
	caller := g.root.NewCaller(provider.Array[string]{simulator.DemoReasonKey}, false)
	loader := &countingLoader{Session: g.root.Begin(g.t.Context(), resolvers.Request{Caller: caller, Limits: g.limits, Plan: plan})}
	execution := plan.Execute(loader.Session, loader)
	defer execution.Close()
	loader.End()
	if errs := execution.Write(g.t.Context(), nil, "").Errors; errs != nil {
		code = errs[0].Extensions.Code
	}
	return code, loader.parkCount
}

func repeatNumbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func buildAliasedSettingsQuery(aliases, slugs int) string {
	return "{ organization {" + repeatNumbered(" a%d: pluginSettings(slugs: ["+repeatNumbered(` "plugin-%d"`, slugs)+"]) { mode }", aliases) + " } }"
}

func TestFanOutWaitsOnceForEachLevel(t *testing.T) {
	g := newGateway(t, simulator.DefaultConfig())
	// One wait each for the workspace, the Reasons and all 200 settings.
	if code, parkCount := g.query(buildAliasedSettingsQuery(1, 20)); code != "" || parkCount != 3 {
		t.Errorf("cold: code %q after %d waits", code, parkCount)
	}
	if code, parkCount := g.query(buildAliasedSettingsQuery(1, 20)); code != "" || parkCount != 0 {
		t.Errorf("warm: code %q after %d waits", code, parkCount)
	}
}

func TestLimitOnSettingsIsTheSameColdAndWarm(t *testing.T) {
	for query, expected := range map[string]graph.Code{
		buildAliasedSettingsQuery(7, 20):  "",
		buildAliasedSettingsQuery(20, 20): "",
		buildAliasedSettingsQuery(21, 20): graph.CodeTooCostly,
		buildAliasedSettingsQuery(1, 21):  graph.CodeTooCostly,
		"{ organization { reasons {" + repeatNumbered(` a%d: pluginSettings(slug: "plugin-%[1]d") { id } b%[1]d: pluginSettings(slug: " plugin-%[1]d") { id }`, 20) + " } } }": "",
		"{ organization { reasons {" + repeatNumbered(` a%d: pluginSettings(slug: "plugin-%[1]d") { id }`, 21) + " } } }":                                                      graph.CodeTooCostly,
	} {
		g := newGateway(t, simulator.DefaultConfig())
		g.limits.PluginSettings = 200
		cold, _ := g.query(query)
		if calls := g.providers.Calls(simulator.Match{Resource: simulator.Settings}); expected != "" && calls > 0 {
			t.Errorf("%d calls for a query that was rejected: %.80s", calls, query)
		}
		g.query(buildAliasedSettingsQuery(1, 20))
		if warm, _ := g.query(query); cold != expected || warm != expected {
			t.Errorf("cold %q and warm %q, expected %q: %.80s", cold, warm, expected, query)
		}
	}
}

func TestLimitOnScansIsTheSameColdAndWarm(t *testing.T) {
	config := simulator.DefaultConfig()
	config.Services, config.ConnectionsPerService = 2000, 0
	g := newGateway(t, config)
	g.limits.Fields = 0 // The scan limit is then its minimum, 2,000,000 items.
	for range 2 {
		for searches, expected := range map[int]graph.Code{1000: "", 1001: graph.CodeTooCostly} {
			query := "{ organization {" + repeatNumbered(` a%d: services(filter: {search: "%[1]d"}) { totalCount }`, searches) + ` same: services(filter: {search: "0"}) { totalCount } } }`
			if code, _ := g.query(query); code != expected {
				t.Errorf("%d searches: got %q, expected %q", searches, code, expected)
			}
		}
	}
}
