package catalog

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"switchboard/graph"
	"switchboard/internal/provider"
)

// Filter is a validated graph.ConnectionFilter or graph.ServiceFilter. The zero value matches every node.
type Filter struct {
	filterKey
	service *serviceConditions // nil if there are none
}

// filterKey is the comparable part of a Filter. Filters with equal keys match the same rows.
type filterKey struct {
	excludedStatuses               [4]bool // indexed like graph.AllConnectionStatus
	search                         string  // from normalizeForSearch
	expiresWithin, noSuccessWithin optional[time.Duration]
	renewed, hasConnections        optional[bool]
	serviceDigest                  optional[uint64]
}

// optional is a condition that may be omitted. Unlike a pointer, it compares by value.
type optional[T comparable] struct {
	value T
	isSet bool
}

// NewServiceFilter returns the Filter for input, which may be nil.
func NewServiceFilter(input *graph.ServiceFilter) (Filter, error) {
	if input == nil {
		return Filter{}, nil
	}
	f, err := newFilter(input.Statuses, input.Search)
	if input.HasConnections != nil {
		f.hasConnections = optional[bool]{*input.HasConnections, true}
	}
	return f, err
}

// newFilter returns a Filter with the two conditions that apply to both services and connections. Either may be nil.
func newFilter(statuses []graph.ConnectionStatus, search *string) (Filter, error) {
	var f Filter
	for i, status := range graph.AllConnectionStatus {
		f.excludedStatuses[i] = statuses != nil && !slices.Contains(statuses, status)
	}
	text, err := ParseSearch(search)
	f.search = string(text)
	return f, err
}

// NewConnectionFilter returns the Filter for input, which may be nil, and the providers whose connections could match it.
func NewConnectionFilter(input *graph.ConnectionFilter) (Filter, []graph.Provider, error) {
	if input == nil {
		return Filter{}, graph.AllProvider, nil
	}
	f, err := newFilter(input.Statuses, input.Search)
	if err != nil {
		return f, nil, err
	}
	if f.expiresWithin, err = parseSeconds("expiresWithinSeconds", input.ExpiresWithinSeconds); err != nil {
		return f, nil, err
	}
	if f.noSuccessWithin, err = parseSeconds("noSuccessWithinSeconds", input.NoSuccessWithinSeconds); err != nil {
		return f, nil, err
	}
	if input.Renewed != nil {
		f.renewed = optional[bool]{*input.Renewed, true}
	}
	if f.service = newServiceConditions(input); f.service != nil {
		f.serviceDigest = optional[uint64]{f.service.computeDigest(), true}
	}
	return f, slices.DeleteFunc(slices.Clone(graph.AllProvider), func(providerEnum graph.Provider) bool {
		return input.Providers != nil && !slices.Contains(input.Providers, providerEnum) || f.excludesProvider(providerEnum)
	}), nil
}

func parseSeconds(argumentName string, seconds *int) (condition optional[time.Duration], _ error) {
	switch {
	case seconds == nil:
		return condition, nil
	case *seconds < 0:
		return condition, graph.Errorf(graph.CodeBadUserInput, "`%s` is %d, but must be 0 or more.", argumentName, *seconds)
	}
	return optional[time.Duration]{time.Duration(*seconds) * time.Second, true}, nil
}

// excludesProvider reports whether f has a condition that none of the provider's connections can meet.
func (f *Filter) excludesProvider(providerEnum graph.Provider) bool {
	return f.service != nil && f.service.hasEmptyList() ||
		(f.expiresWithin.isSet || f.renewed.isSet) && !provider.Get(providerEnum).HasExpiringConnections ||
		(f.noSuccessWithin.isSet || f.service != nil) && providerEnum != graph.ProviderReason
}

func (f *Filter) matchesAll() bool { return f.filterKey == filterKey{} }

// DependsOnFetchTime reports whether an unchanged connection can match f in one fetch and not in the next.
func (f *Filter) DependsOnFetchTime() bool { return f.expiresWithin.isSet || f.noSuccessWithin.isSet }

// CanBeUndecided reports whether f might test a timestamp of the provider's connections. An expiry also determines the status.
func (f *Filter) CanBeUndecided(providerEnum graph.Provider) bool {
	return f.noSuccessWithin.isSet || provider.Get(providerEnum).HasExpiringConnections
}

// matchResult is the result of a condition in SQL's three-valued logic. The values are ordered so that min is AND.
// An undecided row is omitted from pages, and List.CountUndecided counts it so that the response can report an error.
type matchResult int8

const (
	mismatch  matchResult = iota
	undecided             // The result depends on an invalid timestamp.
	match
)

func (f *Filter) matches(r *row) bool { return f.evaluate(r) == match }

