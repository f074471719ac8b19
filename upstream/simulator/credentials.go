package simulator

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
)

// A credential is one of these prefixes and then any name. Anything else gets 401.
const (
	ReasonKeyPrefix       = "reason_sim_"         // both scopes, in the main workspace
	OldReasonKeyPrefix    = "ara_sim_"            // the same, in Reason's older form
	NoMCPScopePrefix      = "reason_nomcp_"       // lacks mcp:read
	NoSessionsScopePrefix = "reason_nosessions_"  // lacks sessions:read
	OtherWorkspacePrefix  = "reason_other_"       // both scopes, in the other workspace
	NoWorkspacePrefix     = "reason_noworkspace_" // org_id is null
	TurnZeroTokenPrefix   = "tz_sim_"
	ForbiddenTokenPrefix  = "tz_forbidden_" // TurnZero returns 403
)

// The credentials that the demo gives to a request that has none.
const (
	DemoReasonKey     = ReasonKeyPrefix + "demo"
	DemoTurnZeroToken = TurnZeroTokenPrefix + "demo"
)

// The two workspaces. They hold the same services and Reasons.
const (
	OrgID        = "org_7d3f9a1c52e8"
	OrgSlug      = "example-works"
	OrgName      = "Example Works"
	OtherOrgID   = "org_b64e08c7f913"
	OtherOrgSlug = "sample-labs"
	OtherOrgName = "Sample Labs"
)

const (
	scopeMCP      = "mcp:read"
	scopeSessions = "sessions:read"
)

// ReasonKey returns the Reason key of the caller with this name.
func ReasonKey(name string) string { return ReasonKeyPrefix + name }

// TurnZeroToken returns the TurnZero token of the caller with this name.
func TurnZeroToken(name string) string { return TurnZeroTokenPrefix + name }

// placeholder represents the marker in shared data. It has the same length, so Content-Length is known before the
// replacement.
const placeholder = "~~~~marker~~~~"

// MarkerPattern is a regular expression that finds any caller's Marker.
const MarkerPattern = `u-[0-9a-f]{12}`

// Marker returns a text that occurs in every successful response to this credential, and in no response to another. In the
// GraphQL schema it appears in one service's name, the account names and owners of personal connections, the names of the
// caller's own Reasons, each allowance, and TurnZero's ids.
func Marker(credential string) string {
	sum := sha256.Sum256([]byte(credential))
	return "u-" + hex.EncodeToString(sum[:6])
}

// Revoke makes the providers return 401 for credential.
func (s *Simulator) Revoke(credential string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revoked[credential] = true
}

// Restore undoes Revoke.
func (s *Simulator) Restore(credential string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.revoked, credential)
}

type organization struct{ id, slug, name string }

type role int

const (
	member role = iota
	admin
	roleCount
)

type caller struct {
	isValid     bool
	org         organization
	scopes      []string
	role        role
	isForbidden bool
}

var (
	mainOrg    = organization{OrgID, OrgSlug, OrgName}
	otherOrg   = organization{OtherOrgID, OtherOrgSlug, OtherOrgName}
	bothScopes = []string{scopeMCP, scopeSessions}

	callersByPrefix = map[Provider]map[string]caller{
		Reason: {
			ReasonKeyPrefix:       {org: mainOrg, scopes: bothScopes},
			OldReasonKeyPrefix:    {org: mainOrg, scopes: bothScopes},
			NoMCPScopePrefix:      {org: mainOrg, scopes: []string{scopeSessions}},
			NoSessionsScopePrefix: {org: mainOrg, scopes: []string{scopeMCP}},
			OtherWorkspacePrefix:  {org: otherOrg, scopes: bothScopes},
			NoWorkspacePrefix:     {scopes: bothScopes},
		},
		TurnZero: {
			TurnZeroTokenPrefix:  {},
			ForbiddenTokenPrefix: {isForbidden: true},
		},
	}
)

func identifyCaller(provider Provider, credential string) caller {
	for prefix, c := range callersByPrefix[provider] {
		if name, ok := strings.CutPrefix(credential, prefix); ok && name != "" {
			c.isValid = true
			if name == "demo" || strings.HasPrefix(name, "admin") {
				c.role = admin
			}
			return c
		}
	}
	return caller{}
}

type selfBody struct {
	OrgID            *string  `json:"org_id"`
	OrganizationName string   `json:"organization_name"`
	OrganizationSlug string   `json:"organization_slug"`
	Scopes           []string `json:"scopes"`
	PrincipalType    string   `json:"principal_type"`
	UserID           string   `json:"user_id"`
}

func getSelf(c call) response {
	org := c.caller.org
	body := selfBody{
		OrganizationName: org.name,
		OrganizationSlug: org.slug,
		Scopes:           c.caller.scopes,
		PrincipalType:    "user",
		UserID:           placeholder,
	}
	if org.id != "" {
		body.OrgID = &org.id
	}
	return newJSONResponse(http.StatusOK, body)
}

// requireScope wraps serve to return 403 unless the key belongs to the workspace in the path and has scope.
func requireScope(scope string, serve endpoint) endpoint {
	return func(c call) response {
		if org := c.request.PathValue("org"); org != c.caller.org.id && org != c.caller.org.slug {
			return newFailure(http.StatusForbidden, "forbidden", "The key does not belong to this workspace.")
		}
		if !slices.Contains(c.caller.scopes, scope) {
			return newJSONResponse(http.StatusForbidden, errorBody{Error: "insufficient_scope", RequiredScope: scope})
		}
		return serve(c)
	}
}
