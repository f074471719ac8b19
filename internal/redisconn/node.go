package redisconn

import (
	"log/slog"
	"sync"
	"sync/atomic"
)

// The states of a node's breaker. It is closed only in stateAvailable.
const (
	stateUnprobed = iota
	stateAvailable
	stateUnavailable
)

// node has the queues and breakers of one server.
type node struct {
	client                 *Client
	address                string
	initialKey             string // a probe key in a slot that the node served when it was created
	foreground, background pipeline
	state                  atomic.Int32

	mu          sync.RWMutex
	failedSlots map[uint16]string // a probe key for each slot whose breaker is open
}

func newNode(c *Client, address, initialKey string) *node {
	n := &node{client: c, address: address, initialKey: initialKey, failedSlots: map[uint16]string{}}
	n.foreground = pipeline{node: n, driver: c.foreground, stats: c.foreground.dialer.getStats(address), timeout: c.options.Timeout}
	n.background = pipeline{node: n, driver: c.background, stats: c.background.dialer.getStats(address), timeout: c.options.BackgroundTimeout}
	return n
}

func (n *node) isAvailable(key string) bool {
	if n.state.Load() != stateAvailable || n.client.ctx.Err() != nil {
		return false
	}
	n.mu.RLock()
	defer n.mu.RUnlock()
	return len(n.failedSlots) == 0 || n.failedSlots[computeSlot(key)] == ""
}

// recordFailures opens a breaker for each of commands that failed.
func (n *node) recordFailures(commands []*Command) {
	for _, command := range commands {
		switch {
		case command.err == nil:
		case n.foreground.driver.isSlotError(command.err), isScriptError(command.err):
			n.openSlotBreaker(command)
		default:
			n.openBreaker(addErrorHint(command.err))
		}
	}
}

func (n *node) openBreaker(cause error) {
	if n.client.ctx.Err() == nil && n.state.Swap(stateUnavailable) != stateUnavailable {
		n.client.updateAvailability()
		n.newLogger().Warn("Redis is unavailable; this replica uses only its memory cache until Redis recovers", "cause", cause.Error())
	}
}

// openSlotBreaker logs only the first of a node's failed slots: a resharding can fail thousands.
func (n *node) openSlotBreaker(failed *Command) {
	slot := computeSlot(failed.Keys[0])
	n.mu.Lock()
	isFirst := len(n.failedSlots) == 0
	n.failedSlots[slot] = formatProbeKey(failed.Keys[0])
	n.mu.Unlock()
	if isFirst {
		n.newLogger().Warn("a Redis slot is unavailable; its callers use only the memory cache until it recovers", "slot", slot, "cause", failed.err.Error())
	}
}

func (n *node) closeSlotBreaker(key string) {
	n.mu.Lock()
	delete(n.failedSlots, computeSlot(key))
	isLast := len(n.failedSlots) == 0
	n.mu.Unlock()
	n.client.signalRecovery()
	if isLast {
		n.newLogger().Info("the failed Redis slots are available again")
	}
}

func (n *node) newLogger() *slog.Logger {
	if n.address == "" {
		return slog.Default()
	}
	return slog.With("node", n.address)
}
