package resolvers_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/resolvers"
	"switchboard/upstream/simulator"
)

const (
	ttl         = 30 * time.Second
	statusQuery = "{ organization { services { totalCount } } }"
)

// buildMatrixQuery returns a query with 20 cells for each Reason.
func buildMatrixQuery(arguments string) string {
	return "{ organization { pluginSettings(" + arguments + " slugs: [" + repeatNumbered(` "plugin-%d"`, 20) + "]) { freshness { stale } } } }"
}

// testClient executes queries at the default settings, on a fake clock, against providers with a latency of 100 ms.
type testClient struct {
	t         *testing.T
	providers *simulator.Simulator
	root      *resolvers.Root
	engine    *engine.Engine
}

func runWithClient(t *testing.T, configure func(*simulator.Config), test func(client *testClient)) {
	synctest.Test(t, func(t *testing.T) {
		config := simulator.DefaultConfig()
		if config.Latency = 100 * time.Millisecond; configure != nil {
			configure(&config)
		}
		client := &testClient{t: t, providers: simulator.New(config)}
		client.root = resolvertest.NewInMemory(t, client.providers)
		client.engine = engine.New(graph.Bind(client.root), engine.Limits{Tokens: 1e5, Depth: 20, Aliases: 1e5, Selections: 1e5, Fields: 1e7, Bytes: 1e9})
		test(client)
		time.Sleep(5 * time.Minute) // Let background fetches end.
	})
}

type queryResult struct {
	text     string
	stale    bool
	duration time.Duration
}

func (r queryResult) isComplete() bool { return !strings.Contains(r.text, `"errors"`) }

func (client *testClient) execute(query string) queryResult {
	ctx, startTime := client.t.Context(), time.Now()
	document, errs := client.engine.Parse(ctx, query)
	if errs != nil {
		client.t.Error(errs)
		return queryResult{}
	}
	plan, _ := client.engine.Plan(ctx, document, "", nil, engine.SingleResponse)
	limits := resolvertest.HighLimits
	limits.Timeout = 10 * time.Second
	caller := client.root.NewCaller(provider.Array[string]{simulator.DemoReasonKey}, false)
	session := client.root.Begin(ctx, resolvers.Request{Caller: caller, Limits: limits, Plan: plan})
	execution := plan.Execute(session, session)
	defer execution.Close()
	stale := session.End().Stale
	return queryResult{string(execution.Write(ctx, make([]byte, 0, execution.Write(ctx, nil, "").Size), "").Body), stale, time.Since(startTime)}
}

func (client *testClient) countCalls() int { return client.providers.Calls(simulator.Match{}) }

func TestPolledMatrixFillsAtTheQuotaAndMarksStaleRows(t *testing.T) {
	for _, c := range []struct {
		cells, quota int
		kind         simulator.QuotaKind
		arguments    string
	}{
		{200, 5, simulator.BySecond, ""}, {200, 1, simulator.BySecond, ""}, {200, 1, simulator.ByMinute, ""},
		{200, 1, simulator.TokenBucket, "maxAge: 600"}, {2000, 10, simulator.BySecond, ""},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			runWithClient(t, func(config *simulator.Config) {
				config.Reasons, config.Quota, config.QuotaKind = c.cells/20, c.quota, c.kind
			}, func(client *testClient) {
				startTime, limit := time.Now(), time.Duration(c.cells+2)*time.Second/time.Duration(c.quota)
				for time.Since(startTime) < 2*limit {
					got := client.execute(buildMatrixQuery(c.arguments))
					if hasStaleRow := strings.Contains(got.text, `"stale":true`); got.stale != hasStaleRow {
						client.t.Errorf("after %v the response has stale %t, and its rows %t", time.Since(startTime), got.stale, hasStaleRow)
					}
					if got.isComplete() {
						break
					}
					time.Sleep(time.Second)
				}
				throttledCount := client.providers.CallsWithStatus(simulator.Match{}, http.StatusTooManyRequests)
				ratio := time.Since(startTime).Seconds() / limit.Seconds()
				if client.t.Logf("%.2fx the limit, and %d of %d calls got a 429", ratio, throttledCount, client.countCalls()); ratio > 1.15 || throttledCount*10 > client.countCalls() {
					client.t.Fail()
				}
			})
		})
	}
}

