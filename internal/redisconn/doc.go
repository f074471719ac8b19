// Package redisconn runs Lua scripts on a Redis server, Cluster or Sentinel group, in pipelined batches behind
// circuit breakers. It does not interpret keys, arguments or replies.
//
// A node is one Cluster master. The node with an empty address is the only node of a single server or Sentinel
// group; in a Cluster it has the keys for which the slot map has no live master.
//
// # Invariants
//
//   - All keys of a [Command] have the same hash tag, and Redis executes a Command at most once.
//   - Each node has its own queues, timeouts and breaker, so it never delays another node's commands.
//   - A failed command opens the breaker of its slot if the error concerns only that slot, and otherwise that of
//     its node. Only a background probe closes a breaker. While one is open, its commands fail without being
//     sent, so a request waits for an unresponsive node at most once.
//   - Options.Timeout limits the time without bytes from the node, not the time in the queue or of a whole batch.
//   - The slot map is reloaded at each monitorInterval while any node's breaker is open.
//   - After any event in which Redis may have missed or lost a write, [Client.Recovered] is signaled.
//
// # Lock order
//
// Client.mu is acquired before dialer.mu. node.mu and pipeline.mu are never held with another lock.
// No lock is held during a call to Redis.
package redisconn
