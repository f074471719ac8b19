package pipeline

import (
	"cmp"
	"context"
	"strings"
	"time"

	"switchboard/graph"
	"switchboard/inflight"
	"switchboard/internal/provider"
	"switchboard/resolvers"
	"switchboard/server/clients"
	"switchboard/server/documents"
)

// task is one unit of work for a caller: a request, the upload of a Message, or the next event of a subscription.
// It owns that work's share of the replica. One goroutine uses it at a time.
type task struct {
	admission
	pipeline *Pipeline
	ctx      context.Context
	deadline time.Time // of every wait

	memory    inflight.Reservation // in Memory.Requests, for the text, the plan and the pending reads
	planBytes int                  // the part of memory that is for the plan
	slot      inflight.CPUSlot     // of Pipeline.executionSlots
}

// begin admits the caller. end must follow.
func (t *task) begin(ctx context.Context, p *Pipeline, credentials Credentials, startTime time.Time) {
	t.pipeline, t.ctx, t.deadline = p, ctx, startTime.Add(p.Limits.Reads.Timeout)
	t.admission = p.admit(ctx, credentials)
	t.memory = p.Memory.Requests.NewReservation(t.owner())
}

func (t *task) end() { t.memory.Release() }

func (t *task) resetDeadline() { t.deadline = time.Now().Add(t.pipeline.Limits.Reads.Timeout) }

// reserveMemory waits until t.memory covers the plan and extraBytes.
func (t *task) reserveMemory(extraBytes int) error {
	return t.memory.Grow(t.ctx, t.deadline, t.planBytes+extraBytes)
}

func (t *task) shrinkToPlan() { t.memory.Shrink(t.planBytes) }

// reacquireSlot acquires a CPU slot unless t holds one. It waits up to one timeout past t.deadline, because reads fail at
// t.deadline with errors that the caller must still receive. If that wait fails too, the task continues without a slot.
func (t *task) reacquireSlot() {
	if !t.slot.IsHeld() {
		t.slot, _ = t.pipeline.executionSlots.Acquire(t.ctx, t.deadline.Add(t.pipeline.Limits.Reads.Timeout), t.owner())
	}
}

// newWaitError returns the error for a failed wait for memory or for a CPU slot.
func (t *task) newWaitError() *RequestError {
	if t.ctx.Err() != nil {
		return NewRequestError(CauseCanceled, graph.Errorf(graph.CodeBadRequest, "The client canceled the request."))
	}
	return NewRequestError(CauseOverloaded, t.pipeline.errOverloaded)
}

// chargeRate counts operations against the client's rate limit. It precedes the response cache, so cache hits count too.
func (t *task) chargeRate(operationCount int) *RequestError {
	if err := t.pipeline.Clients.ChargeRate(&t.principal, operationCount); err != nil {
		return NewRequestError(CauseRateLimited, err)
	}
	return nil
}

// readmit admits the caller again, and applies its current document list and rate limit to o, which was prepared earlier.
// If the earlier admission failed, for example for a token that was not valid yet, no client's list or rate has applied to o.
func (t *task) readmit(o *operation) *RequestError {
	wasCharged := t.principal.Client != ""
	t.admission = t.pipeline.admit(t.ctx, t.credentials)
	if t.documents.Fingerprint() != o.digest.documentsFingerprint {
		if _, isAllowed := t.documents.LookupText(o.documentText); !isAllowed {
			return t.newDocumentError(errNotAllowed)
		}
	}
	if wasCharged {
		return nil
	}
	return t.chargeRate(1)
}

// Credentials are the values of the providers' credential headers, as the caller sent them.
type Credentials = provider.Array[string]

// admission is the caller's identity, and what it may read and run.
type admission struct {
	credentials  Credentials
	caller       resolvers.Caller
	principal    clients.Principal
	documents    *documents.List // the client's own list, or else the gateway's
	documentsCtx context.Context // canceled when the gateway's list is reloaded
}

// DemoAccount is the account whose history a demo without a clients file serves to callers with the demo's credentials.
const DemoAccount = "demo"

var demoCredentials = provider.Map(func(p provider.Descriptor) string { return p.DemoCredential })

