package resolvers

import (
	"context"
	"slices"
	"time"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/resolvers/internal/catalog"
	"switchboard/upstream"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/reason"
	"switchboard/upstream/turnzero"
)

// resourceConstructors has an entry for each provider in provider.All.
var resourceConstructors = map[graph.Provider]func(upstream.API) providerResources{
	graph.ProviderReason:   newReasonResources,
	graph.ProviderTurnzero: newTurnZeroResources,
}

// providerResources is a struct of one provider's cache resources.
type providerResources interface {
	// readConnections reads the provider's part of Query.connections.
	readConnections(s *Session) (connectionsResult, error)
}

type connectionsResult = cache.Result[*catalog.ConnectionList]

// listPolicy applies to complete lists, on which other reads depend. They are cached for the TTL.
var listPolicy = cache.Policy{IsList: true}

// newResource returns a cache resource. name is part of its cache keys, so it must be unique within a provider.
func newResource[Payload, V any](name string, policy cache.Policy, build func(*Payload, time.Time) V, fetch func(context.Context, *ratelimit.QueuedRequest, cache.Args) (*Payload, error)) *cache.Resource[Payload, V] {
	return &cache.Resource[Payload, V]{Name: name, Policy: policy, Fetch: fetch, Build: build}
}

// reasonResources take the cache.Args {workspace id, Reason id, plugin slug}, or a prefix of them.
// The exception is the entry of readSecondReasonList, whose second argument only distinguishes its key.
type reasonResources struct {
	self     *cache.Resource[reason.Self, *workspace]
	catalog  *cache.Resource[catalog.Response, *serviceCatalog]
	reasons  *cache.Resource[reason.Reasons, *reasonList]
	reason   *cache.Resource[reason.Reason, *graph.Reason]
	settings *cache.Resource[reason.Settings, *graph.PluginSettings]
}

func newReasonResources(api upstream.API) providerResources {
	client := api.(*reason.Client)
	r := &reasonResources{
		self: newResource("self", cache.Policy{IsList: true, LongTTL: true}, newWorkspace, func(ctx context.Context, request *ratelimit.QueuedRequest, _ cache.Args) (*reason.Self, error) {
			return client.GetSelf(ctx, request)
		}),
		catalog: newCatalogResource(client),
		reasons: newResource("reasons", listPolicy, newReasonList, func(ctx context.Context, request *ratelimit.QueuedRequest, args cache.Args) (*reason.Reasons, error) {
			return client.ListReasons(ctx, request, args[0])
		}),
		reason: newResource("reason", cache.Policy{}, newReason, func(ctx context.Context, request *ratelimit.QueuedRequest, args cache.Args) (*reason.Reason, error) {
			return client.GetReason(ctx, request, args[0], reason.ID(args[1]))
		}),
		settings: newResource("settings", cache.Policy{LongTTL: true}, newPluginSettings, func(ctx context.Context, request *ratelimit.QueuedRequest, args cache.Args) (*reason.Settings, error) {
			return client.GetSettings(ctx, request, args[0], reason.ID(args[1]), reason.Slug(args[2]))
		}),
	}
	r.self.Workspace = func(w *workspace) string { return w.model.ID }
	r.self.Equal, r.reason.Equal = equalWorkspaces, equalReasons
	r.reasons.Equal = func(a, b *reasonList) bool { return slices.EqualFunc(a.all, b.all, equalReasons) }
	return r
}

func (r *reasonResources) readConnections(s *Session) (connectionsResult, error) {
	result, err := s.readInOrganization(r.catalog)
	if err != nil {
		return connectionsResult{}, err
	}
	return result.WithValue(result.Value.Connections()), nil
}

type turnZeroResources struct {
	account *cache.Resource[turnzero.Account, *catalog.Account]
}

func newTurnZeroResources(api upstream.API) providerResources {
	return &turnZeroResources{newResource("account", listPolicy, catalog.NewAccount, func(ctx context.Context, request *ratelimit.QueuedRequest, _ cache.Args) (*turnzero.Account, error) {
		return api.(*turnzero.Client).ListConnections(ctx, request)
	})}
}

func (r *turnZeroResources) readConnections(s *Session) (connectionsResult, error) {
	result, err := s.readResource(graph.ProviderTurnzero, r.account, cache.Args{})
	if err != nil {
		return connectionsResult{}, err
	}
	return result.WithValue(result.Value.List), nil
}
