package resolvers

import (
	"context"
	"errors"
	"time"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/upstream/apierror"
	"switchboard/upstream/reason"
)

// pollerClient is the client name of the gateway's own reads. The clients file cannot contain it.
const pollerClient = "(gateway)"

// Poller reads one provider for the gateway itself, with an account's credential. It shares the cache entries and provider
// calls of the account's clients. It is safe for concurrent use.
type Poller struct {
	root     *Root
	caller   Caller
	provider graph.Provider
	timeout  time.Duration
}

// NewPoller returns a Poller whose snapshots wait up to timeout for the provider.
func (r *Root) NewPoller(providerEnum graph.Provider, credential string, timeout time.Duration) *Poller {
	var credentials provider.Array[string]
	credentials[provider.IndexOf(providerEnum)] = credential
	return &Poller{r, r.NewCaller(credentials, true), providerEnum, timeout}
}

// Snapshot is the result of one read of a provider's connections.
type Snapshot struct {
	State graph.SourceState
	Err   *graph.Error // why State is STALE or FAILED

	// These are zero if State is FAILED.
	Connections []graph.Connection // shared, so they must not be modified
	FetchedAt   time.Time
	WorkspaceID string // "" for a provider without workspaces
}

// IsRejected reports whether the provider has rejected the credential.
func (s *Snapshot) IsRejected() bool {
	return s.Err != nil && s.Err.Code == graph.CodeCredentialRejected
}

// ReadSnapshot reads the connections as connectionUpdates does. To keep them renewed, call it again whenever Validity.Wait returns.
func (p *Poller) ReadSnapshot(ctx context.Context) (Snapshot, cache.Validity) {
	s := p.root.Begin(ctx, Request{Caller: p.caller, Viewer: Viewer{Client: pollerClient}, Limits: Limits{Timeout: p.timeout}})
	result, err := s.readSource(p.provider)
	for errors.Is(err, graph.ErrPending) {
		s.Park(func() {})
		s.Wait()
		result, err = s.readSource(p.provider)
	}
	snapshot := Snapshot{State: result.state, Err: result.err}
	if result.list != nil {
		snapshot.Connections = result.list.Nodes()
		snapshot.FetchedAt, _ = result.list.FetchedAt.Time() // A fetch time is always valid.
		if p.provider == graph.ProviderReason {
			organization, _ := s.readUncheckedOrganization() // The list was read with it, so the Session has it.
			snapshot.WorkspaceID = organization.ID
		}
	}
	return snapshot, s.End().Validity
}

// InvalidationCount changes whenever the credential's cache entries are discarded, by `refresh` or a 401.
func (p *Poller) InvalidationCount() uint64 { return p.caller.InvalidationCount() }

// PollReasons returns a workspace's Reasons as fetched after newerThan, with cache.Resource.Poll. fetchedAt is zero after a failure.
func (p *Poller) PollReasons(ctx context.Context, workspaceID string, newerThan time.Time) (_ []*graph.Reason, fetchedAt time.Time) {
	key := p.root.reasons.Key(p.caller.getAccess(graph.ProviderReason).Partition, cache.Args{workspaceID})
	list, fetchedAt, err := p.root.reasons.Poll(ctx, key, newerThan)
	if err != nil {
		return nil, time.Time{}
	}
	return list.all, fetchedAt
}

// PollSettings is PollReasons for one pair. If only the settings are nil, Reason has none for the pair.
func (p *Poller) PollSettings(ctx context.Context, workspaceID, reasonID, slug string, newerThan time.Time) (_ *graph.PluginSettings, fetchedAt time.Time) {
	id, idErr := reason.ParseID(reasonID)
	parsedSlug, slugErr := reason.ParseSlug(slug)
	if idErr != nil || slugErr != nil { // A provider's id may be any text.
		return nil, time.Now()
	}
	key := p.root.settings.Key(p.caller.getAccess(graph.ProviderReason).Partition, cache.Args{workspaceID, string(id), string(parsedSlug)})
	key.SkipCredentialCheck()
	settings, fetchedAt, err := p.root.settings.Poll(ctx, key, newerThan)
	if err != nil && err.Kind != apierror.NotFound {
		return nil, time.Time{}
	}
	return settings, fetchedAt
}

// GetMaxAges returns the greatest ages at which a list, and plugin settings, are fresh.
func (r *Root) GetMaxAges() (ttl, settingsMaxAge time.Duration) {
	return r.cache.TTL(), r.cache.MaxAge()
}
