package resolvers

import (
	"cmp"
	"context"
	"slices"

	"switchboard/graph"
)

// Health surveys one Reason, so that it fetches no other Reason's settings. The engine merges a list's INCOMPLETE errors into one.
func (reasonResolver) Health(ctx context.Context, parent *graph.Reason, maxAgeSeconds int) (*graph.ReasonHealth, error) {
	s := getSession(ctx)
	maxAge, err := s.parseSurveyMaxAge(maxAgeSeconds)
	if err != nil {
		return nil, err
	}
	services, err := s.readInOrganization(s.root.catalog)
	if err != nil {
		return nil, err
	}
	plugins := s.getPluginsInUse(services.Value)
	v, err := s.runSurvey(plugins.slugs, newSortedNames([]string{parent.ID}), maxAge)
	if err != nil {
		return nil, err
	}
	if err := v.newNotFoundError(&graph.PluginSurveyFilter{}); err != nil {
		return nil, err // Every pair got a 404, which is no evidence of health.
	}

	preloadConnectionIDs(v.settings)
	health := &graph.ReasonHealth{Coverage: v.coverage}
	for column, settings := range v.settings {
		if cause := plugins.findProblemCause(column, settings); cause != "" {
			health.Problems = append(health.Problems, &graph.PluginProblem{Cause: cause, Settings: settings})
		}
	}
	// The schema declares the causes worst first, and the columns are sorted by slug.
	slices.SortStableFunc(health.Problems, func(a, b *graph.PluginProblem) int {
		return cmp.Compare(slices.Index(graph.AllProblemCause, a.Cause), slices.Index(graph.AllProblemCause, b.Cause))
	})
	switch {
	case len(health.Problems) > 0 && health.Problems[0].Cause == graph.ProblemCauseOwnConnectionUnhealthy:
		health.State = graph.HealthStateUnhealthy
	case len(health.Problems) > 0:
		health.State = graph.HealthStateAtRisk
	case !health.Coverage.Done:
		health.State = graph.HealthStateUnknown
	default:
		health.State = graph.HealthStateHealthy
	}
	return health, v.collectErrors().OrNil()
}

// preloadConnectionIDs loads each ReasonConnectionID into the CPU cache. Reaching one takes three dependent loads, and the
// CPU overlaps the misses only of loops as tight as these. The result only keeps the loads.
//
//go:noinline
func preloadConnectionIDs(all []*graph.PluginSettings) (checksum byte) {
	for batch := range slices.Chunk(all, lookupBatchSize) {
		var pointers [lookupBatchSize]*string
		for i, settings := range batch {
			if settings != nil {
				pointers[i] = settings.ReasonConnectionID
			}
		}
		for _, id := range pointers {
			if id != nil && *id != "" {
				checksum += (*id)[0]
			}
		}
	}
	return checksum
}

// findProblemCause returns "" if settings, of the plugin p.slugs.names[column], are nil or have no problem.
func (p *pluginsInUse) findProblemCause(column int, settings *graph.PluginSettings) graph.ProblemCause {
	switch {
	case settings == nil || settings.Excluded:
	case settings.ReasonConnectionID != nil:
		if connection := p.catalog.FindOwnConnection(settings); connection == nil {
			return graph.ProblemCauseOwnConnectionNotVisible
		} else if !isConnected(connection) {
			return graph.ProblemCauseOwnConnectionUnhealthy
		}
	default:
		if connections := p.getConnections(column); len(connections) > 0 && !slices.ContainsFunc(connections, isConnected) {
			return graph.ProblemCauseNoHealthyConnection
		}
	}
	return ""
}

// getConnections returns the connections of the service whose id is p.slugs.names[column].
func (p *pluginsInUse) getConnections(column int) []*graph.ServiceConnection {
	if p.connections == nil {
		p.connections = make([][]*graph.ServiceConnection, len(p.slugs.names))
		for i, slug := range p.slugs.names {
			if service := p.catalog.FindService(slug); service != nil {
				p.connections[i] = service.Connections
			}
		}
	}
	return p.connections[column]
}

func isConnected(connection *graph.ServiceConnection) bool {
	return connection.Status == graph.ConnectionStatusConnected
}