func (f *Filter) evaluate(r *row) matchResult {
	if f.hasConnections.isSet && f.hasConnections.value != r.hasConnections {
		return mismatch
	}
	result := f.evaluateStatus(r)
	if f.expiresWithin.isSet {
		result = min(result, r.expiry.isAtMost(f.expiresWithin.value))
	}
	if f.noSuccessWithin.isSet {
		result = min(result, r.lastSuccess.isNullOrOlderThan(f.noSuccessWithin.value))
	}
	if f.renewed.isSet {
		result = min(result, r.renewal.evaluate(f.renewed.value == (r.renewal == timeValid)))
	}
	if result == mismatch || !strings.Contains(r.searchText, f.search) || f.service != nil && !f.service.matches(r.connection) {
		return mismatch
	}
	return result
}

func (f *Filter) evaluateStatus(r *row) matchResult {
	switch {
	case f.allowsStatus(r.status):
		return match
	case r.expiry.state == timeInvalid && (f.allowsStatus(graph.ConnectionStatusConnected) || f.allowsStatus(graph.ConnectionStatusNotConnected)):
		return undecided // With a valid expiry, the status would be one of these two.
	}
	return mismatch
}

func (f *Filter) allowsStatus(status graph.ConnectionStatus) bool {
	return !f.excludedStatuses[slices.Index(graph.AllConnectionStatus, status)]
}

// serviceConditions are the conditions of a graph.ConnectionFilter that only a graph.ServiceConnection can meet.
// Each is a sorted set. A nil set was omitted and matches everything; an empty set matches nothing.
type serviceConditions struct {
	scopes                                 []graph.ConnectionScope
	adapters                               []graph.Adapter
	serviceIDs, ownerUserIDs, capabilities []string // case-folded
}

// newServiceConditions returns nil if input has none of the conditions.
func newServiceConditions(input *graph.ConnectionFilter) *serviceConditions {
	if input.Scopes == nil && input.Adapters == nil && input.ServiceIds == nil && input.OwnerUserIds == nil && input.Capabilities == nil {
		return nil
	}
	return &serviceConditions{
		scopes: NewSortedSet(input.Scopes), adapters: NewSortedSet(input.Adapters),
		serviceIDs: newFoldedSet(input.ServiceIds), ownerUserIDs: newFoldedSet(input.OwnerUserIds), capabilities: newFoldedSet(input.Capabilities),
	}
}

func (c *serviceConditions) hasEmptyList() bool {
	return IsEmptyList(c.scopes) || IsEmptyList(c.adapters) || IsEmptyList(c.serviceIDs) || IsEmptyList(c.ownerUserIDs) || IsEmptyList(c.capabilities)
}

func (c *serviceConditions) matches(connection *graph.ServiceConnection) bool {
	return connection != nil &&
		(c.scopes == nil || slices.Contains(c.scopes, connection.Scope)) &&
		(c.adapters == nil || slices.Contains(c.adapters, connection.Adapter)) &&
		(c.serviceIDs == nil || containsFolded(c.serviceIDs, connection.ServiceID)) &&
		(c.ownerUserIDs == nil || connection.OwnerUserID != nil && containsFolded(c.ownerUserIDs, *connection.OwnerUserID)) &&
		(c.capabilities == nil || slices.ContainsFunc(connection.Capabilities, func(name string) bool { return containsFolded(c.capabilities, name) }))
}

// conditionsSeed is random, so that a caller cannot choose conditions whose digests collide.
var conditionsSeed = maphash.MakeSeed()

// computeDigest hashes the sets for a filterKey, so that a cached view does not retain up to 1 MiB of a request's ids.
func (c *serviceConditions) computeDigest() uint64 {
	var hash maphash.Hash
	hash.SetSeed(conditionsSeed)
	hashSet(&hash, c.scopes)
	hashSet(&hash, c.adapters)
	hashSet(&hash, c.serviceIDs)
	hashSet(&hash, c.ownerUserIDs)
	hashSet(&hash, c.capabilities)
	return hash.Sum64()
}

func hashSet[T ~string](hash *maphash.Hash, set []T) {
	maphash.WriteComparable(hash, set == nil)
	maphash.WriteComparable(hash, len(set))
	for _, text := range set {
		maphash.WriteComparable(hash, len(text))
		_, _ = hash.WriteString(string(text))
	}
}

// IsEmptyList reports whether a list argument was given as [], as opposed to omitted or null.
func IsEmptyList[T any](list []T) bool { return list != nil && len(list) == 0 }

// NewSortedSet returns a sorted copy of list without duplicates, or nil if list is nil.
// It does not modify list, since arguments belong to a plan that other requests share.
func NewSortedSet[T ~string](list []T) []T {
	set := slices.Clone(list)
	slices.Sort(set)
	return slices.Compact(set)
}

func newFoldedSet(list []string) []string {
	folded := slices.Clone(list)
	for i, text := range folded {
		folded[i] = foldCase(strings.TrimSpace(text))
	}
	return NewSortedSet(folded)
}

func containsFolded(set []string, text string) bool {
	_, found := slices.BinarySearch(set, foldCase(text))
	return found
}
