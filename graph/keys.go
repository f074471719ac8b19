package graph

import "strings"

// A Node's key is its kind followed by its ids, joined by JoinKey. The kind of a connection is its provider's ID.
// Clients store keys, so these values and the key format must not change.
const (
	OrganizationKind = "organization"
	ServiceKind      = "service"
	ReasonKind       = "agent" // "reason" is the kind of the provider Reason's connections.
	SettingsKind     = "settings"
)

var (
	keyEscaper   = strings.NewReplacer("%", "%25", ":", "%3A")
	keyUnescaper = strings.NewReplacer("%25", "%", "%3A", ":")
)

// JoinKey escapes parts in place and joins them with colons. Different parts always produce different keys.
func JoinKey(parts ...string) string {
	for i, part := range parts {
		parts[i] = keyEscaper.Replace(part)
	}
	return strings.Join(parts, ":")
}

// SplitKey reverses JoinKey. A valid key has at most three parts, so any further text is returned as a fourth.
func SplitKey(key string) []string {
	parts := strings.SplitN(key, ":", 4)
	for i, part := range parts {
		if strings.Contains(part, "%") {
			parts[i] = keyUnescaper.Replace(part)
		}
	}
	return parts
}
