package reason

import (
	"context"
	"io"

	"switchboard/upstream"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/strictjson"
)

// Catalog is all the services of a workspace, as they are visible to one key.
type Catalog struct {
	Services []Service `json:"services"`
}

// Service is an external service. In this file, a field named Reason is an explanation, not an agent.
type Service struct {
	ID          string       `json:"id"`
	Name        string       `json:"name"`
	Icon        *string      `json:"icon"`
	Description string       `json:"description"`
	Status      string       `json:"status"`
	Reason      string       `json:"reason"`
	Connections []Connection `json:"connections"`
	Offerings   []Offering   `json:"offerings"`
}

// Connection links the workspace to one account at a service.
type Connection struct {
	ID                    string               `json:"id"`
	RecordID              string               `json:"recordId"`
	Adapter               string               `json:"adapter"`
	ServiceID             string               `json:"serviceId"`
	Name                  string               `json:"name"`
	AccountID             *string              `json:"accountId"`
	AccountName           string               `json:"accountName"`
	OwnerUserID           *string              `json:"ownerUserId"`
	Scope                 string               `json:"scope"`
	Method                string               `json:"method"`
	Capabilities          []string             `json:"capabilities"`
	Auth                  Auth                 `json:"auth"`
	Status                string               `json:"status"`
	Reason                string               `json:"reason"`
	CheckedAt             strictjson.Timestamp `json:"checkedAt"`
	LastSuccessfulCheckAt strictjson.Timestamp `json:"lastSuccessfulCheckAt"`
	CanManage             bool                 `json:"canManage"`
	Pending               bool                 `json:"pending"`
	Actions               Actions              `json:"actions"`
}

// Auth is how a connection signs in.
type Auth struct {
	Type       string `json:"type"`
	Authorized *bool  `json:"authorized"`
}

// Actions are what Reason offers on a connection.
type Actions struct {
	Check      Action `json:"check"`
	Reconnect  Action `json:"reconnect"`
	Disconnect Action `json:"disconnect"`
	Remove     Action `json:"remove"`
	Cancel     Action `json:"cancel"`
}

// Action says whether the caller can take one action.
type Action struct {
	Supported bool    `json:"supported"`
	Reason    *string `json:"reason"`
}

// Offering is one way to connect a service.
type Offering struct {
	ID          string  `json:"id"`
	Adapter     string  `json:"adapter"`
	ProviderID  string  `json:"providerId"`
	Name        string  `json:"name"`
	Connectable bool    `json:"connectable"`
	Reason      *string `json:"reason"`
}

// ListConnections fetches the workspace's services. The response is not paginated.
func (c *Client) ListConnections(ctx context.Context, request *ratelimit.QueuedRequest, orgID string) (*Catalog, error) {
	return c.callOrganization[Catalog](ctx, request, orgID, connectionsCall)
}

// ParseConnections is ListConnections for a caller that validates and decodes the body itself, with parse.
func (c *Client) ParseConnections[T any](ctx context.Context, request *ratelimit.QueuedRequest, orgID string, parse func(io.Reader) (*T, error)) (result *T, err error) {
	call := connectionsCall
	call.Decode = func(body io.Reader) (parseErr error) {
		result, parseErr = parse(body)
		return parseErr
	}
	_, err = c.callOrganization[struct{}](ctx, request, orgID, call)
	return result, err
}

var connectionsCall = upstream.Call{Name: "connections", Path: organizationPath + "/connections", RequiredScope: scopeConnections, LargeResponse: true}