// admit authenticates credentials. It precedes every cache lookup. It does not fail: an authentication error becomes the
// error of each field that needs a provider, so an unauthenticated caller can still use introspection.
func (p *Pipeline) admit(ctx context.Context, credentials Credentials) admission {
	a, tokens := admission{credentials: credentials}, credentials
	if p.Demo && p.Clients == nil && tokens == (Credentials{}) {
		tokens = demoCredentials
	}
	var isWellFormed provider.Array[bool]
	for i := range tokens {
		tokens[i], isWellFormed[i] = ParseBearerToken(tokens[i])
	}
	var authError *graph.Error
	a.principal, authError = p.Clients.Authenticate(ctx, tokens)
	if authError != nil && !isWellFormed[0] { // Authenticate saw an empty token, and reported Authorization as missing.
		authError = errMalformedAuthorization
	}
	a.caller = p.Resolvers.NewCaller(a.principal.Credentials, a.principal.ServerManaged)
	switch {
	case a.principal.HasHistory:
		a.caller.HistoryAccount = a.principal.Account
	case p.Demo && p.Clients == nil && tokens == demoCredentials:
		a.caller.HistoryAccount = DemoAccount
	}
	for i, access := range a.caller.Access {
		if authError != nil {
			a.caller.Access[i] = resolvers.Access{AuthError: authError}
		} else if !isWellFormed[i] && access.Partition == nil {
			a.caller.Access[i].AuthError = errMalformedHeader[i]
		}
	}
	a.documents, a.documentsCtx = p.Documents.Current()
	a.documents = cmp.Or(a.principal.Documents, a.documents)
	return a
}

func (a *admission) getViewer() resolvers.Viewer {
	return resolvers.Viewer{Client: a.principal.Client, Account: a.principal.Account, Accounts: a.principal.Accounts}
}

// owner returns whose share of memory and CPU slots the work counts against. Each client of an account has its own share.
// The result changes when a provider first accepts the caller's credential.
func (a *admission) owner() inflight.Owner {
	partition := a.caller.VerifiedPartition()
	switch {
	case a.principal.Client != "":
		return inflight.OwnerOf(a.principal.Client)
	case partition != nil:
		return inflight.OwnerOf(partition)
	}
	return inflight.UnverifiedOwner
}

// newDocumentError returns err, or the caller's authentication error if it has one. The manifest of that caller's
// client may contain the document, and a frontend renews its token only on UNAUTHENTICATED.
func (a *admission) newDocumentError(err *graph.Error) *RequestError {
	return NewRequestError(CauseInvalid, cmp.Or(a.caller.Access[0].AuthError, err))
}

// maxTokenLength fits an OIDC token that lists 200 groups by UUID, about 11 KiB. deploy/nginx.conf must allow as much.
const maxTokenLength = 16 << 10

// ParseBearerToken accepts "Bearer <token>" in any letter case and spacing, or a bare token.
// token is "" if value has none. ok is false if value is malformed.
func ParseBearerToken(value string) (token string, ok bool) {
	token = strings.TrimSpace(value)
	const scheme = "bearer"
	if len(token) >= len(scheme) && strings.EqualFold(token[:len(scheme)], scheme) {
		if rest := token[len(scheme):]; rest == "" || rest[0] == ' ' || rest[0] == '\t' {
			token = strings.TrimSpace(rest)
		}
	}
	if len(token) > maxTokenLength {
		return "", false
	}
	for i := range len(token) {
		if token[i] <= ' ' || token[i] > '~' {
			return "", false
		}
	}
	return token, true
}

func newMalformedHeaderError(providerEnum graph.Provider, header string) *graph.Error {
	return graph.ProviderErrorf(providerEnum, graph.CodeUnauthenticated,
		"The %s header is malformed. Send it once, as `Bearer <token>`, with at most %d printable ASCII characters.", header, maxTokenLength)
}

// A resolvers.Caller compares its errors by pointer. These are created once, so that callers with the same error are equal.
var (
	errMalformedHeader        = provider.Map(func(p provider.Descriptor) *graph.Error { return newMalformedHeaderError(p.Enum, p.Header) })
	errMalformedAuthorization = newMalformedHeaderError("", "Authorization")
)
