package resolvers

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/resolvers/internal/catalog"
	"switchboard/upstream/apierror"
	"switchboard/upstream/reason"
)

// reasonList is the cached value of a workspace's Reasons.
type reasonList struct {
	all  []*graph.Reason // in the provider's order; never nil
	byID map[string]*graph.Reason
	ids  func() *sortedNames // built on first use
}

// find returns the Reason with this id. It returns nil if there is none, or if l is nil.
func (l *reasonList) find(id string) *graph.Reason {
	if l == nil {
		return nil
	}
	return l.byID[id]
}

func newReason(payload *reason.Reason, fetchedAt time.Time) *graph.Reason {
	id := strings.ToLower(payload.ID)
	return &graph.Reason{ID: id, Key: graph.JoinKey(graph.ReasonKind, id), Name: payload.Name, Main: payload.Main, Mine: payload.Mine, FetchedAt: fetchedAt}
}

// equalReasons compares all fields except FetchedAt.
func equalReasons(a, b *graph.Reason) bool {
	other := *b
	other.FetchedAt = a.FetchedAt
	return reflect.DeepEqual(a, &other)
}

func (reasonResolver) Freshness(ctx context.Context, parent *graph.Reason) (*graph.Freshness, error) {
	return getSession(ctx).newFreshness(parent.FetchedAt), nil
}

// newFreshness returns this response's Freshness for a shared model whose maximum age is the TTL.
func (s *Session) newFreshness(fetchedAt time.Time) *graph.Freshness {
	freshness := new(graph.Freshness)
	s.setFreshness(freshness, s.reader.GetExpiry(fetchedAt), graph.NewFetchTime(fetchedAt))
	return freshness
}

func newReasonList(payload *reason.Reasons, fetchedAt time.Time) *reasonList {
	list := &reasonList{all: []*graph.Reason{}, byID: map[string]*graph.Reason{}}
	for i := range payload.Items {
		// A list that changes between two pages can repeat an item.
		if r := newReason(&payload.Items[i], fetchedAt); list.byID[r.ID] == nil {
			list.all, list.byID[r.ID] = append(list.all, r), r
		}
	}
	list.ids = sync.OnceValue(func() *sortedNames { return newSortedNames(slices.Collect(maps.Keys(list.byID))) })
	return list
}

func parseReasonID(text string) (reason.ID, error) {
	id, err := reason.ParseID(text)
	if err != nil {
		return "", graph.NewInputError("Reason id", text, err.Error(), "Pass an `id` from `reasons`")
	}
	return id, nil
}

func (organizationResolver) Reasons(ctx context.Context, _ *graph.Organization, filter *graph.ReasonFilter) ([]*graph.Reason, error) {
	var search catalog.Search
	if filter != nil {
		var err error
		if search, err = catalog.ParseSearch(filter.Search); err != nil {
			return nil, err
		}
	}
	s := getSession(ctx)
	list, err := s.readInOrganization(s.root.reasons)
	if err != nil {
		return nil, err
	}
	if search == "" {
		return list.Value.all, nil
	}
	if err := s.budget.chargeScan(scansPerName * len(list.Value.all)); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(list.Value.all), func(r *graph.Reason) bool { return !search.Matches(r.Name) }), nil
}

func (organizationResolver) Reason(ctx context.Context, _ *graph.Organization, id string) (*graph.Reason, error) {
	return getSession(ctx).findReason(id)
}

// getCachedReasonList returns nil if the list is not in memory. It starts no fetch.
func (s *Session) getCachedReasonList(organization *graph.Organization) *reasonList {
	key := s.root.reasons.Key(s.caller.getAccess(graph.ProviderReason).Partition, cache.Args{organization.ID})
	list, _ := s.root.reasons.Get(s.reader, &key)
	return list.Value
}

// findReason returns nil, with no error, if the Reason does not exist.
func (s *Session) findReason(idText string) (*graph.Reason, error) {
	id, err := parseReasonID(idText)
	if err != nil {
		return nil, err
	}
	organization, err := s.readOrganization()
	if err != nil {
		return nil, err
	}
	// Fetching the list may take many calls, so it is used only if it is already in memory.
	if found := s.getCachedReasonList(organization).find(string(id)); found != nil {
		return found, nil
	}
	result, err := s.readResource(graph.ProviderReason, s.root.reason, cache.Args{organization.ID, string(id)})
	if result.Err != nil && result.Err.Kind == apierror.NotFound {
		return nil, nil
	}
	return result.Value, err
}
