package resolvers

import (
	"context"
	"slices"
	"sync"
	"time"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/resolvers/internal/catalog"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/reason"
)

// serviceCatalog is the cached value of a key's services.
type serviceCatalog struct {
	*catalog.Catalog
	slugs func() *sortedNames // of the services that have a connection; built on first use
}

// newCatalogResource returns the resource for catalogs. Their services with no connection are shared between credentials.
func newCatalogResource(client *reason.Client) *cache.Resource[catalog.Response, *serviceCatalog] {
	interner := new(catalog.Interner)
	build := func(response *catalog.Response, fetchedAt time.Time) *serviceCatalog {
		return newServiceCatalog(interner.Build(response, fetchedAt))
	}
	resource := newResource("catalog", listPolicy, build, func(ctx context.Context, request *ratelimit.QueuedRequest, args cache.Args) (*catalog.Response, error) {
		return client.ParseConnections(ctx, request, args[0], interner.Parse)
	})
	resource.Parse = interner.Parse
	resource.Weigh = func(c *serviceCatalog) (byteCount int, blocks []cache.SharedBlock) {
		for segment := range c.Segments() {
			blocks = append(blocks, segment)
		}
		return c.ByteCount(), blocks
	}
	return resource
}

func newServiceCatalog(services *catalog.Catalog) *serviceCatalog {
	c := &serviceCatalog{Catalog: services}
	c.slugs = sync.OnceValue(func() *sortedNames { return c.findSlugs(func(*graph.ServiceConnection) bool { return true }) })
	return c
}

// findSlugs returns the plugin slugs of the services with a matching connection. It assumes that a service's id is its plugin's slug.
func (c *serviceCatalog) findSlugs(matches func(*graph.ServiceConnection) bool) *sortedNames {
	var ids []string
	for _, service := range c.ListConnectedServices() {
		if slices.ContainsFunc(service.Connections, matches) {
			ids = append(ids, service.ID)
		}
	}
	return newSortedNames(ids)
}

func (organizationResolver) Services(ctx context.Context, _ *graph.Organization, input *graph.ServiceFilter, first *int, after *string) (*graph.ServicePage, error) {
	filter, err := catalog.NewServiceFilter(input)
	if err != nil {
		return nil, err
	}
	args, err := catalog.ParsePageArgs("services", graph.ConnectionOrderName, first, after)
	if err != nil {
		return nil, err
	}
	s := getSession(ctx)
	result, err := s.readInOrganization(s.root.catalog)
	if err != nil {
		return nil, err
	}
	page, err := s.buildPage(filter, args, result.Value.ListServices(filter))
	if err != nil {
		return nil, err
	}
	model := &graph.ServicePage{Nodes: page.Nodes, Cursors: page.Cursors, PageInfo: page.Info, TotalCount: page.TotalCount}
	s.setFreshness(&model.Freshness, result.Expiry, result.Value.FetchedAt)
	return model, nil
}

func (organizationResolver) Service(ctx context.Context, _ *graph.Organization, id string) (*graph.Service, error) {
	return getSession(ctx).findService(id)
}

func (s *Session) findService(id string) (*graph.Service, error) {
	result, err := s.readInOrganization(s.root.catalog)
	if err != nil {
		return nil, err
	}
	return result.Value.FindService(id), nil
}
