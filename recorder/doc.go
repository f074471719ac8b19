// Package recorder turns what a provider shows to an account into the events of package history.
//
// It compares each observation with the stored subjects, as a Kubernetes informer does on a relist, and commits the new
// subjects and their events together. Every replica records, and all that decides an event is in the database. So a
// replica that repeats an observation, or loses a compare-and-set and starts again, writes no duplicate.
//
//	Observe, poller ─ queue ─ Recorder.record ─ draft ─ history.Store.Commit
//
// # Terms
//
//	observation    one result from the provider: a list of connections or Reasons, one pair's settings, or a failure
//	draft          the changes to one history.Source that are not committed yet
//	status source  the source without a workspace id, whose state has the provider's failures, the credential and the lease
//	lease          the right of one replica to poll the account's Reasons and settings
//	pair           a Reason and a plugin
//
// # Invariants
//
//   - A list is applied only if its call was sent after the stored list had been received. So two replicas' overlapping
//     calls cannot record a change and then its reversal, and a response that they share counts once.
//   - Applying an observation is idempotent, because a commit that reported an error may have succeeded.
//   - An observation leaves the queue only when it is committed, when it adds nothing to its neighbors, or at maxQueueBytes.
//   - No credential is stored. A fingerprint of 32 bits distinguishes one from its replacement.
//
// # Lock order
//
// queue.mu and poller.mu are never held together, or during a call to the provider or the database.
package recorder
