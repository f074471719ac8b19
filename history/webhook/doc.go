// Package webhook delivers the events of a history.Store to HTTP receivers, in order and at least once.
//
// Every replica runs a worker for each webhook. All progress is in the webhook's row, so any worker can continue another's.
//
// # Terms
//
//	message     the body of one request: one event, or for Slack every event that is ready
//	pending     an event after the webhook's cursor
//	suppressed  a break and its recovery that are not sent, because they are within Config.Delay of each other
//	lease       the right to send. It is held only during consecutive requests, so an idle webhook writes nothing.
//
// # Invariants
//
//   - Each request follows a write that takes or renews the lease, and that stores the previous request's result.
//     So only the last message can be repeated.
//   - A lease expires when another worker has seen the same version of the row for leaseDuration. Its holder cancels its
//     request sooner than that after its last write. Neither compares two machines' clocks.
//   - No error, log line or row has any part of a URL, a secret, or a receiver's response other than its status.
//
// # Lock order
//
// Dispatcher.mu is the only lock, and it is not held during I/O.
package webhook
