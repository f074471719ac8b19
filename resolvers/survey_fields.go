package resolvers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"switchboard/graph"
	"switchboard/resolvers/internal/catalog"
)

// maxNamesInError is the number of unknown names that an error message quotes.
const maxNamesInError = 5

func (organizationResolver) PluginSurvey(ctx context.Context, _ *graph.Organization, input *graph.PluginSurveyFilter, maxAgeSeconds int, first *int, after *string) (_ *graph.PluginSurvey, err error) {
	s := getSession(ctx)
	scannedBefore := s.budget.scannedItems
	defer func() {
		if errors.Is(err, graph.ErrPending) {
			chargedCount := s.budget.scannedItems - scannedBefore
			s.currentField.refund = func() { s.budget.scannedItems -= chargedCount }
		}
	}()
	input = cmp.Or(input, &graph.PluginSurveyFilter{})
	maxAge, err := s.parseSurveyMaxAge(maxAgeSeconds)
	if err != nil {
		return nil, err
	}
	args, err := catalog.ParsePageArgs("survey", graph.ConnectionOrderName, first, after)
	if err != nil {
		return nil, err
	}
	filter, err := newSurveyFilter(s, input)
	if err != nil {
		return nil, err
	}
	v, err := s.runSurvey(filter.slugs, filter.reasons, maxAge)
	if err != nil {
		return nil, err
	}
	failures := v.collectErrors()
	if err := v.newNotFoundError(input); err != nil {
		failures = append(failures, graph.PartialError{Err: err})
	}
	return v.buildPage(s, args, filter), failures.OrNil()
}

func (v *survey) getNameKey(pair int) catalog.NameKey {
	reasons := v.reasons.names
	return catalog.NewNameKey(v.slugs.names[pair/len(reasons)], reasons[pair%len(reasons)])
}

// findPageEnd returns the first pending or failed pair from start on, because a cursor beyond it would skip it permanently.
// A failed pair may never succeed, so it is skipped once no pair is pending. Before that, a client would take INCOMPLETE
// to mean progress, and would not notice the omission.
func (v *survey) findPageEnd(start int) int {
	findNext := func(pairs []int) int {
		if i, _ := slices.BinarySearch(pairs, start); i < len(pairs) {
			return pairs[i]
		}
		return len(v.settings)
	}
	if pending := findNext(v.pending); pending < len(v.settings) {
		return min(pending, findNext(v.failed))
	}
	return len(v.settings)
}

func (v *survey) buildPage(s *Session, args catalog.PageArgs, filter *surveyFilter) *graph.PluginSurvey {
	start, end, size := 0, len(v.settings), len(v.settings)
	if args.After != nil {
		start = sort.Search(end, func(pair int) bool { return args.After.Compare(new(v.getNameKey(pair))) < 0 })
	}
	if args.First != nil {
		size, end = *args.First, v.findPageEnd(start)
	}

	page := &graph.PluginSurvey{Coverage: v.coverage}
	info := &page.PageInfo
	var pairs []int
	for pair, settings := range v.settings {
		if settings == nil || !filter.matches(settings) {
			continue
		}
		switch page.TotalCount++; {
		case pair < start:
			info.HasPreviousPage = true
		case pair < end && len(pairs) < size:
			page.Nodes, pairs = append(page.Nodes, settings), append(pairs, pair)
		default:
			info.HasNextPage = true
		}
	}
	info.HasNextPage = info.HasNextPage || end < len(v.settings)
	page.Cursors = func(i int) string { return args.EncodeCursor(v.getNameKey(pairs[i])) }
	if len(pairs) > 0 {
		s.setPageCursors(info, page.Cursors, len(pairs))
	} else if info.HasNextPage && args.After != nil { // A null cursor would make the client restart from the first page.
		info.EndCursor = new(args.EncodeCursor(args.After.NameKey))
	}
	return page
}

// newNotFoundError returns nil if the only 404s are expected ones, for services that are not plugins.
func (v *survey) newNotFoundError(input *graph.PluginSurveyFilter) *graph.Error {
	c := &v.coverage
	if c.NotFound == 0 {
		return nil
	}
	var unknownReasons []string
	for i, id := range v.reasons.names {
		if v.notFound[i] == len(c.Slugs) {
			unknownReasons = append(unknownReasons, id)
		}
	}
	if input.Slugs == nil && (input.ReasonIds == nil || unknownReasons == nil) && c.NotFound < c.Total {
		return nil
	}
	return graph.ProviderErrorf(graph.ProviderReason, graph.CodeNotFound,
		"Reason has no settings for %d of the survey's %d pairs.%s%s Either a Reason or a plugin is unknown (spell a slug as the catalog does, letter case included), or the gateway's --reason-settings-path is wrong.",
		c.NotFound, c.Total, formatUnknownNames("plugins", c.UnknownSlugs), formatUnknownNames("Reasons", unknownReasons))
}

func formatUnknownNames(kind string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	var quoted []string
	for _, name := range names[:min(len(names), maxNamesInError)] {
		quoted = append(quoted, fmt.Sprintf("%.60q", name))
	}
	if omittedCount := len(names) - maxNamesInError; omittedCount > 0 {
		quoted = append(quoted, fmt.Sprint("and ", omittedCount, " more"))
	}
	return fmt.Sprintf(" It has none for these %s: %s.", kind, strings.Join(quoted, ", "))
}

// scansPerName is the budget charge for validating and sorting one slug or id.
const scansPerName = 8

// surveyFilter is a validated PluginSurveyFilter: the pairs to scan, and the conditions on their settings.
type surveyFilter struct {
	slugs, reasons *sortedNames

	// Each of these is nil if it was omitted.
	modes    []graph.PluginMode
	excluded *bool
	statuses []graph.ConnectionStatus
	catalog  *serviceCatalog // set if statuses is
}

