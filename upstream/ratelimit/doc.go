// Package ratelimit decides when each call to a provider is sent. Providers do not publish their quotas, so a Limiter
// estimates the quota of one credential from 429 responses, and spends it on the calls with the highest priority.
//
// # Terms
//
//	request   a QueuedRequest: one fetch, which may need several calls (pages and retries)
//	token     permission to send one call now; it occupies one concurrency slot until the call ends
//	cooldown  the period after a 429, or a 5xx with Retry-After, in which the credential sends nothing
//	recovery  the 3 s after a 429's cooldown, in which a Limiter with no estimate raises its rate exponentially
//	estimate  a RateEstimate: the call rate that the quota appears to allow
//	probe     the phase of an estimate in which the rate rises, to find a higher quota
//	target    something that a call reads, such as a plugin; calls with a common target may hang together
//	overdue   a call that has been in flight for much longer than the average latency
//
// # The path of a call
//
// Enqueue adds a request to the priority queue (queue.go). While the queue is not empty, one goroutine, the dispatcher
// (dispatch.go), waits until no cooldown is in effect (backoff.go), a concurrency slot is free (Limits, slowstart.go)
// and a token is due (tokensource.go). It then gives the token to the next request and starts it. The owner of the
// request either calls AcquireToken, sends the call and calls RecordResult, or calls ReleaseToken (request.go).
//
// # What a 429 does
//
// Replicas A and B each have a Limiter for the credential. They share state through a Coordinator, which package cache
// implements on Redis. A call from A receives a 429, and RecordResult (backoff.go) runs on A:
//
//  1. A sets BackoffState.CooldownUntil from Retry-After, or from an exponential backoff if there is none. Its
//     dispatcher grants no token until then, and its congestion window shrinks to at most 10 calls.
//  2. A passes the BackoffState to Coordinator.PublishBackoff. B's Coordinator passes it to MergeBackoff, at the latest
//     during B's next TakeTokens. B then sends nothing either, since AcquireToken checks the state before every call.
//     Calls that are already in flight complete.
//  3. A removes the call's token from the shared token log, which has both replicas' tokens that were not returned or throttled.
//     RateEstimate.deriveNext (estimate.go) computes the next estimate from them. A 429 in the steady phase normally
//     reduces the rate, one during a probe ends the probe, and a cooldown over 2 minutes clears the estimate.
//     If there was no rate, one 429 sets none: that takes another 429 during the recovery, or several under light traffic.
//  4. A writes the new estimate to the TokenStore. The store responds to B's next TokenRequest with that estimate and
//     no token, so B adopts it before it sends again.
//  5. The rejected request does not fail: upstream.Client.Do calls AcquireToken again, which returns ErrNoToken,
//     and the owner calls Enqueue. For a later page or a retry, AcquireToken blocks instead.
//     A caller that cannot wait receives the error from Limiter.CooldownError or QueuedRequest.DeadlineError.
//  6. When the cooldown ends, A and B take tokens from the same TokenStore, so their combined rate is the estimate's,
//     or the recovery's if there is no estimate. The estimate later probes for a higher quota.
//
// While Redis is unavailable, each replica does the same alone, with a LocalTokenStore (tokenstore.go).
// Credentials that prove to share one quota also share one tokenSource (workspace.go).
//
// # Invariants
//
//   - No call is sent during a cooldown that this replica knows of, or within Limits.NegativeTTL of a 401.
//   - At most Limits.Concurrency tokens are outstanding, and a request holds at most one.
//   - No request gets a token while one of a higher priority is queued, except that renewals overtake stalled background requests.
//   - A request that has a start function holds no goroutine while it waits for its first token.
//
// # Lock order
//
// Limiter.mu or Workspace.mu, never both, and then tokenSource.mu. None is held during a call to a Coordinator,
// a TokenStore or a request's start function, so those may call the Limiter.
package ratelimit
