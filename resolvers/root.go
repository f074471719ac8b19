// Package resolvers maps the schema's fields to cached reads of the providers.
//
// Each provider response is converted once into graph models, which all requests of that credential share.
// A resolver selects from those models through the Session of its response. Filtering, sorting, paging and
// diffing are in internal/catalog.
//
// # How a field is resolved
//
// organizationResolver.Reasons, in reasons.go, is a short example.
//
//  1. The resolver reads a cache resource (resources.go) through its Session (session.go).
//  2. If memory has no result, the Session queues the key in its loader (loader.go), and the resolver returns graph.ErrPending.
//  3. When no resolver can make progress, the round ends, and the loader starts all queued reads as one batch.
//  4. When the read completes, the engine calls the resolver again, and step 1 returns a value or an error.
//
// # Terms
//
//	Caller             a request's credentials, as a cache.Partition for each provider
//	Session            the state of one response: a query, a mutation or one subscription event
//	budget             the part of its Limits that a response has used
//	source             one provider's part of Query.connections, with its state
//	pair               a Reason and a plugin, which have one graph.PluginSettings
//	plugins in use     the plugins that a survey covers by default (plugins.go)
//	survey             a bulk scan of pairs, whose missing settings are fetched in the background
//	SubscriptionState  what a subscriber received in its previous event
//
// # Invariants
//
//   - A resolver never blocks on a provider. It may be called several times for one field, so it must be safe to repeat.
//   - Cached models are shared and never modified. Per-response data, such as staleness, is set on a copy.
//   - Every read uses a partition of the Session's Caller, so one credential's data never reaches another.
//   - Budget charges do not depend on the cache's contents, so an operation that is within its Limits warm is also within them cold.
//
// # Lock order
//
// The package declares no mutex. Root is safe for concurrent use, and a Session is used by one goroutine at a time.
// The locks of cache and internal/catalog are released before their functions return.
package resolvers

import (
	"sync"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/provider"
	"switchboard/upstream"
)

// Root provides the resolvers of every type. It is shared by all requests.
type Root struct {
	// History must be set before the first request of a Caller that has a HistoryAccount.
	History *history.Store

	cache            *cache.Cache
	retainedSlugs    *retainedSlugs
	storedPlugins    sync.Map // *storedPlugins by account
	identities       provider.Array[string]
	resources        provider.Array[providerResources]
	*reasonResources // Reason's element of resources, which most fields use
}

var _ graph.ResolverRoot = (*Root)(nil)

// New returns a Root that reads from the provider clients in apis through store.
func New(store *cache.Cache, apis provider.Array[upstream.API]) *Root {
	r := &Root{cache: store, retainedSlugs: newRetainedSlugs()}
	for i, api := range apis {
		r.identities[i], r.resources[i] = api.Identity(), resourceConstructors[provider.All[i].Enum](api)
	}
	r.reasonResources = r.resources[provider.IndexOf(graph.ProviderReason)].(*reasonResources)
	return r
}

// Resolvers are stateless. Each gets its Session from its context.
type (
	queryResolver              struct{}
	mutationResolver           struct{}
	subscriptionResolver       struct{}
	organizationResolver       struct{}
	reasonResolver             struct{}
	pluginSettingsResolver     struct{}
	connectionPageResolver     struct{}
	servicePageResolver        struct{}
	pluginSurveyResolver       struct{}
	serviceConnectionResolver  struct{}
	turnZeroConnectionResolver struct{}
	eventPageResolver          struct{}
)

func (*Root) Query() graph.QueryResolver                         { return queryResolver{} }
func (*Root) Mutation() graph.MutationResolver                   { return mutationResolver{} }
func (*Root) Subscription() graph.SubscriptionResolver           { return subscriptionResolver{} }
func (*Root) Organization() graph.OrganizationResolver           { return organizationResolver{} }
func (*Root) Reason() graph.ReasonResolver                       { return reasonResolver{} }
func (*Root) PluginSettings() graph.PluginSettingsResolver       { return pluginSettingsResolver{} }
func (*Root) ConnectionPage() graph.ConnectionPageResolver       { return connectionPageResolver{} }
func (*Root) ServicePage() graph.ServicePageResolver             { return servicePageResolver{} }
func (*Root) PluginSurvey() graph.PluginSurveyResolver           { return pluginSurveyResolver{} }
func (*Root) ServiceConnection() graph.ServiceConnectionResolver { return serviceConnectionResolver{} }
func (*Root) TurnZeroConnection() graph.TurnZeroConnectionResolver {
	return turnZeroConnectionResolver{}
}
func (*Root) EventPage() graph.EventPageResolver { return eventPageResolver{} }
