package resolvers

import (
	"context"
	"slices"

	"github.com/dustin/go-humanize/english"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/resolvers/internal/catalog"
)

func (queryResolver) Connections(ctx context.Context, input *graph.ConnectionFilter, first *int, after *string, orderBy graph.ConnectionOrder) (*graph.ConnectionPage, error) {
	filter, providers, err := catalog.NewConnectionFilter(input)
	if err != nil {
		return nil, err
	}
	args, err := catalog.ParsePageArgs("connections", orderBy, first, after)
	if err != nil {
		return nil, err
	}
	s := getSession(ctx)
	sources, err := s.readSources(providers)
	if err != nil {
		return nil, err
	}

	filterErrors, err := s.collectFilterErrors(sources, filter)
	if err != nil {
		return nil, err
	}
	orderErrors, err := s.collectOrderErrors(sources, filter, args)
	if err != nil {
		return nil, err
	}
	failures := slices.Concat(collectSourceFailures(sources), filterErrors, orderErrors)
	if len(failures) > 0 && !slices.ContainsFunc(sources, func(s source) bool { return s.list != nil }) {
		return nil, failures
	}
	page, err := s.buildConnectionPage(sources, filter, args)
	if err != nil {
		return nil, err
	}
	return page, failures.OrNil()
}

func (s *Session) buildConnectionPage(sources []source, filter catalog.Filter, args catalog.PageArgs) (*graph.ConnectionPage, error) {
	var models []*graph.Source
	lists := make([]*catalog.List[graph.Connection], 0, len(provider.All))
	for i := range sources {
		models = append(models, s.buildSourceModel(&sources[i]))
		if list := sources[i].list; list != nil {
			lists = append(lists, list.List)
		}
	}
	page, err := s.buildPage(filter, args, lists...)
	return &graph.ConnectionPage{Nodes: page.Nodes, Cursors: page.Cursors, PageInfo: page.Info, TotalCount: page.TotalCount, Counts: page.Counts, Sources: models}, err
}

// collectFilterErrors returns an error for each provider with connections that filter omits because of an invalid timestamp.
func (s *Session) collectFilterErrors(sources []source, filter catalog.Filter) (graph.Partial, error) {
	return collectTimestampErrors(sources, func(list *catalog.ConnectionList) (int, error) {
		return list.CountUndecided(filter, s.budget.chargeScan)
	},
		"The list may lack %s: the filter depends on a timestamp from %s that is not a date and time with a zone. Omit `filter` to list all connections.")
}

// collectOrderErrors returns an error for each provider with matching connections whose sort key is an invalid timestamp.
func (s *Session) collectOrderErrors(sources []source, filter catalog.Filter, args catalog.PageArgs) (graph.Partial, error) {
	return collectTimestampErrors(sources, func(list *catalog.ConnectionList) (int, error) {
		return list.CountMisordered(filter, args, s.budget.chargeScan)
	},
		"The list may have %s out of order: the order depends on a timestamp from %s that is not a date and time with a zone. Such connections sort after all valid timestamps.")
}

// collectTimestampErrors returns an error for each source for which countAffected is positive.
// The arguments of format are that count and the provider's name.
func collectTimestampErrors(sources []source, countAffected func(*catalog.ConnectionList) (int, error), format string) (failures graph.Partial, _ error) {
	for _, source := range sources {
		if source.list == nil {
			continue
		}
		count, err := countAffected(source.list)
		if err != nil {
			return nil, err
		}
		if count > 0 {
			failures = append(failures, graph.PartialError{Err: graph.ProviderErrorf(source.provider, graph.CodeUpstreamInvalid,
				format, english.Plural(count, "connection", ""), provider.Get(source.provider).Name)})
		}
	}
	return failures, nil
}

func (queryResolver) TurnZero(ctx context.Context) (*graph.TurnZeroAccount, error) {
	s := getSession(ctx)
	resources := s.root.resources[provider.IndexOf(graph.ProviderTurnzero)].(*turnZeroResources)
	account, err := s.readResource(graph.ProviderTurnzero, resources.account, cache.Args{})
	if err != nil {
		return nil, err
	}
	model := &graph.TurnZeroAccount{Connections: account.Value.Connections}
	s.setFreshness(&model.Freshness, account.Expiry, account.Value.List.FetchedAt)
	return model, nil
}
