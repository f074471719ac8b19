package server

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"switchboard/cache"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/telemetry"
	"switchboard/upstream/simulator"
)

const (
	coverageQuery = "{ organization { pluginSurvey { coverage { done } } } }"
	surveyDone    = `"done":true`
	cacheSizeFlag = "--cache-size"
)

var catalogCalls = simulator.Match{Resource: simulator.Connections}

// runWithCacheSize is runOnFakeClock with cacheSize bytes for provider data, and no response cache.
func runWithCacheSize(t *testing.T, config simulator.Config, cacheSize uint64, test func(*testing.T, *Server, *simulator.Simulator, *cache.Cache)) {
	synctest.Test(t, func(t *testing.T) {
		config.Latency = 100 * time.Millisecond
		providers, metrics := simulator.New(config), telemetry.NewMetrics()
		root, store := resolvertest.NewInMemoryWithOptions(t, providers, cache.Options{TTL: resolvertest.DefaultTTL, Size: cacheSize, Metrics: metrics})
		options := newTestOptions(root, metrics)
		options.Keepalive, options.Limits.Reads.Timeout, options.EncodingCacheSize = time.Hour, 10*time.Second, 0
		options.Limits.Subscriptions, options.Limits.SubscriptionsPerCaller = 1000, 1
		s := New(options)
		defer s.Close()
		test(t, s, providers, store)
		time.Sleep(5 * time.Minute) // Background work ends.
	})
}

// startSubscription returns a client that buffers its events.
func startSubscription(t *testing.T, s *Server, key, query string) *client {
	c := newClient()
	c.received = make(chan string, 1000)
	close(c.mayRead)
	return c.start(t, s, key, query)
}

// takeEvents returns the text that c has received since the last call.
func (c *client) takeEvents() (text string) {
	for synctest.Wait(); len(c.received) > 0; {
		text += <-c.received
	}
	return text
}

// pollInTurn sends statusQuery for each of callerCount callers in turn, roundCount times.
func pollInTurn(t *testing.T, s *Server, callerCount, roundCount int) {
	for i := range callerCount * roundCount {
		checkContains(t, startQuery(t, s, fmt.Sprint("poller", i%callerCount), statusQuery).waitForBody(), `"status":"CONNECTED"`)
	}
}

func TestLiveSurveyFetchesEachPairOnceWhileCatalogsOverflow(t *testing.T) {
	config := simulator.Config{Services: 30, ConnectionsPerService: 1, UnconnectedServices: 100, DistinctCatalogs: true, Reasons: 60}
	runWithCacheSize(t, config, 5<<20, func(t *testing.T, s *Server, providers *simulator.Simulator, store *cache.Cache) {
		subscriber := startSubscription(t, s, "surveyor", "subscription { live "+coverageQuery+" }")
		defer subscriber.disconnect()
		pollInTurn(t, s, 60, 3)
		checkContains(t, subscriber.takeEvents(), surveyDone)
		// The others are one call for each TTL, to check that the key still has its scope.
		if callCount := providers.Calls(settingsCalls); callCount < 1800 || callCount > 1802 {
			t.Errorf("got %d settings calls for 1,800 pairs", callCount)
		}
		catalogCount, settingsCount := testutil.ToFloat64(s.Metrics.CacheEvictions.WithLabelValues("catalog")), testutil.ToFloat64(s.Metrics.CacheEvictions.WithLabelValues("settings"))
		if catalogCount < 60 || settingsCount > 0 || store.Size() > 5<<20 {
			t.Errorf("evicted %v catalogs and %v settings, which left %d bytes", catalogCount, settingsCount, store.Size())
		}
	})
}

func TestHitRateFallsGraduallyPastCapacity(t *testing.T) {
	const cacheSize, roundCount = 2 << 20, 4
	config := simulator.Config{Services: 20, ConnectionsPerService: 1}
	runWithCacheSize(t, config, cacheSize, func(t *testing.T, s *Server, providers *simulator.Simulator, store *cache.Cache) {
		providers.SetLatency(0)
		pollInTurn(t, s, 1, 1)
		callerCount := int(cacheSize/store.Size()) * 11 / 10 // LRU would miss on every read.
		pollInTurn(t, s, callerCount, 1)
		providers.ResetCalls()
		pollInTurn(t, s, callerCount, roundCount)
		if missRate := float64(providers.Calls(catalogCalls)) / float64(callerCount*roundCount); missRate == 0 || missRate > 0.6 {
			t.Errorf("got a miss rate of %.2f with %d callers, expected above 0 and at most 0.6", missRate, callerCount)
		}
		time.Sleep(2 * time.Hour)
		if store.Size() > cacheSize/10 {
			t.Errorf("%d bytes remain after every entry has expired", store.Size())
		}
	})
}