func TestListsStayFastAndFreshDuringAThrottledFanOut(t *testing.T) {
	runWithClient(t, func(config *simulator.Config) { config.Quota = 5 }, func(client *testClient) {
		ctx, stop := context.WithCancel(client.t.Context())
		var pollers sync.WaitGroup
		for range 3 {
			pollers.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(time.Second) {
					client.execute(buildMatrixQuery(""))
				}
			})
		}
		var maxDuration time.Duration
		defer func() { client.t.Logf("the slowest query took %v", maxDuration) }()
		for range 40 {
			time.Sleep(3 * time.Second)
			got := client.execute(statusQuery)
			if maxDuration = max(maxDuration, got.duration); !got.isComplete() || got.stale || got.duration > 2*time.Second {
				client.t.Errorf("got %+v", got)
			}
		}
		stop()
		pollers.Wait()
	})
}

func TestSteadyPollerNeverWaitsAndCostsOneCallPerTTL(t *testing.T) {
	for _, c := range []struct {
		query    string
		period   time.Duration
		quota    int
		maxCalls float64 // calls per TTL
	}{
		{statusQuery, time.Second, 0, 1.15},
		{statusQuery, 10 * time.Second, 0, 1.15},
		{statusQuery, 17 * time.Second, 0, 1.15},
		{statusQuery, 26 * time.Second, 0, 1.15},
		{"{ connections { totalCount } }", 5 * time.Second, 0, 1.15},
		{"{ organization { id } }", 5 * time.Second, 0, 1.15},
		{"{ organization { name services { totalCount } } }", 5 * time.Second, 0, 2.3},
		{buildMatrixQuery(""), 5 * time.Second, 0, 230},
		{buildMatrixQuery(""), 5 * time.Second, 30, 230},
		{buildMatrixQuery("maxAge: 600"), 10 * time.Second, 0, 15},
	} {
		t.Run(fmt.Sprintf("%.40s %v %d", c.query, c.period, c.quota), func(t *testing.T) {
			runWithClient(t, func(config *simulator.Config) { config.Quota = c.quota }, func(client *testClient) {
				client.execute(c.query)
				client.providers.ResetCalls()
				ttlCount := 40
				if c.query == buildMatrixQuery("") {
					ttlCount = 12
				}
				for startTime := time.Now(); time.Since(startTime) < time.Duration(ttlCount)*ttl; {
					time.Sleep(c.period)
					if got := client.execute(c.query); got.duration > 0 || got.stale || !got.isComplete() {
						client.t.Fatalf("after %v: waited %v, stale %t: %.100s", time.Since(startTime), got.duration, got.stale, got.text)
					}
				}
				perTTL := float64(client.countCalls()) / float64(ttlCount)
				if client.t.Logf("%.2f calls per TTL, of at most %v", perTTL, c.maxCalls); perTTL > c.maxCalls {
					client.t.Fail()
				}
			})
		})
	}
}

func TestMatrixIsFreshAfterAnIdlePeriod(t *testing.T) {
	runWithClient(t, nil, func(client *testClient) {
		client.execute(buildMatrixQuery(""))
		time.Sleep(2 * ttl)
		if got := client.execute(buildMatrixQuery("")); got.stale || !got.isComplete() {
			client.t.Errorf("got %.200s after %v", got.text, got.duration)
		}
	})
}

