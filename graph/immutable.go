package graph

// ImmutableTypes are the object types whose models requests share through the cache, or that are parts of such models.
// No field of such a model may change once a resolver has returned it, because the engine reuses its JSON for as long as
// the model exists. Freshness is not among them: a request sets Stale while it waits.
var ImmutableTypes = []string{
	"Service", "Offering", "ServiceConnection", "ConnectionAuth", "ConnectionActions", "ActionSupport",
	"TurnZeroConnection", "Reason", "PluginSettings",
}
