package shared

import (
	"embed"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"switchboard/internal/redisconn"
	"switchboard/telemetry"
)

//go:embed lua
var luaFiles embed.FS

// Every script replies with a list of strings.
var (
	syncScript        = newScript("watermarks")
	lookupScript      = newScript("watermarks", "entries", "lookup")
	storeScript       = newScript("watermarks", "entries", "store")
	readChunksScript  = newScript("read_chunks")
	deleteScript      = newScript("delete")
	extendScript      = newScript("watermarks", "entries", "extend")
	takeTokensScript  = newScript("watermarks", "take_tokens")
	removeTokenScript = newScript("watermarks", "remove_token")
	mapScript         = newScript("map")
	probeScript       = newScript("probe", "heartbeat")
	heartbeatScript   = newScript("heartbeat")
)

// newScript concatenates common.lua and the named files.
func newScript(names ...string) *redis.Script {
	var source strings.Builder
	for _, name := range append([]string{"common"}, names...) {
		source.Write(must(luaFiles.ReadFile("lua/" + name + ".lua")))
	}
	return redis.NewScript(source.String() + "return reply")
}

// newCommand appends common.lua's unusedKey to keys.
func newCommand(script *redis.Script, keys []string, args ...string) *redisconn.Command {
	return &redisconn.Command{Script: script, Keys: append(keys, redisconn.SlotPrefix(keys[0])+":unused"), Args: args}
}

func formatMilliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func formatMicroseconds(d time.Duration) string { return strconv.FormatInt(d.Microseconds(), 10) }

// Client is a replica's connection to Redis.
type Client struct {
	conn *redisconn.Client
	// leaseTTL is the longest that a crashed replica delays the others. A running replica
	// extends its leases, so leaseTTL must be well above the Redis timeout.
	leaseTTL   time.Duration
	leaseCount atomic.Int64 // leases from Acquire that have not been passed to Store
}

// Open returns an error only for an invalid url. timeout limits how long a request waits without bytes from Redis.
func Open(url string, timeout time.Duration, metrics *telemetry.Metrics) (*Client, error) {
	leaseTTL := max(minLeaseTTL, 3*timeout)
	conn, err := redisconn.Open(redisconn.Options{
		URL: url, Timeout: timeout, BackgroundTimeout: leaseTTL, KeyPrefix: keyPrefix, Metrics: metrics,
		NewProbe:     func(key string) *redisconn.Command { return newCommand(probeScript, []string{key}) },
		NewHeartbeat: func(key string) *redisconn.Command { return newCommand(heartbeatScript, []string{key}) },
	})
	if err != nil {
		return nil, err
	}
	return &Client{conn: conn, leaseTTL: leaseTTL}, nil
}

// Check returns an error if Redis cannot run the scripts or has reached its maxmemory.
func (c *Client) Check() error { return c.conn.Check() }

// Recovered is signaled when Redis accepts writes after it may have missed or lost some.
func (c *Client) Recovered() <-chan struct{} { return c.conn.Recovered() }

// Done is closed by Close.
func (c *Client) Done() <-chan struct{} { return c.conn.Done() }

// Close waits up to a second for pending stores, so that a restarted replica finds their entries. c may be nil.
func (c *Client) Close() {
	if c == nil {
		return
	}
	for deadline := time.Now().Add(time.Second); c.leaseCount.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	c.conn.Close()
}
