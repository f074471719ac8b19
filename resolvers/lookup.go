package resolvers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/resolvers/internal/catalog"
)

// Node dispatches on the key's kind, and performs the same reads as the field that normally returns the object.
func (queryResolver) Node(ctx context.Context, key string) (graph.Node, error) {
	s, parts := getSession(ctx), graph.SplitKey(strings.TrimLeft(key, " \t\r\n"))
	switch kind, ids := parts[0], parts[1:]; {
	case kind == graph.OrganizationKind && len(ids) == 1:
		return toNode(s.findOrganization(ids[0]))
	case kind == graph.ServiceKind && len(ids) == 1:
		return toNode(s.findService(ids[0]))
	case kind == graph.ReasonKind && len(ids) == 1:
		return toNode(s.findReason(ids[0]))
	case kind == graph.SettingsKind && len(ids) == 2:
		return toNode(s.readPairSettings(ids[0], ids[1]))
	}
	if providerEnum, ok := parseKeyProvider(key); ok {
		return s.findConnection(providerEnum, key)
	}
	return nil, graph.NewInputError("key", key, "is not a valid node key", "Pass an object's `key`, not its `id`")
}

// toNode converts object to a graph.Node. A nil pointer becomes a nil interface value.
func toNode[T any, P interface {
	*T
	graph.Node
}](object P, err error) (graph.Node, error) {
	if object == nil {
		return nil, err
	}
	return object, err
}

// findOrganization returns nil unless id is that of the caller's workspace.
func (s *Session) findOrganization(id string) (*graph.Organization, error) {
	organization, err := s.readOrganization()
	if err != nil || !strings.EqualFold(strings.TrimSpace(id), organization.ID) {
		return nil, err
	}
	return organization, nil
}

func (s *Session) readPairSettings(reasonID, slug string) (*graph.PluginSettings, error) {
	key, err := s.newSettingsKey(reasonID, 0)
	if err != nil {
		return nil, err
	}
	return s.readPluginSettings(&key, slug)
}

// parseKeyProvider returns the provider of a connection's key. ok is false for any other key.
func parseKeyProvider(key string) (_ graph.Provider, ok bool) {
	kind, _, hasSeparator := strings.Cut(strings.TrimSpace(key), ":")
	i := slices.IndexFunc(provider.All[:], func(p provider.Descriptor) bool { return p.ID() == kind })
	if i < 0 || !hasSeparator {
		return "", false
	}
	return provider.All[i].Enum, true
}

func (s *Session) findConnection(providerEnum graph.Provider, key string) (graph.Connection, error) {
	list, err := s.root.resources[provider.IndexOf(providerEnum)].readConnections(s)
	if err != nil {
		return nil, err
	}
	if exact := list.Value.FindNode(key); exact != nil {
		return exact, nil
	}
	return list.Value.FindNode(strings.TrimSpace(key)), nil
}

func (queryResolver) Subgraph(context.Context) (graph.Subgraph, error) {
	return graph.Subgraph{SDL: graph.SubgraphSDL()}, nil
}

// entityReference is a validated entity representation. If err is set, the other fields are empty.
type entityReference struct {
	typename, id string
	err          error
}

func parseEntityReference(representation map[string]any) entityReference {
	typename, _ := representation["__typename"].(string)
	field, ok := graph.EntityKeys[typename]
	if !ok {
		return entityReference{err: graph.NewInputError("`__typename`", typename, "is not an entity type", "Use one of "+entityTypeNames)}
	}
	var id string
	switch value := representation[field].(type) {
	case string:
		id = value
	case json.Number: // GraphQL accepts an integer as an ID.
		id = value.String()
	default:
		return entityReference{err: graph.Errorf(graph.CodeBadUserInput, "A representation of %s needs `%s`, as a string.", typename, field)}
	}
	if typename == "Reason" {
		parsed, err := parseReasonID(id)
		if err != nil {
			return entityReference{err: err}
		}
		id = string(parsed)
	}
	return entityReference{typename: typename, id: id}
}

var entityTypeNames = strings.Join(slices.Sorted(maps.Keys(graph.EntityKeys)), ", ")

