// Package reason is a typed client for the calls that the gateway makes to Reason.
package reason

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"

	"switchboard/upstream"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/simulator"
)

// The key scopes that calls need.
const (
	scopeConnections = "mcp:read"
	scopeReasons     = "sessions:read"
)

const organizationPath = "/v3/organizations/{orgId}"

// Client calls Reason.
type Client struct {
	*upstream.Client
	settingsPath SettingsPath
	checkID      ID // with checkSlug, selects the settings that Check reads
	checkSlug    Slug
}

// Identity implements upstream.API.
func (c *Client) Identity() string { return c.Client.Identity() + " " + string(c.settingsPath) }

// Self identifies the workspace to which a key belongs.
type Self struct {
	OrgID            *string `json:"org_id" shape:"present"`
	OrganizationName *string `json:"organization_name"`
	OrganizationSlug *string `json:"organization_slug"`
}

// GetSelf fetches the workspace of request's key.
func (c *Client) GetSelf(ctx context.Context, request *ratelimit.QueuedRequest) (*Self, error) {
	return c.Do[Self](ctx, request, upstream.Call{Name: "self", Path: "/v3/self"})
}

// callOrganization sends call with the placeholder {orgId} in its path replaced. The rest of the path is escaped, so it has
// no other braces.
func (c *Client) callOrganization[T any](ctx context.Context, request *ratelimit.QueuedRequest, orgID string, call upstream.Call) (*T, error) {
	if err := validateSegment(orgID); err != nil {
		return nil, apierror.Invalidf("the workspace's id %v", err)
	}
	call.Path = strings.ReplaceAll(call.Path, "{orgId}", url.PathEscape(orgID))
	return c.Do[T](ctx, request, call)
}

const keyEnvironmentVariable = "REASON_API_KEY"

// Provider describes Reason.
var Provider = upstream.Provider{
	Name: "Reason", Credential: "key", Header: "Authorization", EnvironmentVariable: keyEnvironmentVariable, DemoCredential: simulator.DemoReasonKey,
	NewFlags: func(isCheck bool) upstream.Flags {
		if isCheck {
			return &checkFlags{}
		}
		return &flags{}
	},
}

type flags struct {
	URL          string `name:"reason-url" default:"https://api.reasonmachines.com" help:"Address of Reason's API."`
	SettingsPath string `name:"reason-settings-path" default:"/v3/organizations/{orgId}/plugins/{slug}/reasons/{reasonId}" help:"Path of a plugin's settings at Reason."`
}

func (f *flags) Connect(simulatorURL string, options upstream.Options) (upstream.API, error) {
	return f.connect(&Client{}, simulatorURL, options)
}

func (f *flags) connect(c *Client, simulatorURL string, options upstream.Options) (_ upstream.API, err error) {
	if c.settingsPath, err = ParseSettingsPath(f.SettingsPath); err != nil {
		return nil, fmt.Errorf("--reason-settings-path: %w", err)
	}
	c.Client, err = Provider.NewClient(cmp.Or(simulatorURL, f.URL), options)
	return c, err
}
