package redistest

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKeysExpireWithoutRedisServer(t *testing.T) {
	t.Setenv("PATH", "")
	t.Setenv("CI", "")
	client := Start(t).Client()
	requireNoError(t, client.Set(t.Context(), "short-ttl", 1, 50*time.Millisecond).Err())
	requireNoError(t, client.Set(t.Context(), "long-ttl", 1, time.Hour).Err())
	requireNoError(t, waitUntil("the key to expire", func() bool { return client.Exists(t.Context(), "short-ttl", "long-ttl").Val() == 1 }))
}

func TestFaultsTakeEffectAndEnd(t *testing.T) {
	t.Parallel()
	server := StartReal(t, Options{})
	shortTimeoutClient := redis.NewClient(&redis.Options{Addr: server.Addr(), ReadTimeout: 200 * time.Millisecond, MaxRetries: -1})
	defer shortTimeoutClient.Close()
	for _, fault := range Faults {
		requireNoError(t, server.Client().Set(t.Context(), "count", 1, 0).Err())
		requireNoError(t, fault.Begin(server))
		if shortTimeoutClient.Incr(t.Context(), "count").Val() == 2 {
			t.Errorf("Redis %s: INCR still succeeded", fault.Name)
		}
		requireNoError(t, fault.End(server))
	}
}

func TestPasswordAndTLS(t *testing.T) {
	t.Parallel()
	server := StartReal(t, Options{Password: "p@ss word", TLS: true})
	requireNoError(t, server.Client().Ping(t.Context()).Err())
	anonymousClient := redis.NewClient(&redis.Options{Addr: server.Addr(), TLSConfig: server.Client().Options().TLSConfig})
	defer anonymousClient.Close()
	if err := anonymousClient.Ping(t.Context()).Err(); err == nil || !strings.Contains(err.Error(), "NOAUTH") {
		t.Errorf("ping without the password: got %v, expected NOAUTH", err)
	}
}

func TestClusterSpreadsKeys(t *testing.T) {
	t.Parallel()
	cluster := StartCluster(t)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Nodes[0].Addr()}})
	defer client.Close()
	for key := range strings.SplitSeq("abcdefgh", "") {
		requireNoError(t, client.Set(t.Context(), key, 1, 0).Err())
	}
	for i, node := range cluster.Nodes {
		if node.Client().DBSize(t.Context()).Val() == 0 {
			t.Errorf("node %d holds no key", i)
		}
	}
}

func TestFailoverMakesTheReplicaWritable(t *testing.T) {
	t.Parallel()
	sentinel := StartSentinel(t, Options{}, Options{})
	requireNoError(t, sentinel.Failover())
	requireNoError(t, sentinel.Replica.Client().Set(t.Context(), "key", 1, 0).Err())
}
