package redistest

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"switchboard/internal/testutil/child"
)

// Redis is a running redis-server or miniredis.
type Redis interface {
	// URL is the address as --redis-url takes it.
	URL() string
	Client() *redis.Client
}

// Start returns an empty Redis: redis-server if it is installed, otherwise miniredis.
func Start(t testing.TB) Redis {
	t.Helper()
	if child.IsInstalled(t, program) {
		return StartReal(t, Options{})
	}
	return StartMini(t)
}

// StartMini returns a miniredis.
func StartMini(t testing.TB) *Mini {
	t.Helper()
	return start(t, launchMini)
}

// StartReal returns a redis-server, or skips the test if there is none.
func StartReal(t testing.TB, options Options) *Server {
	t.Helper()
	child.SkipUnlessInstalled(t, program)
	return start(t, func() (*Server, error) { return Launch(options) })
}

// StartCluster returns a Cluster, or skips the test if there is no redis-server.
func StartCluster(t testing.TB, options ...Options) *Cluster {
	t.Helper()
	child.SkipUnlessInstalled(t, program)
	return start(t, func() (*Cluster, error) { return LaunchCluster(options...) })
}

// StartSentinel returns a Sentinel, or skips the test if there is no redis-server.
func StartSentinel(t testing.TB, sentinelOptions, dataOptions Options) *Sentinel {
	t.Helper()
	child.SkipUnlessInstalled(t, program)
	return start(t, func() (*Sentinel, error) { return LaunchSentinel(sentinelOptions, dataOptions) })
}

func start[T interface{ Close() }](t testing.TB, launch func() (T, error)) T {
	t.Helper()
	started, err := launch()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(started.Close)
	return started
}
