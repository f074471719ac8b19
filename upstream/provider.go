package upstream

import (
	"context"
	"fmt"
	"strings"

	"switchboard/upstream/ratelimit"
	"switchboard/upstream/strictjson"
)

// Provider describes one provider to the rest of the gateway. Each provider's package declares one.
type Provider struct {
	Name                   string // as it appears in messages
	Credential             string // the provider's term for a credential, such as "key"
	Header                 string // the request header in which callers send the credential to the gateway
	EnvironmentVariable    string // from which `gateway check` reads the credential
	DemoCredential         string // a credential that the simulator accepts, if it simulates this provider
	HasExpiringConnections bool   // its connections have an expiry
	// NewFlags returns the provider's flags for `gateway serve` or, if isCheck is true, for `gateway check`.
	NewFlags func(isCheck bool) Flags
}

// ID names the provider in the clients file and in metrics.
func (p *Provider) ID() string { return strings.ToLower(p.Name) }

// URLFlag is the flag that holds the provider's address.
func (p *Provider) URLFlag() string { return "--" + p.ID() + "-url" }

// NewClient returns the Client that the provider's typed client wraps.
func (p *Provider) NewClient(baseURL string, options Options) (*Client, error) {
	client, err := NewClient(p.ID(), baseURL, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.URLFlag(), err)
	}
	return client, nil
}

// Flags is a pointer to a struct with kong tags, one of whose flags is Provider.URLFlag.
type Flags interface {
	// Connect returns a client, and sends no call. simulatorURL, if it is not empty, replaces the provider's address.
	Connect(simulatorURL string, options Options) (API, error)
}

// API is a provider's typed client.
type API interface {
	// Identity differs between clients that might receive different responses to the same call.
	Identity() string
	// Check makes each of the provider's calls, and verifies the gateway's assumptions about the responses.
	Check(ctx context.Context, runCheck CheckRunner)
}

// Identity implements API.Identity for a client whose responses depend only on its address.
func (c *Client) Identity() string { return c.name + " " + c.baseURL }

// CheckRunner runs call as the step of `gateway check` with this name, and reports whether it succeeded. If skipReason is
// not empty, it skips the step.
type CheckRunner func(name, skipReason string, call func(*ratelimit.QueuedRequest) (detail string, err error)) bool

// CheckError is a failed step of `gateway check`, with a more specific cause than its status and a suggested fix.
type CheckError struct{ Cause, Remedy string }

func (e *CheckError) Error() string { return e.Cause }

// CheckTimestamps returns a CheckError if a timestamp cannot be parsed. Decoding accepts such a value, but its field is an
// error for callers.
func CheckTimestamps(timestamps ...strictjson.Timestamp) error {
	for _, timestamp := range timestamps {
		if _, ok := strictjson.ParseTimestamp(timestamp); !ok && len(timestamp) > 0 {
			return &CheckError{"sent a timestamp that is not a date and time with a zone", "Such fields will be null, each with an error. Other fields are unaffected. The gateway needs an update to parse them."}
		}
	}
	return nil
}
