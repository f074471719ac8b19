package redisconn

import (
	"slices"
	"time"
)

const (
	monitorInterval = 200 * time.Millisecond
	// minProbeTimeout allows for a DNS lookup and master discovery.
	minProbeTimeout = time.Second
	// One heartbeat in this many is also sent on the background connection, so that no firewall drops it as idle.
	backgroundHeartbeatPeriod = 7
	// maxSlotProbes limits the failed slots that a node probes in one monitorInterval.
	maxSlotProbes = 256
)

// monitorHealth probes the node while its breaker is open, and otherwise sends heartbeats, so that an idle
// replica also detects a failover. It returns when the Client is closed or the node serves none of its keys.
func (n *node) monitorHealth() {
	c := n.client
	dialCount, outOfMemory := n.countDials(), false
	for tickCount, ticks := 0, time.Tick(monitorInterval); c.ctx.Err() == nil; tickCount++ {
		keys := slices.DeleteFunc(n.listCandidateKeys(), func(key string) bool { return c.foreground.findMasterAddress(key) != n.address })
		if len(keys) == 0 {
			c.removeNode(n)
			return
		}
		if n.state.Load() != stateAvailable {
			n.tryCloseBreaker(keys)
			dialCount, outOfMemory = n.countDials(), false
		} else if heartbeat := n.sendHeartbeat(keys[tickCount%len(keys)], tickCount); heartbeat.err == nil {
			// A restart or failover may fail no command, but always causes a new dial.
			latestDialCount := n.countDials()
			if latestDialCount != dialCount || outOfMemory && !isOutOfMemory(heartbeat) {
				c.signalRecovery()
			}
			dialCount, outOfMemory = latestDialCount, isOutOfMemory(heartbeat)
		}
		n.probeFailedSlots()
		c.updateMemoryStatus(n, outOfMemory)
		select {
		case <-c.ctx.Done():
		case <-ticks:
		}
	}
}

// listCandidateKeys returns the probe keys that the node may serve.
func (n *node) listCandidateKeys() []string {
	return slices.Concat(n.client.probeKeys, []string{n.initialKey})
}

func (n *node) countDials() uint64 {
	return n.foreground.stats.dialCount.Load() + n.background.stats.dialCount.Load()
}

// tryCloseBreaker closes the node's breaker if a probe of keys succeeds.
func (n *node) tryCloseBreaker(keys []string) {
	c := n.client
	if err := n.runProbes(c.newProbes(keys)); err != nil {
		n.openBreaker(err)
		c.foreground.reloadSlotMap()
		c.background.reloadSlotMap()
		return
	}
	n.state.Store(stateAvailable)
	c.updateAvailability()
	c.signalRecovery()
}

// runProbes sends probes on both pipelines, and returns the first error that is not limited to a slot.
func (n *node) runProbes(probes []*Command) error {
	for _, p := range []*pipeline{&n.foreground, &n.background} {
		if err := p.sendProbes(probes, n.client.getProbeTimeout()); err != nil {
			return err
		}
	}
	// With a latency close to the timeout, the breaker would reopen immediately.
	return n.foreground.sendProbes(probes[:1], n.foreground.timeout*2/3)
}

func (p *pipeline) sendProbes(probes []*Command, timeout time.Duration) error {
	p.sendBatch(probes, timeout)
	for _, probe := range probes {
		if probe.err != nil && !p.driver.isSlotError(probe.err) {
			return addErrorHint(probe.err)
		}
	}
	return nil
}

// probeFailedSlots closes the breaker of each slot whose probe succeeds.
func (n *node) probeFailedSlots() {
	var keys []string
	n.mu.RLock()
	for _, key := range n.failedSlots {
		if keys = append(keys, key); len(keys) == maxSlotProbes {
			break
		}
	}
	n.mu.RUnlock()
	if len(keys) == 0 || n.state.Load() != stateAvailable {
		return
	}
	// The slot's migration target may be the server that is unresponsive, so an error opens no further breaker.
	probes := n.client.newProbes(keys)
	n.foreground.sendBatch(probes, n.client.getProbeTimeout())
	for _, probe := range probes {
		if probe.err == nil {
			n.closeSlotBreaker(probe.Keys[0])
		}
	}
}

func (n *node) sendHeartbeat(key string, tickCount int) *Command {
	if tickCount%backgroundHeartbeatPeriod == 0 {
		go n.background.runCommand(n.client.options.NewHeartbeat(key))
	}
	heartbeat := n.client.options.NewHeartbeat(key)
	n.foreground.runCommand(heartbeat)
	return heartbeat
}

func (c *Client) newProbes(keys []string) []*Command {
	probes := make([]*Command, len(keys))
	for i, key := range keys {
		probes[i] = c.options.NewProbe(key)
	}
	return probes
}

func (c *Client) getProbeTimeout() time.Duration { return max(minProbeTimeout, c.options.Timeout) }

// formatProbeKey returns a key for probes in the slot of key.
func formatProbeKey(key string) string { return SlotPrefix(key) + ":probe" }

func isOutOfMemory(command *Command) bool { return slices.Contains(command.Reply, "OOM") }
