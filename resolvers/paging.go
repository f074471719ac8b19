package resolvers

import (
	"context"

	"switchboard/graph"
	"switchboard/resolvers/internal/catalog"
)

// buildPage returns one page of lists, and charges its scans to the response's budget.
func (s *Session) buildPage[T any](filter catalog.Filter, args catalog.PageArgs, lists ...*catalog.List[T]) (catalog.Page[T], error) {
	page, err := s.budget.pager.Page(filter, args, s.budget.chargeScan, lists...)
	if len(page.Nodes) > 0 {
		s.setPageCursors(&page.Info, page.Cursors, len(page.Nodes))
	}
	return page, err
}

// setPageCursors sets the start and end cursors if the operation selects PageInfo. nodeCount must be positive.
func (s *Session) setPageCursors(info *graph.PageInfo, cursors graph.Cursors, nodeCount int) {
	if s.selectsPageInfo {
		info.StartCursor, info.EndCursor = new(cursors(0)), new(cursors(nodeCount-1))
	}
}

// scansPerEdge is the budget charge for one edge, whose cursor occupies memory until the response is written.
const scansPerEdge = 8

// buildEdges pairs nodes with their cursors. `edges` has a resolver so that operations which do not select it encode no cursors.
func buildEdges[Node, Edge any](ctx context.Context, nodes []Node, cursors graph.Cursors, newEdge func(cursor string, node Node) Edge) ([]*Edge, error) {
	if err := getSession(ctx).budget.chargeScan(scansPerEdge * len(nodes)); err != nil {
		return nil, err
	}
	values, edges := make([]Edge, len(nodes)), make([]*Edge, len(nodes))
	for i, node := range nodes {
		values[i] = newEdge(cursors(i), node)
		edges[i] = &values[i]
	}
	return edges, nil
}

func (connectionPageResolver) Edges(ctx context.Context, page *graph.ConnectionPage) ([]*graph.ConnectionEdge, error) {
	return buildEdges(ctx, page.Nodes, page.Cursors, func(cursor string, node graph.Connection) graph.ConnectionEdge {
		return graph.ConnectionEdge{Cursor: cursor, Node: node}
	})
}

func (servicePageResolver) Edges(ctx context.Context, page *graph.ServicePage) ([]*graph.ServiceEdge, error) {
	return buildEdges(ctx, page.Nodes, page.Cursors, func(cursor string, node *graph.Service) graph.ServiceEdge {
		return graph.ServiceEdge{Cursor: cursor, Node: node}
	})
}

func (pluginSurveyResolver) Edges(ctx context.Context, page *graph.PluginSurvey) ([]*graph.PluginSettingsEdge, error) {
	return buildEdges(ctx, page.Nodes, page.Cursors, func(cursor string, node *graph.PluginSettings) graph.PluginSettingsEdge {
		return graph.PluginSettingsEdge{Cursor: cursor, Node: node}
	})
}
