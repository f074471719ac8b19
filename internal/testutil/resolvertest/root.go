// Package resolvertest runs the resolvers inside a test's own process.
package resolvertest

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"switchboard/cache"
	"switchboard/internal/provider"
	"switchboard/resolvers"
	"switchboard/telemetry"
	"switchboard/upstream"
)

// HighLimits are limits that no test reaches by accident.
var HighLimits = resolvers.Limits{Timeout: time.Minute, PluginSettings: 1 << 20, SurveyPairs: 1 << 20, Fields: 1 << 30}

// New serves the providers on loopback, and reads them through a cache whose entries outlast the test.
func New(t testing.TB, providers http.Handler) (*resolvers.Root, *telemetry.Metrics) {
	upstreams := httptest.NewServer(providers)
	t.Cleanup(upstreams.Close)
	metrics := telemetry.NewMetrics()
	root, _ := newRoot(t, upstreams.URL, nil, newLongLivedOptions(metrics))
	return root, metrics
}

func newLongLivedOptions(metrics *telemetry.Metrics) cache.Options {
	return cache.Options{TTL: time.Hour, Size: 1 << 28, Concurrency: 8, Metrics: metrics}
}

// NewReplica is New for the providers at providersURL, with the Redis at redisURL unless that is empty.
func NewReplica(t testing.TB, providersURL, redisURL string) (*resolvers.Root, *cache.Cache) {
	options := newLongLivedOptions(telemetry.NewMetrics())
	if redisURL != "" {
		var err error
		if options.Redis, err = cache.OpenRedis(redisURL, 10*time.Second, options.Metrics); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(options.Redis.Close)
	}
	return newRoot(t, providersURL, nil, options)
}

// NewInMemory has the gateway's default settings, and needs no socket, so that it can run on a fake clock.
func NewInMemory(t testing.TB, providers http.Handler) *resolvers.Root {
	return NewInMemoryWithTTL(t, providers, DefaultTTL)
}

// DefaultTTL is the default of --cache-ttl.
const DefaultTTL = 30 * time.Second

// NewInMemoryWithTTL is NewInMemory with another --cache-ttl.
func NewInMemoryWithTTL(t testing.TB, providers http.Handler, ttl time.Duration) *resolvers.Root {
	root, _ := NewInMemoryWithOptions(t, providers, cache.Options{TTL: ttl, Size: 1 << 28, Metrics: telemetry.NewMetrics()})
	return root
}

// NewInMemoryWithOptions is NewInMemory with the TTL, Size and Metrics of options.
func NewInMemoryWithOptions(t testing.TB, providers http.Handler, options cache.Options) (*resolvers.Root, *cache.Cache) {
	options.MaxAge, options.StaleIfError, options.Concurrency = time.Hour, 5*time.Minute, 32
	return newRoot(t, "http://127.0.0.1", httptest.NewTestServer(t, addJitter(providers)).Client().Transport, options)
}

// addJitter delays each request by a seeded random duration under 10 ms, so that calls arrive out of order, as on a network.
func addJitter(next http.Handler) http.Handler {
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(1, 2))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		delay := time.Duration(rng.Int64N(int64(10 * time.Millisecond)))
		mu.Unlock()
		time.Sleep(delay)
		next.ServeHTTP(w, r)
	})
}

func newRoot(t testing.TB, url string, transport http.RoundTripper, options cache.Options) (*resolvers.Root, *cache.Cache) {
	apis := provider.Map(func(p provider.Descriptor) upstream.API {
		flags := p.NewFlags(false)
		if err := kong.ApplyDefaults(flags); err != nil {
			t.Fatal(err)
		}
		api, err := flags.Connect(url, upstream.Options{Timeout: time.Minute, MaxBody: 1 << 30, Metrics: options.Metrics, Transport: transport})
		if err != nil {
			t.Fatal(err)
		}
		return api
	})
	store := cache.New(options)
	t.Cleanup(store.Close)
	return resolvers.New(store, apis), store
}
