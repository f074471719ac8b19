// Package upstream is the only path by which calls reach a provider.
//
// Client.Do sends a Call and returns either a decoded response or an *apierror.Error. Each attempt first acquires a
// token from the credential's ratelimit.Limiter, and reports its result to it. Do retries a transient failure up to
// maxAttempts times, and a 429 until its context ends. Package ratelimit describes what else a 429 does.
//
//	client.go     the retry loop, and one attempt
//	response.go   the conversion of a status and Retry-After to an error, and the limits on a body
//	transport.go  the connection pool, and its errors
//	provider.go   the interface that packages reason and turnzero implement
//
// An error's text, a log line or a span never contains a credential, a request path or text from the provider.
// The package has no locks.
package upstream
