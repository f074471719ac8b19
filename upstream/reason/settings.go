package reason

import (
	"context"
	"encoding/json/jsontext"
	"errors"

	"switchboard/upstream"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

// Settings are how one agent uses one plugin.
type Settings struct {
	Slug               string         `json:"slug"`
	ReasonID           string         `json:"reason_id"`
	TeamReason         bool           `json:"team_reason"`
	ReasonMode         *string        `json:"reason_mode"`
	ReasonConnectionID *string        `json:"reason_connection_id"`
	Allowance          jsontext.Value `json:"allowance"`
	Excluded           bool           `json:"excluded"`
	CanManageMode      bool           `json:"can_manage_mode"`
	CanManageExclusion bool           `json:"can_manage_exclusion"`
}

// ErrSettingsUnrouted replaces apierror.ErrUnrouted for GetSettings, the only call whose path is assumed.
var ErrSettingsUnrouted = &apierror.Error{
	Kind:  apierror.Invalid,
	Cause: "returned 404 for plugin settings without its JSON error body: either the gateway's --reason-settings-path is wrong, or the response came from a proxy",
}

// GetSettings fetches one agent's settings for one plugin. Reason has no batch endpoint.
func (c *Client) GetSettings(ctx context.Context, request *ratelimit.QueuedRequest, orgID string, id ID, slug Slug) (*Settings, error) {
	settings, err := c.callOrganization[Settings](ctx, request, orgID,
		upstream.Call{Name: "settings", Path: c.settingsPath.expand(slug, id), RequiredScope: scopeConnections})
	if errors.Is(err, apierror.ErrUnrouted) {
		return nil, ErrSettingsUnrouted
	}
	return settings, err
}
