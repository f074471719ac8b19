// Package history stores each account's last snapshot and its append-only event log, in SQLite or PostgreSQL.
//
// A recorder keeps a [Source], compares a provider's response with its Subjects, and passes the difference to [Store.Commit].
// After [ErrConflict], it calls [Store.ReadSource] and compares again.
//
// A follower of a log calls [Store.Watch], and then [Store.ReadBatch] until its cursor reaches [Store.GetEnd].
//
// # Terms
//
//	source    what one provider shows to one account. Each Reason workspace is a separate source.
//	subject   a connection, a Reason or a plugin's settings, whose stored state is opaque JSON
//	baseline  a source's first snapshot
//	sequence  an event's number in its account's log: observedAt in Unix milliseconds, followed by a 20-bit counter
//	log id    a random id of an account's log. An event's id is the log id and the sequence.
//	term      a hash of a value that a filter can select. history_event_terms is an inverted index of them.
//
// # Invariants
//
//   - Every transaction that changes an account's log first locks its row in history_accounts. So sequences increase in commit
//     order, and a reader that has seen a sequence has seen all earlier ones.
//   - observedAt never decreases in a log, so a time range is a range of sequences.
//   - Sequences and versions derive from the clock, so a database that is restored from a backup does not reuse them.
//   - A source without a workspace id is always current. Of a provider's other sources, only the last one created or fetched is
//     current. Only current sources are served.
//   - Every method ends within a timeout, and connects and migrates first if that has not succeeded yet.
//
// # Lock order
//
// headSet.pollLock, then Store.connectLock: these two are channels, and are held during database calls. The mutexes are not,
// and none is held while another is acquired.
package history