func TestSurveysThatDoNotFitTogetherCompleteOrNameTheFlag(t *testing.T) {
	const callerCount, pairCount = 10, 200
	for name, query := range map[string]string{
		"query":      coverageQuery,
		"live":       "subscription { live " + coverageQuery + " }",
		"dependents": "subscription { live { connections(filter: {providers: [REASON]}) { nodes { ... on ServiceConnection { dependents { coverage { done } } } } } } }",
	} {
		t.Run(name, func(t *testing.T) {
			runWithCacheSize(t, simulator.Config{Services: 10, ConnectionsPerService: 1, Reasons: 20}, 1<<20, func(t *testing.T, s *Server, providers *simulator.Simulator, _ *cache.Cache) {
				var clients []*client
				for i := range callerCount {
					clients = append(clients, startSubscription(t, s, fmt.Sprint(i), query))
				}
				time.Sleep(20 * time.Second)
				completedCount, rejectedKey := 0, ""
				for i, c := range clients {
					if text := c.takeEvents(); strings.Contains(text, cacheSizeFlag) {
						rejectedKey = fmt.Sprint(i)
					} else {
						checkContains(t, text, surveyDone)
						completedCount++
					}
					c.disconnect()
				}
				if callCount := providers.Calls(settingsCalls); completedCount < 2 || completedCount == callerCount || callCount != completedCount*pairCount {
					t.Errorf("%d surveys completed, with %d calls", completedCount, callCount)
				}
				time.Sleep(3 * time.Minute) // The completed surveys' settings are no longer in use.
				checkContains(t, startQuery(t, s, rejectedKey, coverageQuery).waitForBody(), surveyDone)
			})
		})
	}
}

const updatesQuery = `subscription { connectionUpdates(filter: {providers: [REASON]}) { changes { kind connection { id name status } } } }`

func measureLiveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // It empties each sync.Pool.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// It is not parallel, because it measures the heap.
func TestSubscribersDoNotRetainEvictedLists(t *testing.T) {
	const cacheSize, callerCount = 4 << 20, 12
	runWithCacheSize(t, simulator.Config{Services: 300, ConnectionsPerService: 3}, cacheSize, func(t *testing.T, s *Server, providers *simulator.Simulator, _ *cache.Cache) {
		heapBefore := measureLiveHeap()
		var subscribers []*client
		for i := range callerCount {
			subscribers = append(subscribers, startSubscription(t, s, fmt.Sprint(i), updatesQuery))
			defer subscribers[i].disconnect()
			checkContains(t, subscribers[i].waitForEvent(t), `"changes":[]`)
		}
		checkHeap := func() {
			t.Helper()
			if growth := measureLiveHeap() - heapBefore; growth > 2*cacheSize {
				t.Errorf("the heap grew by %d bytes, expected at most %d", growth, 2*cacheSize)
			}
		}
		time.Sleep(20 * time.Second) // Renewals are planned.
		checkHeap()

		providers.ResetCalls()
		providers.RemoveConnection("linear-c1")
		time.Sleep(resolvertest.DefaultTTL)
		for _, c := range subscribers {
			checkContains(t, c.takeEvents(), `"changes":[{"kind":"REMOVED","connection":{"id":"linear-c1",`)
		}
		if callCount := providers.Calls(catalogCalls); callCount > 2*callerCount {
			t.Errorf("got %d catalog calls in one TTL, expected at most 2 for each of %d callers", callCount, callerCount)
		}
		checkHeap()
	})
}

func TestSubscriptionsWhoseSnapshotsDoNotFitNameTheFlag(t *testing.T) {
	runWithCacheSize(t, simulator.Config{Services: 100, ConnectionsPerService: 3}, 128<<10, func(t *testing.T, s *Server, _ *simulator.Simulator, _ *cache.Cache) {
		var subscribers []*client
		for len(subscribers) < 50 {
			c := startSubscription(t, s, fmt.Sprint(len(subscribers)), updatesQuery)
			defer c.disconnect()
			if time.Sleep(time.Second); strings.Contains(c.takeEvents(), cacheSizeFlag) {
				break
			}
			subscribers = append(subscribers, c)
		}
		if len(subscribers) < 2 || len(subscribers) == 50 {
			t.Fatalf("%d subscriptions were accepted", len(subscribers))
		}
		for _, c := range subscribers {
			c.disconnect()
			<-c.done
		}
		c := startSubscription(t, s, "later", updatesQuery)
		defer c.disconnect()
		checkContains(t, c.waitForEvent(t), `"changes":[]`)
	})
}

func TestOneCallerCannotPinAllSettingsMemory(t *testing.T) {
	const cacheSize, reasonCount = 1 << 20, 20
	for name, format := range map[string]string{
		"surveys":  `{ organization { pluginSurvey(filter: {slugs: ["plugin-%d"]}) { coverage { done } } } }`,
		"fan-outs": `{ organization { pluginSettings(slugs: ["plugin-%d"]) { slug } } }`,
	} {
		t.Run(name, func(t *testing.T) {
			runWithCacheSize(t, simulator.Config{Services: 2, ConnectionsPerService: 1, Reasons: reasonCount}, cacheSize, func(t *testing.T, s *Server, providers *simulator.Simulator, _ *cache.Cache) {
				providers.SetLatency(0)
				for i := range 80 { // That is more pairs than the cache holds.
					startQuery(t, s, "large", fmt.Sprintf(format, i)).waitForBody()
				}
				if callCount := providers.Calls(settingsCalls); callCount < 400 {
					t.Fatalf("got %d settings calls, expected at least 400", callCount)
				}
				providers.ResetCalls()
				for range 2 {
					checkContains(t, startQuery(t, s, "small", coverageQuery).waitForBody(), surveyDone)
				}
				if callCount := providers.Calls(settingsCalls); callCount != 2*reasonCount {
					t.Errorf("got %d settings calls for %d pairs", callCount, 2*reasonCount)
				}
			})
		})
	}
}