func TestMaxAgeSavesCallsOnlyWhileTheKeyIsAccepted(t *testing.T) {
	const queryFormat = `{ organization { pluginSettings(maxAge: 3600, reasonIds: [%q], slugs: ["plugin-0"]) { freshness { stale } } } }`
	runWithClient(t, nil, func(client *testClient) {
		ids := client.execute("{ organization { reasons { id } } }").text
		query := fmt.Sprintf(queryFormat, ids[strings.Index(ids, `"id":"`)+6:][:36])
		settingsCalls := func() int { return client.providers.Calls(simulator.Match{Resource: simulator.Settings}) }
		client.execute(query)
		time.Sleep(20 * time.Minute)
		if got := client.execute(query); got.stale || !got.isComplete() || settingsCalls() != 2 { // The second revalidates the permission.
			client.t.Errorf("got %+v after %d calls", got, settingsCalls())
		}

		endOutage := client.providers.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.ServerError})
		time.Sleep(ttl)
		if got := client.execute(query); !got.stale || !strings.Contains(got.text, `"stale":true`) {
			client.t.Errorf("in an outage: got %+v, expected a stale response", got)
		}
		time.Sleep(5 * time.Minute)
		if got := client.execute(query); !strings.Contains(got.text, "UPSTREAM_UNAVAILABLE") {
			client.t.Errorf("past --stale-if-error: got %+v", got)
		}
		endOutage()
		time.Sleep(ttl)
		if got := client.execute(query); got.stale || !got.isComplete() {
			client.t.Errorf("after the outage: got %+v", got)
		}

		client.providers.Revoke(simulator.DemoReasonKey)
		for revokedAt := time.Now(); client.execute(query).isComplete(); time.Sleep(time.Second) {
			if time.Since(revokedAt) > ttl {
				client.t.Fatal("a revoked key was served for longer than the TTL")
			}
		}
	})
}

func TestMaxAgesInOneQueryAreIndependent(t *testing.T) {
	const query = `{ organization { reasons { a: pluginSettings(slug: "plugin-0", maxAge: 600) { freshness { fetchedAt } }
		b: pluginSettings(slug: "plugin-0", maxAge: %d) { freshness { fetchedAt } } } } }`
	runWithClient(t, func(config *simulator.Config) { config.Reasons = 1 }, func(client *testClient) {
		client.execute(fmt.Sprintf(query, 0))
		time.Sleep(2 * time.Minute)
		client.execute(`{ organization { pluginSettings(slugs: "plugin-1") { id } } }`) // revalidates the permission
		if got := client.execute(fmt.Sprintf(query, 0)); got.stale || !strings.Contains(got.text, `"a":{"freshness":{"fetchedAt":"2000-01-01T00:00`) ||
			!strings.Contains(got.text, `"b":{"freshness":{"fetchedAt":"2000-01-01T00:02`) {
			client.t.Errorf("got %+v", got)
		}
		for _, invalidMaxAge := range []int{-1, 3601} {
			if got := client.execute(fmt.Sprintf(query, invalidMaxAge)); !strings.Contains(got.text, "BAD_USER_INPUT") || !strings.Contains(got.text, "--settings-max-age") {
				client.t.Errorf("maxAge %d: got %s", invalidMaxAge, got.text)
			}
		}
	})
}

func TestListThatExpiresDuringASlowRequestIsStaleInEveryField(t *testing.T) {
	const lists = "connections { sources { state } } organization { services { freshness { stale } } %s }"
	runWithClient(t, nil, func(client *testClient) {
		client.execute("{" + fmt.Sprintf(lists, "") + "}")
		time.Sleep(ttl - 3*time.Second)
		client.providers.SetLatency(5 * time.Second)
		if got := client.execute("{" + fmt.Sprintf(lists, "reasons { id }") + "}"); !got.stale || !strings.Contains(got.text, `"STALE"`) || !strings.Contains(got.text, `"stale":true`) {
			client.t.Errorf("got %+v", got)
		}
	})
}

func TestSettingThatExpiresDuringASlowRequestIsStaleWhateverIsSelected(t *testing.T) {
	for _, selection := range []string{"mode", "freshness { stale }"} {
		for age, expected := range map[time.Duration]bool{ttl - 8*time.Second: false, ttl - 3*time.Second: true} {
			runWithClient(t, nil, func(client *testClient) {
				setting := fmt.Sprintf(`pluginSettings(reasonIds: [%q], slugs: ["linear"]) { %s }`, simulator.ReasonID(1), selection)
				client.execute("{ organization {" + setting + "} }")
				time.Sleep(age)
				client.providers.SetLatency(5 * time.Second)
				got := client.execute("{ organization {" + setting + " reasons { id } } }")
				if got.stale != expected || selection != "mode" && !strings.Contains(got.text, fmt.Sprint(`"stale":`, expected)) {
					client.t.Errorf("%s at %s: got %+v", selection, age, got)
				}
			})
		}
	}
}
