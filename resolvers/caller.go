package resolvers

import (
	"fmt"
	"math"
	"slices"
	"time"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/upstream/apierror"
)

// Caller determines what a request may read. It is also part of the key under which responses and subscriptions
// are shared, so two Callers must be equal only if every response, including its errors, is the same for both.
type Caller struct {
	Access provider.Array[Access]
	// ServerManaged is true if the credentials come from the gateway's configuration, not from the request.
	ServerManaged bool
	// HistoryAccount is the account whose history the request may read, or "". Two accounts may have the same credentials.
	HistoryAccount string
}

// Access is a Caller's access to one provider. The zero value means that there is no credential.
type Access struct {
	Partition *cache.Partition
	// AuthError is set instead of Partition if the gateway rejected the request's credential.
	AuthError *graph.Error
}

// NewCaller returns the Caller for credentials. An empty string means no credential for that provider.
func (r *Root) NewCaller(credentials provider.Array[string], serverManaged bool) Caller {
	caller := Caller{ServerManaged: serverManaged}
	for i, credential := range credentials {
		if credential != "" {
			caller.Access[i].Partition = r.cache.GetPartition(r.identities[i], credential)
			if serverManaged { // The operator configured it, so the limits on unverified credentials do not apply.
				caller.Access[i].Partition.MarkVerified()
			}
		}
	}
	return caller
}

// IsVerified reports whether c has no AuthError, and has either no credential or one that a provider has accepted.
// One accepted credential is sufficient, since many operations never use the other.
func (c *Caller) IsVerified() bool {
	hasAuthError := slices.ContainsFunc(c.Access[:], func(a Access) bool { return a.AuthError != nil })
	return !hasAuthError && (c.VerifiedPartition() != nil || *c == Caller{})
}

// VerifiedPartition returns the partition of the first credential that a provider has accepted, or nil.
func (c *Caller) VerifiedPartition() *cache.Partition {
	for _, access := range c.Access {
		if access.Partition != nil && access.Partition.IsVerified() {
			return access.Partition
		}
	}
	return nil
}

// InvalidationCount returns a counter that changes whenever one of c's partitions is invalidated.
// It may block briefly on Redis, to detect an invalidation on another replica.
func (c *Caller) InvalidationCount() (count uint64) {
	now := time.Now()
	for _, access := range c.Access {
		if access.Partition != nil {
			access.Partition.SyncWatermarks(now)
			count += access.Partition.InvalidationCount()
		}
	}
	return count
}

// getAuthError returns the first AuthError, or nil.
func (c *Caller) getAuthError() error {
	for _, access := range c.Access {
		if access.AuthError != nil {
			return access.AuthError
		}
	}
	return nil
}

func (c *Caller) getAccess(providerEnum graph.Provider) Access {
	return c.Access[provider.IndexOf(providerEnum)]
}

// getPartition returns the partition for a provider, or an error that says why c has none.
func (c *Caller) getPartition(providerEnum graph.Provider) (*cache.Partition, error) {
	access := c.getAccess(providerEnum)
	switch {
	case access.Partition != nil:
		return access.Partition, nil
	case access.AuthError != nil:
		return nil, access.AuthError
	}
	descriptor := provider.Get(providerEnum)
	if c.ServerManaged {
		return nil, graph.ProviderErrorf(providerEnum, graph.CodeForbidden,
			"The account that you are signed in to has no %s %s. The gateway's operator can add one.", descriptor.Name, descriptor.Credential)
	}
	return nil, graph.ProviderErrorf(providerEnum, graph.CodeUnauthenticated,
		"No %s %s was sent. Send it in the header `%s: Bearer <%[2]s>`.", descriptor.Name, descriptor.Credential, descriptor.Header)
}

// requireAnyCredential returns an error if providers is not empty and c has the zero Access for all of them.
func (c *Caller) requireAnyCredential(providers []graph.Provider) error {
	for _, providerEnum := range providers {
		if c.getAccess(providerEnum) != (Access{}) {
			return nil
		}
	}
	switch len(providers) {
	case 0:
		return nil
	case 1:
		_, err := c.getPartition(providers[0])
		return err
	}
	return graph.Errorf(graph.CodeUnauthenticated, "No credential was sent. Send %s.", provider.JoinAlternatives(func(p provider.Descriptor) string {
		return fmt.Sprintf("`%s: Bearer <%s %s>`", p.Header, p.Name, p.Credential)
	}))
}

// translateError converts a failed provider call to a GraphQL error, whose message has the cause and the remedy.
func (c *Caller) translateError(providerEnum graph.Provider, failure *apierror.Error) *graph.Error {
	descriptor := provider.Get(providerEnum)
	newError := func(code graph.Code, remedy string, args ...any) *graph.Error {
		return graph.ProviderErrorf(providerEnum, code, "%s %s. "+remedy, append([]any{descriptor.Name, failure.Cause}, args...)...)
	}
	newRetryError := func(code graph.Code) *graph.Error {
		seconds := ceilSeconds(time.Until(failure.RetryAt))
		err := newError(code, "Try again in %d s.", seconds)
		err.RetryAfter = seconds
		return err
	}
	switch failure.Kind {
	case apierror.Unauthorized:
		if c.ServerManaged {
			return newError(graph.CodeCredentialRejected, "The gateway manages this credential for your account, so its operator must replace it.")
		}
		return newError(graph.CodeUnauthenticated, "Send a valid %s in the %s header.", descriptor.Credential, descriptor.Header)
	case apierror.Forbidden:
		if failure.RequiredScope == "" {
			return newError(graph.CodeForbidden, "Use a %s that may read this.", descriptor.Credential)
		}
		err := newError(graph.CodeForbidden, "Use a %s that has the scope %s, and a role that may read this.", descriptor.Credential, failure.RequiredScope)
		err.RequiredScope = failure.RequiredScope
		return err
	case apierror.Throttled:
		return newRetryError(graph.CodeRateLimited)
	case apierror.Unavailable:
		if failure.IsCooldown() {
			return newRetryError(graph.CodeUpstreamUnavailable)
		}
		return newError(graph.CodeUpstreamUnavailable, "Try again shortly.")
	case apierror.Overloaded:
		return newRetryError(graph.CodeOverloaded)
	default: // This includes NotFound: a resolver that expects a 404 handles it before calling translateError.
		return newError(graph.CodeUpstreamInvalid, "If this persists, the operator should check %s and run `gateway check`.", descriptor.URLFlag())
	}
}

// ceilSeconds rounds wait up to whole seconds, with a minimum of 1.
func ceilSeconds(wait time.Duration) int { return max(1, int(math.Ceil(wait.Seconds()))) }
