package reason

import (
	"context"
	"net/url"

	"switchboard/upstream"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

const (
	pageSize = "200"
	maxPages = 500
)

// Reason is an agent. Its instructions are not decoded, so they are never cached.
type Reason struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Main *bool  `json:"main"`
	Mine *bool  `json:"mine"`
}

// Reasons is a page of agents, or all pages joined.
type Reasons struct {
	Items       []Reason `json:"items"`
	HasNextPage *bool    `json:"has_next_page"`
	EndCursor   *string  `json:"end_cursor"`
}

// ListReasons fetches every page of the workspace's agents.
func (c *Client) ListReasons(ctx context.Context, request *ratelimit.QueuedRequest, orgID string) (*Reasons, error) {
	all := &Reasons{}
	query := url.Values{"first": {pageSize}}
	seenCursors := map[string]bool{"": true}
	for range maxPages {
		page, err := c.callOrganization[Reasons](ctx, request, orgID,
			upstream.Call{Name: "reasons", Path: organizationPath + "/reasons?" + query.Encode(), RequiredScope: scopeReasons, LargeResponse: true})
		if err != nil {
			return nil, err
		}
		all.Items = append(all.Items, page.Items...)
		if page.HasNextPage == nil || !*page.HasNextPage {
			return all, nil
		}
		if page.EndCursor == nil || seenCursors[*page.EndCursor] {
			return nil, apierror.Invalidf("has_next_page is true, but end_cursor is missing or repeats")
		}
		seenCursors[*page.EndCursor] = true
		query.Set("after", *page.EndCursor)
	}
	return nil, apierror.Invalidf("the list of Reasons has more than %d pages", maxPages)
}

// GetReason fetches one agent.
func (c *Client) GetReason(ctx context.Context, request *ratelimit.QueuedRequest, orgID string, id ID) (*Reason, error) {
	return c.callOrganization[Reason](ctx, request, orgID,
		upstream.Call{Name: "reason", Path: organizationPath + "/reasons/" + string(id), RequiredScope: scopeReasons})
}
