package redisconn

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"switchboard/internal/wait"
	"switchboard/telemetry"
)

const (
	// probeKeyCount is enough for every master of a typical Cluster to own the slot of a probe key.
	probeKeyCount = 32
	// outOfMemoryHoldTime keeps the metric and the log stable while keys expire and are replaced at maxmemory.
	outOfMemoryHoldTime = 5 * time.Second
)

// Options configure a Client.
type Options struct {
	// URL is a go-redis URL whose scheme may end in +cluster or +sentinel.
	URL string
	// Timeout and BackgroundTimeout limit the time without bytes from the server, in Run and RunBackground.
	Timeout, BackgroundTimeout time.Duration
	// KeyPrefix begins the keys of probes and heartbeats.
	KeyPrefix string
	// NewProbe returns a command on key that fails if any of the caller's scripts would. NewHeartbeat returns
	// a cheaper one. The reply of each contains "OOM" if the server has reached its maxmemory.
	NewProbe, NewHeartbeat func(key string) *Command
	Metrics                *telemetry.Metrics
}

// Client is a connection to Redis. It is safe for concurrent use.
type Client struct {
	options                Options
	foreground, background *driver
	probeKeys              []string

	ctx       context.Context // canceled by Close
	cancel    context.CancelFunc
	recovered chan struct{}

	mu            sync.RWMutex
	nodes         map[string]*node // by address
	allAvailable  bool             // every node's breaker is closed
	outOfMemoryAt time.Time        // when a node last reported OOM; zero after outOfMemoryHoldTime
}

// Open returns an error only for an invalid options.URL. If Redis is unreachable, the Client connects in the background.
func Open(options Options) (*Client, error) {
	c := &Client{options: options, recovered: make(chan struct{}, 1)}
	for _, target := range []**driver{&c.foreground, &c.background} {
		var err error
		if *target, err = newDriver(options.URL, c.getProbeTimeout()); err != nil {
			return nil, err
		}
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	for index := range probeKeyCount {
		c.probeKeys = append(c.probeKeys, fmt.Sprintf("%s{probe-%d}:probe", options.KeyPrefix, index))
	}
	first := newNode(c, "", c.probeKeys[0])
	c.nodes = map[string]*node{"": first}
	first.tryCloseBreaker(c.probeKeys)
	go first.monitorHealth()
	return c, nil
}

// Run executes command and returns when it has succeeded or failed.
func (c *Client) Run(command *Command) { c.getNode(command.Keys[0]).foreground.runCommand(command) }

// RunBackground is Run on a separate connection, so that a large command does not delay those of Run.
func (c *Client) RunBackground(command *Command) {
	c.getNode(command.Keys[0]).background.runCommand(command)
}

// IsAvailable reports whether the breakers of key's node and slot are closed.
func (c *Client) IsAvailable(key string) bool { return c.getNode(key).isAvailable(key) }

// Check runs a probe and returns its error. Unlike a node's breaker, it fails on a slot error and at maxmemory.
func (c *Client) Check() error {
	probes := c.newProbes(c.probeKeys)
	if err := newNode(c, "", c.probeKeys[0]).runProbes(probes); err != nil {
		return err
	}
	for _, probe := range probes {
		if probe.err != nil {
			return probe.err
		}
	}
	if slices.ContainsFunc(probes, isOutOfMemory) {
		return errOutOfMemory
	}
	return nil
}

// Recovered is signaled when Redis accepts writes after it may have missed or lost some.
func (c *Client) Recovered() <-chan struct{} { return c.recovered }

// Done is closed by Close.
func (c *Client) Done() <-chan struct{} { return c.ctx.Done() }

// Close closes the connections. Later commands fail.
func (c *Client) Close() {
	c.cancel()
	_ = c.foreground.Close()
	_ = c.background.Close()
}

// getNode returns the node that serves key, and starts to monitor it if it is new.
func (c *Client) getNode(key string) *node {
	address := c.foreground.findMasterAddress(key)
	c.mu.RLock()
	n := c.nodes[address]
	c.mu.RUnlock()
	if n != nil {
		return n
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if n = c.nodes[address]; n == nil {
		n = newNode(c, address, formatProbeKey(key))
		if address == "" { // The totals include healthy masters, whose replies would extend the wait for a hung one.
			n.foreground.stats, n.background.stats = new(connectionStats), new(connectionStats)
		}
		if c.allAvailable { // During an outage, a new node must pass a probe first.
			n.state.Store(stateAvailable)
		}
		c.nodes[address] = n
		go n.monitorHealth()
	}
	return n
}

// removeNode replaces a node that no longer serves its keys with the nodes that do.
func (c *Client) removeNode(n *node) {
	for _, key := range n.listCandidateKeys() {
		c.getNode(key)
	}
	c.mu.Lock()
	delete(c.nodes, n.address)
	c.mu.Unlock()
	c.updateAvailability()
	c.signalRecovery()
}

func (c *Client) signalRecovery() { wait.Notify(c.recovered) }

// updateAvailability must be called after a node's state changes.
func (c *Client) updateAvailability() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		if n.state.Load() != stateAvailable {
			c.allAvailable = false
			c.options.Metrics.RedisUp.Set(0)
			return
		}
	}
	if !c.allAvailable {
		c.allAvailable = true
		c.options.Metrics.RedisUp.Set(1)
		slog.Info("Redis is in use")
	}
}

// updateMemoryStatus must be called for each node at each monitorInterval.
func (c *Client) updateMemoryStatus(n *node, outOfMemory bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch wasOutOfMemory := !c.outOfMemoryAt.IsZero(); {
	case outOfMemory:
		c.outOfMemoryAt = time.Now()
		if !wasOutOfMemory {
			c.options.Metrics.RedisFull.Set(1)
			n.newLogger().Warn("Redis is full, so replicas cannot share new entries; raise maxmemory or set maxmemory-policy to allkeys-lru")
		}
	case wasOutOfMemory && time.Since(c.outOfMemoryAt) >= outOfMemoryHoldTime:
		c.outOfMemoryAt = time.Time{}
		c.options.Metrics.RedisFull.Set(0)
		slog.Info("Redis no longer reports that it is full")
	}
}