// Entities resolves each representation to an object, to null if the caller cannot see it, or to null with an error.
// All representations of a type share one list, and all lists are requested in the same round.
func (queryResolver) Entities(ctx context.Context, representations []map[string]any) ([]graph.Entity, error) {
	references := make([]entityReference, len(representations))
	for i, representation := range representations {
		references[i] = parseEntityReference(representation)
	}
	s := getSession(ctx)
	findReason := s.newReasonFinder(references)

	entities := make([]graph.Entity, len(references))
	var failures graph.Partial
	pending := map[entityReference]bool{}
	for i, r := range references {
		readID := entityReference{typename: r.typename} // Entities of one type share a read, but each Reason may need its own.
		if r.typename == "Reason" {
			readID.id = r.id
		}
		if pending[readID] {
			continue
		}
		node, err := s.resolveEntity(r, findReason)
		entities[i], _ = node.(graph.Entity)
		if failure, ok := errors.AsType[*graph.Error](err); ok {
			failures = append(failures, graph.PartialError{Err: failure, Index: new(i)})
		} else if err != nil {
			pending[readID] = true
		}
	}
	if len(pending) > 0 {
		return nil, graph.ErrPending
	}
	return entities, failures.OrNil()
}

// maxUnlistedReasons is the maximum number of Reasons in one `_entities` field that are fetched with a call each.
const maxUnlistedReasons = 10

// newReasonFinder returns the function that resolves the Reason ids in references.
//
// Two or more ids are looked up in the list of Reasons, which costs one call per 200 Reasons. An id that the cached list
// lacks is either deleted or newer than the list. Up to maxUnlistedReasons such ids are fetched individually. For more,
// the list is read again through a second cache entry. All requests of a credential share that entry, so that batches
// with varying deleted ids cost at most one more list per TTL. If too many ids are still missing, they resolve to nil.
func (s *Session) newReasonFinder(references []entityReference) func(id string) (*graph.Reason, error) {
	var ids []string
	for _, r := range references {
		if r.typename == "Reason" {
			ids = append(ids, r.id)
		}
	}
	if ids = catalog.NewSortedSet(ids); len(ids) < 2 {
		return s.findReason
	}
	first, err := s.readInOrganization(s.root.reasons)
	unlisted := slices.DeleteFunc(ids, func(id string) bool { return first.Value.find(id) != nil })
	var second *reasonList
	if err == nil && len(unlisted) > maxUnlistedReasons && first.FetchedAt().Before(s.reader.StartTime()) {
		second, err = s.readSecondReasonList()
		unlisted = slices.DeleteFunc(unlisted, func(id string) bool { return second.find(id) != nil })
	}
	return func(id string) (*graph.Reason, error) {
		if listed := cmp.Or(second.find(id), first.Value.find(id)); listed != nil {
			return listed, nil
		}
		if err != nil || len(unlisted) > maxUnlistedReasons {
			return nil, err
		}
		return s.findReason(id)
	}
}

func (s *Session) readSecondReasonList() (*reasonList, error) {
	organization, err := s.readOrganization()
	if err != nil {
		return nil, err
	}
	list, err := s.readResource(graph.ProviderReason, s.root.reasons, cache.Args{organization.ID, "second"})
	return list.Value, err
}

func (s *Session) resolveEntity(r entityReference, findReason func(id string) (*graph.Reason, error)) (graph.Node, error) {
	switch r.typename {
	case "Organization":
		return toNode(s.findOrganization(r.id))
	case "Service":
		return toNode(s.findService(r.id))
	case "Reason":
		return toNode(findReason(r.id))
	case "ServiceConnection":
		return s.resolveConnectionEntity(graph.ProviderReason, r)
	case "TurnZeroConnection":
		return s.resolveConnectionEntity(graph.ProviderTurnzero, r)
	}
	return nil, r.err
}

func (s *Session) resolveConnectionEntity(providerEnum graph.Provider, r entityReference) (graph.Node, error) {
	if keyProvider, _ := parseKeyProvider(r.id); keyProvider != providerEnum {
		return nil, graph.NewInputError("key", r.id, "is not the key of a "+r.typename, "Pass the connection's `key`, not its `id`")
	}
	return s.findConnection(providerEnum, r.id)
}
