package redisconn

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"switchboard/internal/testutil/poll"
	"switchboard/internal/testutil/redistest"
	"switchboard/telemetry"
)

var incrementScript = redis.NewScript(`return { tostring(redis.call('INCR', KEYS[1])) }`)

// newIncrement has a second key that never exists, so Redis rejects it while its slot is migrating.
func newIncrement(key string) *Command {
	return &Command{Script: incrementScript, Keys: []string{key, key + ":unused"}}
}

func openClient(t *testing.T, url string, timeout time.Duration) *Client {
	t.Helper()
	client, err := Open(Options{
		URL: url, Timeout: timeout, BackgroundTimeout: timeout,
		NewProbe: newIncrement, NewHeartbeat: newIncrement, Metrics: telemetry.NewMetrics(),
	})
	requireNoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	requireNoError(t, poll.Until(t.Context(), description, 20*time.Millisecond, func() (bool, error) { return condition(), nil }))
}

// findKeys returns count keys that server owns.
func findKeys(t *testing.T, server *redistest.Server, count int) (keys []string) {
	for index := 0; len(keys) < count; index++ {
		if key := fmt.Sprintf("{key-%d}", index); server.Client().Exists(t.Context(), key).Err() == nil {
			keys = append(keys, key)
		}
	}
	return keys
}

func tryIncrement(run func(*Command), key string) bool {
	command := newIncrement(key)
	run(command)
	return command.Reply != nil
}

func TestComputeSlotMatchesRedis(t *testing.T) {
	for key, expected := range map[string]uint16{"{123456789}": 0x31C3, "prefix:{foo}:suffix": 12182, "{bar}{foo}": 5061} {
		if slot := computeSlot(key); slot != expected {
			t.Errorf("computeSlot(%q) = %d, expected %d", key, slot, expected)
		}
	}
}

func TestSlotErrorDoesNotFailOrRepeatOtherCommands(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	client, keys := openClient(t, cluster.URL(), 10*time.Second), findKeys(t, cluster.Nodes[0], 3)
	migratingKey, wrongTypeKey, healthyKey := keys[0], keys[1], keys[2]
	client.Run(newIncrement(migratingKey))
	finishMigration, err := cluster.StartMigration(cluster.Nodes[0], migratingKey)
	requireNoError(t, err)
	requireNoError(t, cluster.Nodes[0].Client().RPush(t.Context(), wrongTypeKey, "item").Err())

	n, batch := client.getNode(healthyKey), []*Command{newIncrement(migratingKey), newIncrement(wrongTypeKey), newIncrement(healthyKey)}
	n.foreground.sendBatch(batch, 10*time.Second)
	n.recordFailures(batch)
	if !slices.Equal(batch[2].Reply, []string{"1"}) {
		t.Errorf("reply for the healthy slot = %q (error: %v), expected [1]", batch[2].Reply, batch[2].err)
	}
	if client.IsAvailable(migratingKey) || !client.IsAvailable(healthyKey) {
		t.Errorf("IsAvailable = %t for the migrating slot and %t for the healthy slot", client.IsAvailable(migratingKey), client.IsAvailable(healthyKey))
	}

	requireNoError(t, finishMigration())
	waitUntil(t, "a command in the migrated slot to succeed", func() bool { return tryIncrement(client.Run, migratingKey) })
}

func TestHungNodeDoesNotFailOtherNodes(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	for _, server := range cluster.Nodes {
		requireNoError(t, server.Client().ConfigSet(t.Context(), "cluster-require-full-coverage", "no").Err())
	}
	client := openClient(t, cluster.URL(), 2*time.Second)
	hungKey, healthyKey := findKeys(t, cluster.Nodes[0], 1)[0], findKeys(t, cluster.Nodes[1], 1)[0]
	requireHealthyNode := func() {
		if !tryIncrement(client.Run, healthyKey) {
			t.Fatal("a command on a healthy node failed")
		}
	}

	requireNoError(t, cluster.Nodes[0].Pause())
	waitUntil(t, "the hung node's breaker to open", func() bool {
		requireHealthyNode()
		return !client.IsAvailable(hungKey)
	})
	requireHealthyNode()
	requireNoError(t, cluster.Nodes[0].Resume())
	waitUntil(t, "a command on the resumed node to succeed", func() bool { return tryIncrement(client.Run, hungKey) })
}

// Each client reloads the slot map from a random node, so some of the 10 request it from the failed master.
func TestEveryClientUsesThePromotedReplica(t *testing.T) {
	t.Parallel()
	for _, fault := range []redistest.Fault{redistest.Killed, redistest.Paused} {
		t.Run(fault.Name, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t)
			requireNoError(t, cluster.AddReplica())
			key, clients := findKeys(t, cluster.Nodes[0], 1)[0], make([]*Client, 10)
			for i := range clients {
				clients[i] = openClient(t, cluster.URL(), time.Second)
			}

			requireNoError(t, fault.Begin(cluster.Nodes[0]))
			requireNoError(t, cluster.WaitForPromotion())
			for i, client := range clients {
				waitUntil(t, fmt.Sprintf("client %d to use the promoted replica", i), func() bool {
					return tryIncrement(client.Run, key) && tryIncrement(client.RunBackground, key)
				})
			}
		})
	}
}
