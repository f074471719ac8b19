package webhook

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"switchboard/graph"
	"switchboard/history"
)

// Format is the format of a webhook's messages.
type Format string

const (
	// Standard follows the Standard Webhooks specification.
	Standard Format = "standard"
	// Slack is for a Slack-compatible incoming webhook.
	Slack Format = "slack"
)

// Config is one webhook of the clients file.
type Config struct {
	Account, Name string
	URL           string
	Secret        string // satisfies IsValidSecret, or is "" for unsigned requests
	Format        Format
	Kinds         []graph.EventKind // nil for all
	Providers     []graph.Provider  // those for which the account has a credential; nil for all
	// Delay is how long a CONNECTION_BROKEN event waits for a recovery that suppresses it.
	Delay time.Duration
}

// minSecretBytes is the specification's minimum.
const minSecretBytes = 24

// IsValidSecret reports whether secret is a Standard Webhooks key. Its prefix is optional.
func IsValidSecret(secret string) bool {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	return err == nil && len(key) >= minSecretBytes
}

func (c *Config) getKey() history.WebhookKey {
	return history.WebhookKey{Account: c.Account, Name: c.Name}
}

// getFingerprint detects a change of the URL, secret or format. With 24 bits, it cannot identify them.
func (c *Config) getFingerprint() string {
	sum := sha256.Sum256([]byte(c.URL + " " + c.Secret + " " + string(c.Format)))
	return hex.EncodeToString(sum[:3])
}

func (c *Config) includesKind(kind graph.EventKind) bool {
	return c.Kinds == nil || slices.Contains(c.Kinds, kind)
}

// getFilter selects the events to send, and the breaks that may suppress one of them.
func (c *Config) getFilter() history.Filter {
	filter := history.Filter{Kinds: c.Kinds, Providers: c.Providers}
	if c.Delay > 0 && slices.Contains(c.Kinds, graph.EventKindConnectionRecovered) {
		filter.Kinds = append(slices.Clip(c.Kinds), graph.EventKindConnectionBroken)
	}
	return filter
}