// newSurveyFilter reads only the lists that the filter needs.
func newSurveyFilter(s *Session, input *graph.PluginSurveyFilter) (_ *surveyFilter, err error) {
	if err := s.budget.chargeScan(scansPerName*(len(input.Slugs)+len(input.ReasonIds)) + len(input.Modes) + len(input.ConnectionStatuses)); err != nil {
		return nil, err
	}
	f := &surveyFilter{modes: catalog.NewSortedSet(input.Modes), excluded: input.Excluded, statuses: catalog.NewSortedSet(input.ConnectionStatuses)}
	if f.slugs, err = parseSortedNames(input.Slugs, parseSlug); err != nil {
		return nil, err
	}
	if f.reasons, err = parseSortedNames(input.ReasonIds, parseReasonID); err != nil {
		return nil, err
	}
	if catalog.IsEmptyList(input.Slugs) || catalog.IsEmptyList(input.ReasonIds) || catalog.IsEmptyList(f.modes) || catalog.IsEmptyList(f.statuses) {
		return &surveyFilter{slugs: newSortedNames(nil), reasons: newSortedNames(nil)}, nil
	}

	// If the catalog is pending, read the Reasons anyway, so that both lists are fetched in one round.
	slugsErr := f.resolveSlugs(s)
	if slugsErr != nil && !errors.Is(slugsErr, graph.ErrPending) {
		return nil, slugsErr
	}
	if f.reasons == nil {
		f.reasons, err = s.readAllReasonIDs()
	}
	if slugsErr != nil {
		return nil, slugsErr
	}
	return f, err
}

func (s *Session) readAllReasonIDs() (*sortedNames, error) {
	list, err := s.readInOrganization(s.root.reasons)
	if err != nil {
		return nil, err
	}
	return list.Value.ids(), nil
}

// resolveSlugs sets f.slugs to the catalog's plugins whose settings could match, if the input did not determine them.
func (f *surveyFilter) resolveSlugs(s *Session) error {
	if f.slugs != nil && f.statuses == nil {
		return nil
	}
	result, err := s.readInOrganization(s.root.catalog)
	if err != nil {
		return err
	}
	f.catalog = result.Value
	if f.statuses == nil {
		f.slugs = s.getPluginsInUse(f.catalog).slugs
		return s.budget.chargeScan(len(f.slugs.names))
	}
	if err := s.budget.chargeScan(scansPerName * len(f.catalog.ListConnectedServices())); err != nil {
		return err
	}
	matchingSlugs := f.catalog.findSlugs(func(c *graph.ServiceConnection) bool {
		return c.Adapter == graph.AdapterMcp && slices.Contains(f.statuses, c.Status) // Only an MCP connection can be a Reason's own.
	})
	// An explicit slug need not be a service id, so it is excluded only if no connection at all has one of the statuses.
	if f.slugs == nil || len(matchingSlugs.names) == 0 {
		f.slugs = matchingSlugs
	}
	return nil
}

func (f *surveyFilter) matches(settings *graph.PluginSettings) bool {
	switch {
	case f.excluded != nil && settings.Excluded != *f.excluded:
		return false
	case f.modes != nil && (settings.Mode == nil || !slices.Contains(f.modes, *settings.Mode)):
		return false
	case f.statuses == nil:
		return true
	}
	connection := f.catalog.FindOwnConnection(settings)
	return connection != nil && slices.Contains(f.statuses, connection.Status)
}

// Dependents surveys one plugin. A service's connections share that survey, and the engine merges all services' INCOMPLETE errors into one.
func (serviceConnectionResolver) Dependents(ctx context.Context, connection *graph.ServiceConnection, maxAgeSeconds int) (*graph.Dependents, error) {
	s := getSession(ctx)
	maxAge, err := s.parseSurveyMaxAge(maxAgeSeconds)
	if err != nil {
		return nil, err
	}
	reasons, err := s.readAllReasonIDs()
	if err != nil {
		return nil, err
	}
	v, err := s.runSurvey(newSortedNames([]string{connection.Service.ID}), reasons, maxAge)
	if err != nil {
		return nil, err
	}
	if len(v.coverage.UnknownSlugs) > 0 {
		return nil, graph.ProviderErrorf(graph.ProviderReason, graph.CodeNotFound,
			"Reason has no plugin whose slug is the service id %.60q, so the dependents of this connection are unknown. Either the service is not a plugin, its plugin has another slug, or the gateway's --reason-settings-path is wrong.",
			connection.Service.ID)
	}

	dependents := &graph.Dependents{Possible: make([]*graph.PluginSettings, 0, v.coverage.Checked), Coverage: v.coverage}
	canBeOwn := connection.Adapter == graph.AdapterMcp
	for _, settings := range v.settings {
		switch {
		case settings == nil || settings.Excluded:
		case !canBeOwn || settings.ReasonConnectionID == nil:
			dependents.Possible = append(dependents.Possible, settings)
		case *settings.ReasonConnectionID == connection.RecordID:
			dependents.Own = append(dependents.Own, settings)
		case settings.Mode == nil || *settings.Mode != graph.PluginModeShared: // A SHARED Reason uses only the connection that it names.
			dependents.Possible = append(dependents.Possible, settings)
		}
	}
	if len(dependents.Own) > 0 { // Retain the plugin, in case the caller now deletes its last connection.
		if services, err := s.readInOrganization(s.root.catalog); err == nil {
			s.getPluginsInUse(services.Value)
		} else if errors.Is(err, graph.ErrPending) {
			return nil, err
		}
	}
	return dependents, v.collectErrors().OrNil()
}
